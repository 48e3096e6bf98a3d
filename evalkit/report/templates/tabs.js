// Under the first screen, one tab shows at a time. Without JavaScript they all stand one below the other.
const TABS = [...document.querySelectorAll(".tab")];

function openTab(chosen) {
  for (const tab of TABS) {
    tab.hidden = tab !== chosen;
    document.querySelector(`nav a[href="#${tab.id}"]`).setAttribute("aria-current", tab === chosen);
  }
  stackTables();
  drawCharts();
}

// Opens the tab that holds an element, and scrolls to it.
function reveal(id) {
  const target = document.getElementById(id);
  const tab = target?.closest(".tab");
  if (tab) openTab(tab);
  target?.scrollIntoView();
}

// The first screen shows the edit and the changes of one variant.
function featureVariant(name) {
  const parts = [...document.querySelectorAll("[data-of]")];
  for (const part of parts) part.classList.toggle("elsewhere", part.dataset.of !== name);
  for (const pick of document.querySelectorAll("[data-pick]")) pick.setAttribute("aria-pressed", pick.dataset.pick === name);
  // In a long prompt, the first changed word may lie below the edge of the box.
  const box = document.getElementById("prompt-diff");
  const changed = box?.querySelector("[data-of]:not(.elsewhere) :is(ins, del)");
  if (changed && changed.offsetTop > box.scrollTop + box.clientHeight - 30) box.scrollTop = changed.offsetTop - 60;
}

openTab(document.getElementById("cases").closest(".tab"));
