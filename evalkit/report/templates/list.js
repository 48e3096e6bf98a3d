// The list of cases and its controls. The whole view lives in the address's fragment.
const PAGE = 20;
const OPEN_AT_FIRST = 3;
const VIEWS = { text: "Text", markdown: "Markdown", ...(ALONE ? {} : { diff: "Diff" }) };
const byId = (id) => document.getElementById(id);
const thousands = (count) => count.toLocaleString("en");
let state = {};
let toggled = new Map(); // By case: whether the reader left it open.

const fragment = (keys) => `#${new URLSearchParams(Object.entries(keys).filter(([, value]) => value))}`;
const kept = () => ({ variant: state.variant, scorer: state.scorer, view: state.view });

function score(value, scorer, signed) {
  if (value === null || Number.isNaN(value)) return "none";
  const { low, high } = DATA.scorers[scorer];
  const places = Math.min(Math.max(2 - Math.floor(Math.log10(high - low)), 0), 8);
  const size = Math.abs(value);
  const rounded = +size.toFixed(places) || (signed ? +size.toPrecision(1) : 0);
  return (value < 0 ? "−" : signed && value ? "+" : "") + (rounded && rounded < 1e-6 ? "0.000…" : rounded);
}

function block(storedText, content = storedText.text, kind = "text") {
  const mark = `${thousands(storedText.lost)} more characters are cut here; the run folder's Parquet files hold them all`;
  return el(`div.long.${kind}`, { dir: "auto" }, content, storedText.lost > 0 && el("span.gap", null, mark));
}
const field = (name, ...content) => el("div.field", null, el("span.label", null, name), content);

// Of a variant's repeats: each one's score, and the repeat that shows the change most.
function repeats(c, variant, scorer) {
  const rows = SCORE_ROWS[c.index].filter((row) => SCORES.variant[row] === variant && SCORES.scorer[row] === scorer);
  const sign = (variant === 0 && !ALONE) === c.d > 0 ? 1 : -1;
  const telling = rows.filter((row) => SCORES.score[row] !== null).sort((a, b) => sign * (SCORES.score[a] - SCORES.score[b]));
  return { rows, chosen: SCORES.repeat[telling[0] ?? rows[0]] ?? 0 };
}

function side(c, variant, scorer, repeat, row, marked, chat, pick) {
  const output = cell(OUTPUTS.output, row);
  const { rows } = repeats(c, variant, scorer);
  const head = el("div.side-name", null, DATA.variants[variant], CUT_OFF.has(row) && el("span.badge.warn", null, "cut off at the token limit"));
  if (rows.length > 1) {
    const buttons = rows.map((scoreRow) => {
      const repeatIndex = SCORES.repeat[scoreRow];
      const button = el("button", { "aria-pressed": repeatIndex === repeat, title: `Repeat ${repeatIndex + 1}` }, score(SCORES.score[scoreRow], scorer));
      button.addEventListener("click", () => pick(repeatIndex));
      return button;
    });
    head.append(el("span.muted.small", null, "repeats"), ...buttons);
  }
  const answer = chat ? [chat] : [];
  if (output) answer.push(state.view === "markdown" ? block(output, markdown(output.text), "markdown") : block(output, marked));
  for (const [name, column] of [["Tool calls", OUTPUTS.tool_calls], ["Retrieved", OUTPUTS.context], ["Failed", OUTPUTS.error]])
    if (cell(column, row)) answer.push(field(name, block(cell(column, row))));
  const reasons = SCORE_ROWS[c.index]
    .filter((scoreRow) => SCORES.variant[scoreRow] === variant && SCORES.repeat[scoreRow] === repeat)
    .filter((scoreRow) => SCORES.score[scoreRow] !== null || (cell(SCORES.error, scoreRow) && !cell(OUTPUTS.error, row)))
    .sort((a, b) => (SCORES.scorer[b] === scorer) - (SCORES.scorer[a] === scorer))
    .map((scoreRow) => {
      const reason = cell(SCORES.error, scoreRow) ?? cell(SCORES.reason, scoreRow);
      const scorerIndex = SCORES.scorer[scoreRow];
      const name = el("b", null, `${DATA.scorers[scorerIndex].name} ${SCORES.score[scoreRow] === null ? "not scored" : score(SCORES.score[scoreRow], scorerIndex)} `);
      return el("div.reason", null, reason ? block(reason, [name, reason.text]) : name);
    });
  const turns = messages(c.index, row).map(([role, text]) => field(role, block(text)));
  const sent = turns.length > 0 && el("details.sent", null, el("summary", null, "Messages as sent"), turns);
  return el("div.side", null, head, answer.length > 0 && el("div.answer", null, answer), reasons, sent);
}

