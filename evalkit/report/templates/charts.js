// Draws each <figure data-chart>. Its data-by names what the figure depends on.
const CHARTS = JSON.parse(document.getElementById("chart-data").textContent);
const charts = { places: {}, onPick: null };

function drawChart(figure) {
  const by = figure.dataset.by.split(" ").filter(Boolean).map((name) => charts.places[name] ?? name);
  const key = [figure.dataset.chart, ...by].join(",");
  const plot = figure.querySelector(".plot");
  figure.hidden = !CHARTS[key];
  if (figure.hidden || figure.closest(".tab[hidden]") || plot.dataset.key === key) return;
  const { data, layout: { title, ...layout } } = structuredClone(CHARTS[key]);
  // A title is escaped for plotly, whose entities are those of HTML.
  const caption = title.text.replace(/&(lt|gt|amp|#36);/g, (_, name) => ({ lt: "<", gt: ">", amp: "&" })[name] ?? "$");
  figure.querySelector("figcaption").textContent = caption;
  plot.style.height = `${layout.height}px`;
  if (!window.Plotly) return;
  const first = !plot.dataset.key;
  plot.dataset.key = key;
  const { fontFamily } = getComputedStyle(document.body);
  const look = {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: fontFamily, size: 12 },
    margin: { l: 10, r: 16, t: layout.showlegend ? 30 : 10, b: 10 },
    hoverlabel: { bgcolor: "#1a2130", bordercolor: "#929baa", font: { color: "#fff", family: fontFamily } },
    dragmode: false,
  };
  Plotly.react(plot, data, { ...layout, ...look }, { displayModeBar: false, responsive: true, showSendToCloud: false });
  if (first) plot.on("plotly_click", ({ points: [point] }) => point.customdata && charts.onPick?.(point.customdata));
}

// One at a time, with a pause, so that the page answers between them.
const PAUSE_MS = 60;
function drawCharts(figures = [...document.querySelectorAll("[data-chart]")]) {
  if (!figures.length) return;
  drawChart(figures[0]);
  window.Plotly ? setTimeout(drawCharts, PAUSE_MS, figures.slice(1)) : drawCharts(figures.slice(1));
}

// Running plotly takes a moment, so it waits until a chart comes near the screen. It is unzipped before that,
// as printing cannot wait for a promise.
let plotlySource = null;
async function unzipPlotly() {
  const packed = atob(document.getElementById("packed-plotly").textContent);
  const bytes = new Uint8Array(packed.length);
  for (let index = 0; index < packed.length; index++) bytes[index] = packed.charCodeAt(index);
  plotlySource = await new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

function runPlotly() {
  if (window.Plotly || !plotlySource) return;
  document.head.append(Object.assign(document.createElement("script"), { textContent: plotlySource }));
}

addEventListener("DOMContentLoaded", async () => {
  drawCharts();
  await unzipPlotly();
  const onSight = (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    watcher.disconnect();
    runPlotly();
    drawCharts();
  };
  const watcher = new IntersectionObserver(onSight, { rootMargin: "2500px" });
  document.querySelectorAll("[data-chart]").forEach((figure) => watcher.observe(figure));
});

// Paper has no tabs, and is narrower than the charts were drawn. Other folds than the reasons print as they stand.
let closed = [];
addEventListener("beforeprint", () => {
  closed = [...document.querySelectorAll(".tab[hidden], .why:not([open])")];
  for (const part of closed) part.toggleAttribute(part.matches(".tab") ? "hidden" : "open");
  runPlotly();
  document.querySelectorAll("[data-chart]").forEach(drawChart);
  for (const svg of document.querySelectorAll(".plot .main-svg")) {
    const [width, height] = [svg.getAttribute("width"), svg.getAttribute("height")];
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    svg.closest(".plot").style.setProperty("--shape", `${width} / ${height}`);
  }
});
addEventListener("afterprint", () => {
  for (const svg of document.querySelectorAll(".plot .main-svg")) svg.removeAttribute("viewBox");
  for (const part of closed) part.toggleAttribute(part.matches(".tab") ? "hidden" : "open");
});
