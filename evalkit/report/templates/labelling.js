// The labelling form. It shows the answers for one score at a time, and the download has the labels of all.
(() => {
  const part = (name) => document.getElementById(`lab-${name}`);
  const { samples, texts, files } = JSON.parse(part("sample").textContent);
  const filesByCase = new Map(files.cases);
  const TIME_TO_SEE_MS = 400;
  // Each answer's entry is { score, comment }. Each has its own key in storage, so no tab writes over another's.
  for (const sample of samples) sample.entries = sample.items.map((_, index) => stored(sample.memory, index));
  const isLabelled = (entry) => entry.score !== undefined;
  const firstUnlabelled = () => Math.max(entries.findIndex((entry) => !isLabelled(entry)), 0);
  let items, entries, memory, current; // Of the score that is being labelled.
  let markedAt = -Infinity;

  // A browser may refuse storage to a local file. The labels then last until the page is closed.
  function stored(prefix, index) {
    try { return JSON.parse(localStorage.getItem(`${prefix}-${index}`)) ?? {}; } catch { return {}; }
  }

  function store(prefix, index, entry) {
    try { localStorage.setItem(`${prefix}-${index}`, JSON.stringify(entry)); } catch {}
  }

  function update(change) {
    entries[current] = { ...entries[current], ...stored(memory, current), ...change };
    store(memory, current, entries[current]);
  }

  // A pair's label is the variant's result, whichever side it was shown on.
  function asScore(value) {
    if (value === "pass" || value === "fail") return value;
    return items[current].mirrored ? 1 - Number(value) : Number(value);
  }

  function block(title, text) {
    const box = document.createElement("div");
    box.appendChild(document.createElement("h4")).textContent = title;
    Object.assign(box.appendChild(document.createElement("div")), { className: "text", dir: "auto", textContent: text });
    return box;
  }

  function picture([name, place]) {
    const figure = document.createElement("figure");
    if (place >= 0) Object.assign(figure.appendChild(document.createElement("img")), { src: files.pictures[place], alt: name });
    figure.appendChild(document.createElement("figcaption")).textContent = place >= 0 ? name : `${name} (no preview)`;
    return figure;
  }

  function chooseScorer() {
    const place = part("scorer").selectedIndex;
    ({ items, entries, memory } = samples[place]);
    part("scores").replaceChildren(document.querySelectorAll(".lab-marks")[place].content.cloneNode(true));
    show(firstUnlabelled());
  }

  function show(place) {
    current = Math.min(Math.max(place, 0), items.length - 1);
    const { key, answers, rubric, prompt, case: cells } = items[current];
    const entry = entries[current], count = entries.filter(isLabelled).length;
    const answerTitle = (index) => (answers.length > 1 ? `Answer ${"AB"[index]}` : "Answer");
    part("case").replaceChildren(...cells.map(([title, text]) => block(title, texts[text])));
    part("files").replaceChildren(...(filesByCase.get(key[0]) ?? []).map(picture));
    part("answers").replaceChildren(...answers.map((text, index) => block(answerTitle(index), texts[text])));
    part("rubric").replaceChildren(...(texts[rubric] ? [block("Rubric", texts[rubric])] : []));
    part("prompt").replaceChildren(...(texts[prompt] ? [block("What the assistant was told", texts[prompt])] : []));
    part("place").textContent = `${current + 1} of ${items.length}`;
    part("count").textContent = count === items.length ? "All labelled" : `${count} labelled`;
    part("back").disabled = current === 0;
    part("next").disabled = current === items.length - 1;
    part("next").textContent = isLabelled(entry) ? "Next" : "Skip";
    part("download").disabled = !samples.some((sample) => sample.entries.some(isLabelled));
    if (part("copy").open) part("csv").value = asCsv();
    part("comment").value = entry.comment ?? "";
    for (const button of part("scores").querySelectorAll("button[value]")) button.setAttribute("aria-pressed", asScore(button.value) === entry.score);
    const field = part("scores").querySelector("input");
    if (field) field.value = typeof entry.score === "number" ? entry.score : "";
  }

  function mark(value) {
    update({ score: asScore(value) });
    markedAt = performance.now();
    show(current + 1);
  }

  // The second of two quick presses would land on an answer that nobody has read. Only a mouse counts its clicks.
  const isSecondPress = (event) => event.detail > 1
    || (event.pointerType !== "mouse" && performance.now() - markedAt < TIME_TO_SEE_MS);

  function followOtherTab(event) {
    if (!event.key?.startsWith(`${memory}-`)) return;
    const index = Number(event.key.slice(memory.length + 1));
    entries[index] = stored(memory, index);
    show(index === current && isLabelled(entries[index]) ? firstUnlabelled() : current);
  }

  // The leading quote keeps a spreadsheet from running text as a formula. evalkit takes it off again.
  const cell = (value) => typeof value === "number" ? value
    : `"${value.replace(/^[=+\-@\t\r\n]/, "'$&").replaceAll('"', '""')}"`;

  function asCsv() {
    const rows = samples.flatMap((sample) => sample.items.flatMap(({ key: [caseId, variant, repeat, hash] }, index) => {
      const { score = "", comment = "" } = { ...sample.entries[index], ...stored(sample.memory, index) };
      if (score === "" && !comment) return [];
      return [[caseId, variant, repeat, score, sample.scorer, sample.scale, hash, comment, part("rater").value].map(cell).join(",")];
    }));
    return ["case_id,variant,repeat,score,scorer,scale,output_hash,comment,rater", ...rows, ""].join("\r\n");
  }

  function download() {
    if (!part("rater").reportValidity()) return; // Only the name tells a second download from a second person.
    const href = URL.createObjectURL(new Blob(["\ufeff", asCsv()], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: "labels.csv" }).click();
  }

  part("scores").addEventListener("click", (event) => {
    if (event.target.matches("button[value]") && !isSecondPress(event)) mark(event.target.value);
  });
  part("scores").addEventListener("submit", (event) => { event.preventDefault(); mark(part("scores").querySelector("input").value); });
  part("scorer").addEventListener("change", chooseScorer);
  part("copy").addEventListener("toggle", () => show(current));
  part("scores").addEventListener("keydown", (event) => { if (event.repeat && event.key === "Enter") event.preventDefault(); });
  part("comment").addEventListener("input", (event) => update({ comment: event.target.value }));
  part("rater").value = stored("evalkit", "rater").name ?? "";
  part("rater").addEventListener("input", (event) => {
    store("evalkit", "rater", { name: event.target.value });
    part("csv").value = asCsv();
  });
  part("back").addEventListener("click", () => show(current - 1));
  part("next").addEventListener("click", () => show(current + 1));
  part("download").addEventListener("click", download);
  addEventListener("storage", followOtherTab);
  chooseScorer();
})();