function inputView(c) {
  const [input, steps] = [cell(CASES.input, c.index), chatSteps(CASES.chat?.[c.index])];
  if (!input?.text && !input?.lost && !steps.length) return [];
  return [el("span.label", null, "Input"), steps.length ? chatsSideBySide([steps], state.view)[0] : block(input)];
}

function filesView(c) {
  const figures = (FILES.get(c.id) ?? []).map(([name, place]) => {
    const picture = place < 0 ? el("span.no-picture", null, "no preview") : el("img", { src: DATA.files.pictures[place], alt: name, tabindex: 0 });
    return el("figure", null, picture, el("figcaption", null, name));
  });
  return figures.length > 0 && field("Files", el("div.files", null, figures));
}

function caseBody(c, { scorer, variant }) {
  const variants = [...new Set([0, variant])];
  const chosen = variants.map((sideVariant) => repeats(c, sideVariant, scorer).chosen);
  const sides = el("div.sides");
  const inputField = el("div.field");
  function draw() {
    const rows = variants.map((sideVariant, i) => OUTPUT_ROWS[c.index].find((row) => OUTPUTS.variant[row] === sideVariant && OUTPUTS.repeat[row] === chosen[i]));
    const texts = rows.map((row) => cell(OUTPUTS.output, row)?.text);
    const marked = state.view === "diff" && !ALONE && !texts.includes(undefined) ? diff(...texts) : [];
    const pick = (i) => (repeat) => {
      chosen[i] = repeat;
      draw();
      sides.children[i].querySelector("[aria-pressed=true]").focus();
    };
    const chats = chatsSideBySide(rows.map((row) => chatSteps(OUTPUTS.chat?.[row])), state.view);
    sides.replaceChildren(...variants.map((sideVariant, i) => side(c, sideVariant, scorer, chosen[i], rows[i], marked[i], chats[i], pick(i))));
    // A chat that starts with the input needs no copy of it above.
    const isInChats = rows.every((row) => hasUserMessage(chatSteps(OUTPUTS.chat?.[row]), cell(CASES.input, c.index)?.text));
    inputField.replaceChildren(...(isInChats ? [] : inputView(c)));
  }
  draw();
  const expected = cell(CASES.expected, c.index);
  const context = (CASES.context?.[c.index] ?? []).map(stored).filter(({ text, lost }) => text || lost);
  const others = (DATA.columns ?? []).map(([name, column]) => [name, cell(column, c.index)]).filter(([, value]) => value?.text || value?.lost);
  const isShort = ([, value]) => value.text.length <= 60 && !value.lost;
  const link = fragment({ ...kept(), case: c.id });
  return el(
    "div.case-body",
    null,
    inputField,
    filesView(c),
    el(
      "div.given",
      null,
      context.length > 0 && field("Context", context.map((passage) => el("div.passage", null, block(passage)))),
      expected && field("Expected", block(expected)),
      others.filter((column) => !isShort(column)).map(([name, value]) => field(name, block(value))),
    ),
    sides,
    el(
      "p.facts.muted.small",
      null,
      others.filter(isShort).map(([name, value]) => el("span", null, `${name}: ${value.text}`)),
      el("span.permalink", null, el("a", { href: link }, "Link to this case")),
    ),
  );
}

