// On a narrow screen, each row of a table that does not fit becomes a small block, with its figures named.
function stackTables() {
  for (const table of document.querySelectorAll(".scroll > table")) {
    table.classList.remove("stacked");
    const headings = [...(table.tHead?.rows[0] ?? table.rows[0])?.cells ?? []];
    const overflows = table.scrollWidth > table.parentElement.clientWidth + 1;
    if (innerWidth > 800 || !overflows || !headings.some((cell) => cell.tagName === "TH")) continue;
    table.classList.add("stacked");
    headings[0].parentElement.classList.add("headings");
    // A variant's heading also holds its advice, which need not be said again for every figure.
    const names = headings.map((cell) => (cell.querySelector(".badge") ? cell.firstChild : cell).textContent);
    for (const row of table.rows) {
      for (const cell of row.cells) cell.dataset.heading = names[cell.cellIndex] ?? "";
    }
  }
}

let stackingIsDue = false;
function stackTablesSoon() {
  if (stackingIsDue) return;
  stackingIsDue = true;
  requestAnimationFrame(() => {
    stackingIsDue = false;
    stackTables();
  });
}

stackTables();
addEventListener("resize", stackTablesSoon);
addEventListener("toggle", stackTablesSoon, true); // A table in a closed fold has no width to measure.