function caseCard(c, view, open) {
  const { scorer } = view;
  const tone = c.d < 0 ? "bad" : c.d > 0 ? "good" : "";
  const noise = c.d ? { r: "beyond noise", n: "within noise" }[c.noise] : null;
  const summary = el(
    "summary",
    null,
    el("span.case-id", { title: c.id }, c.id),
    el("span.gist", null, (cell(CASES.input, c.index)?.text || FILES.get(c.id)?.[0][0])?.slice(0, 200)),
    c.failed && el("span.badge.warn", null, "failed"),
    noise && el(c.noise === "r" ? "span.badge" : "span.muted.small", null, noise),
    !ALONE && el("span.shift", null, `${score(c.x, scorer)} → ${score(c.y, scorer)}`),
    ALONE && el(`span.badge.${c.y < c.mark ? "bad" : ""}`, null, score(c.y, scorer)),
    tone && el(`span.badge.${tone}`, null, `${c.d < 0 ? "▼" : "▲"} ${score(c.d, scorer, true)}`),
  );
  const card = el("details.case", { "data-case": c.id }, summary);
  const fill = () => card.open && card.children.length === 1 && card.append(caseBody(c, view));
  card.addEventListener("toggle", fill);
  summary.addEventListener("click", () => {
    toggled.set(c.id, !card.open);
    remember();
  });
  card.open = toggled.get(c.id) ?? open;
  fill();
  return card;
}

function button(name, text, changes, attributes = {}) {
  const node = el("button", { type: "button", "data-name": name, ...attributes }, text);
  node.addEventListener("click", () => change(changes, "page" in changes));
  return node;
}

function render() {
  const view = select(state);
  const { matches, counts } = view;
  const focused = document.activeElement?.dataset?.name;
  const pages = Math.max(Math.ceil(matches.length / PAGE), 1);
  const page = Math.min(Math.max(parseInt(state.page) || 1, 1), pages);
  const onPage = matches.slice((page - 1) * PAGE, page * PAGE);
  const kinds = Object.entries(KINDS).filter(([kind]) => counts[kind] || kind === view.show || kind === "all");
  byId("case-kinds").replaceChildren(
    ...kinds.map(([show, [name]]) =>
      button(show, [name, el("span.count", null, thousands(counts[show]))], { show, sort: "" }, { "aria-pressed": show === view.show }),
    ),
  );
  const mode = Object.hasOwn(VIEWS, state.view) ? state.view : "text";
  byId("case-views").replaceChildren(
    ...Object.entries(VIEWS).map(([name, text]) => button(name, text, { view: name }, { "aria-pressed": name === mode })),
  );
  const range = pages > 1 ? `${thousands((page - 1) * PAGE + 1)} to ${thousands((page - 1) * PAGE + onPage.length)} of ` : "";
  const status = [
    `${range}${thousands(matches.length)} ${matches.length === 1 ? "case" : "cases"}`,
    view.filterNames.length ? `, for ${view.filterNames.join(", ")}.` : ".",
    view.show === "fell" && !Object.keys(DATA.noisy).length ? " Without repeats, a single case's fall may be noise." : "",
    DATA.cut ? " Long texts are cut to keep this file small, and search sees only what is kept." : "",
    DATA.total > CASES.id.length ? ` Only the worst ${thousands(CASES.id.length)} of ${thousands(DATA.total)} cases are listed; scores.parquet holds them all.` : "",
  ];
  byId("case-status").replaceChildren(status.join(""), view.filterNames.length ? el("a", { href: fragment({ ...kept(), show: "all" }) }, "Clear") : "");
  byId("case-list").replaceChildren(...onPage.map((c, position) => caseCard(c, view, position < OPEN_AT_FIRST && (DATA.has_answers || Boolean(state.case)))));
  byId("case-pager").hidden = pages === 1;
  byId("case-pager").replaceChildren(
    button("previous", "Previous", { page: page - 1 }, page === 1 ? { disabled: "" } : {}),
    el("span.muted.small", null, `Page ${thousands(page)} of ${thousands(pages)}`),
    button("next", "Next", { page: page + 1 }, page === pages ? { disabled: "" } : {}),
  );
  if (byId("case-search").value !== (state.q ?? "")) byId("case-search").value = state.q ?? "";
  byId("case-sort").value = view.sort;
  byId("case-slice").value = JSON.stringify([state.column, state.value]);
  if (byId("case-slice").selectedIndex < 0) byId("case-slice").selectedIndex = 0;
  byId("pick-variant").value = DATA.variants[view.variant];
  byId("pick-scorer").value = DATA.scorers[view.scorer].name;
  if (focused) document.querySelector(`#cases [data-name="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  featureVariant(DATA.variants[view.variant]);
  charts.places = { scorer: view.scorer, variant: view.variant };
  drawCharts();
}

// A frame may be refused its history, as in JupyterLab. The page works without; only Back does not.
function record(method, entry, fragment = location.hash) {
  try {
    history[method](entry, "", location.href.split("#")[0] + fragment);
  } catch (refusal) {
    if (refusal.name !== "SecurityError") throw refusal;
  }
}

// The history entry holds what the fragment does not: the tab, the open cases and the scroll position.
function remember() {
  record("replaceState", { view: state, tab: TABS.find((tab) => !tab.hidden).id, toggled: [...toggled], top: scrollY });
}

function change(changes, scroll) {
  const sameCases = "view" in changes;
  const keepsTyping = "q" in changes && state.q;
  remember();
  state = { ...state, ...(sameCases ? {} : { page: "" }), ...changes };
  if (!sameCases) toggled = new Map();
  const address = fragment(state);
  record(keepsTyping ? "replaceState" : "pushState", null, address === "#" ? "#show=" : address);
  render();
  if (scroll) reveal("cases");
  remember();
}

function restore({ view, tab, toggled: openCases, top }) {
  [state, toggled] = [view, new Map(openCases)];
  openTab(byId(tab) ?? TABS[0]);
  render();
  scrollTo(0, top);
}

// A fragment without "=" is a plain link to a tab or a section, and leaves the view as it is.
function visit(address) {
  const isView = address.includes("=");
  if (isView) [state, toggled] = [Object.fromEntries(new URLSearchParams(address.slice(1))), new Map()];
  if (isView || !byId("case-kinds").children.length) render();
  reveal(isView ? "cases" : address.slice(1));
  remember();
}

const follow = () => (history.state?.view ? restore(history.state) : visit(location.hash));

// Follows a link to a view or a section, even if it is the one that is already open.
function go(address) {
  remember();
  record(address === location.hash ? "replaceState" : "pushState", null, address);
  visit(address);
}

function choice(id, options, changes) {
  byId(id).append(...options);
  byId(id).addEventListener("change", ({ target }) => change(changes(target.value)));
}
const option = (value, text = value) => el("option", { value }, text);
const unfiltered = { x: "", y: "", d: "" };
choice("pick-variant", DATA.variants.slice(1).map((name) => option(name)), (variant) => ({ variant, ...unfiltered }));
choice("pick-scorer", DATA.scorers.map(({ name }) => option(name)), (scorer) => ({ scorer, ...unfiltered }));
choice("case-sort", Object.entries(SORTS).map(([sort, [name]]) => option(sort, name)), (sort) => ({ sort }));
choice(
  "case-slice",
  [
    option("[]", "Every slice"),
    ...DATA.groups.map(({ name, values, codes }) =>
      el("optgroup", { label: name }, values.map((value, code) => codes.includes(code) && option(JSON.stringify([name, value]), value))),
    ),
  ],
  (pair) => ({ column: JSON.parse(pair)[0], value: JSON.parse(pair)[1], case: "" }),
);
for (const pick of document.querySelectorAll("[data-pick]")) pick.addEventListener("click", () => change({ variant: pick.dataset.pick, ...unfiltered }));
let typing;
byId("case-search").addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => change({ q: target.value, case: "" }), 120);
});
charts.onPick = (filter) => go(fragment({ ...kept(), ...Object.fromEntries(new URLSearchParams(filter)) }));
addEventListener("click", (event) => {
  const link = event.target.closest?.('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.hash);
});
// Any picture of a case's file, in the list or the labelling form, opens as large as the window allows.
function enlarge({ target }) {
  if (!target.matches?.(".files img")) return;
  const dialog = el("dialog.enlarged", { "aria-label": target.alt }, el("img", { src: target.src, alt: target.alt }));
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  document.body.appendChild(dialog).showModal();
}
addEventListener("click", enlarge);
addEventListener("keyup", (event) => event.key === "Enter" && enlarge(event));
let scrolling;
addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(remember, 100);
});
history.scrollRestoration = "manual";
addEventListener("popstate", follow);
follow();
