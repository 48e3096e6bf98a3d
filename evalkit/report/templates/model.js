// The cases, as report/cases.py stores them, and the view of them that the address's fragment asks for.
const DATA = JSON.parse(document.getElementById("case-data").textContent);
const { cases: CASES, outputs: OUTPUTS, scores: SCORES } = DATA;
const ALONE = DATA.variants.length === 1;
const ROUNDING = 1e-12;
const CUT_OFF = new Set(OUTPUTS.cut);
const FILES = new Map(DATA.files?.cases);

function rowsByCase(table) {
  const rows = CASES.id.map(() => []);
  table.case_id.forEach((index, row) => rows[index].push(row));
  return rows;
}
const OUTPUT_ROWS = rowsByCase(OUTPUTS);
const SCORE_ROWS = rowsByCase(SCORES);

// A stored text, and how many of its characters did not fit in the page.
function stored(place) {
  const text = DATA.texts[place];
  if (text === undefined) return null;
  return typeof text === "string" ? { text, lost: 0 } : { text: text[0], lost: text[1] - [...text[0]].length };
}
const cell = (column, row) => stored(column?.[row]);

function messages(index, row) {
  const turns = [];
  const flat = OUTPUTS.messages?.[row] ?? [];
  for (let i = 0; i < flat.length; i += 3) {
    let { text, lost } = stored(flat[i + 1]);
    if (flat[i + 2])
      text = text.replace(/[\ue000-\ue0c8]/g, (mark) => {
        const part = mark === "\ue000" ? cell(CASES.input, index) : stored(CASES.context[index][mark.charCodeAt(0) - 0xe001]);
        lost += part.lost;
        return part.text + (part.lost ? "…" : "");
      });
    turns.push([stored(flat[i]).text, { text, lost }]);
  }
  return turns;
}

// Every case, seen through one scorer and variant: x is the baseline's mean, y the variant's, d the change.
const measured = new Map();
function measure(scorer, variant) {
  const key = `${scorer},${variant}`;
  if (measured.has(key)) return measured.get(key);
  // One lost comparison is no break.
  const mark = DATA.scorers[scorer].against_baseline ? -Infinity : DATA.scorers[scorer].pass_at - ROUNDING;
  const scale = DATA.scorers[scorer];
  const large = scale.against_baseline ? Infinity : (scale.high - scale.low) / 2 - 1e-9;
  const cleared = new Set(DATA.cleared[key]);
  const cases = CASES.id.map((id, index) => {
    const rows = SCORE_ROWS[index].filter((row) => SCORES.scorer[row] === scorer);
    const [x, y] = [0, variant].map((side) => {
      const scored = rows.filter((row) => SCORES.variant[row] === side && SCORES.score[row] !== null);
      return scored.reduce((sum, row) => sum + SCORES.score[row], 0) / scored.length;
    });
    const isCompared = (table, row) => table.variant[row] === 0 || table.variant[row] === variant;
    const failed = rows.some((row) => isCompared(SCORES, row) && cell(SCORES.error, row)?.text.startsWith("stopped_early") === false);
    const cut = OUTPUT_ROWS[index].some((row) => isCompared(OUTPUTS, row) && CUT_OFF.has(row));
    const d = Math.abs(y - x) < ROUNDING ? 0 : y - x;
    const [broke, fixed] = [d <= -large && !cleared.has(id), d >= large];
    return { id, index, x, y, d, broke, fixed, mark, failed, cut, noise: DATA.noisy[key]?.[index] };
  });
  measured.set(key, cases);
  return cases;
}

const KINDS = Object.assign(
  Object.create(null),
  ALONE
    ? { below: ["Not acceptable", (c) => c.y < c.mark], acceptable: ["Acceptable", (c) => c.y >= c.mark] }
    : {
        fell: ["Fell", (c) => c.d < 0],
        real: ["Fell beyond noise", (c) => c.d < 0 && c.noise === "r"],
        broke: ["Broke", (c) => c.broke],
        rose: ["Rose", (c) => c.d > 0],
        fixed: ["Fixed", (c) => c.fixed],
        same: ["Same", (c) => c.d === 0],
      },
  { failed: ["Failed", (c) => c.failed], cut: ["Cut off", (c) => c.cut], all: ["All", () => true] },
);

const rising = (value) => (a, b) => Number.isNaN(value(a)) - Number.isNaN(value(b)) || value(a) - value(b) || a.index - b.index;
const SORTS = Object.assign(Object.create(null), {
  worst: ["Worst first", rising((c) => (ALONE ? c.y : c.d))],
  best: ["Best first", rising((c) => -(ALONE ? c.y : c.d))],
  ...(ALONE ? {} : { lowest: ["Lowest score first", rising((c) => c.y)] }),
  dataset: ["Dataset order", (a, b) => a.index - b.index],
});

// Search ignores letter case, width and accents, the vowel points of Arabic and Hebrew, and the shape of quotes and
// dashes. The vowel signs of scripts such as Hindi and Thai are letters, and stay.
const ACCENTS = /[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f\u0670\u0640\u00ad\u200b]/g;
const LOOK_ALIKES = { d: "đð", l: "ł", o: "ø", i: "ı", h: "ħ", t: "ŧ", ss: "ß", ae: "æ", oe: "œ", th: "þ", σ: "ς", "'": "‘’‚‛ʼ′", '"': "“”„‟«»", "-": "‐‒–—−" };
const PLAIN = new Map(Object.entries(LOOK_ALIKES).flatMap(([plain, letters]) => [...letters].map((letter) => [letter, plain])));
const NOT_PLAIN = new RegExp(`[${[...PLAIN.keys()].join("")}]`, "g");
const searchable = (text) =>
  text.normalize("NFKD").toLowerCase().replace(ACCENTS, "").normalize().replace(NOT_PLAIN, (letter) => PLAIN.get(letter));

const haystacks = [];
function haystack(index) {
  return (haystacks[index] ??= searchable([
    { text: CASES.id[index] },
    ...(FILES.get(CASES.id[index]) ?? []).map(([text]) => ({ text })),
    ...[CASES.input, CASES.expected, ...(DATA.columns ?? []).map(([, column]) => column)].map((column) => cell(column, index)),
    ...(CASES.context?.[index] ?? []).map(stored),
    ...OUTPUT_ROWS[index].flatMap((row) => [OUTPUTS.output, OUTPUTS.tool_calls, OUTPUTS.context].map((column) => cell(column, row))),
    ...[CASES.chat?.[index], ...OUTPUT_ROWS[index].map((row) => OUTPUTS.chat?.[row])].flatMap(chatTexts),
    ...SCORE_ROWS[index].flatMap((row) => [cell(SCORES.reason, row), cell(SCORES.error, row)]),
  ].map((part) => part?.text ?? "").join("\n")));
}

// What `state` asks for. An unknown name falls back to the default, as a link may outlive its report.
function select(state) {
  const scorerNames = DATA.scorers.map(({ name }) => name);
  const scorer = scorerNames.indexOf(scorerNames.includes(state.scorer) ? state.scorer : DATA.featured_scorer);
  const named = DATA.variants.indexOf(state.variant);
  const variant = ALONE ? 0 : named > 0 ? named : DATA.variants.indexOf(DATA.featured);
  const tests = [];
  const filterNames = [];
  if (state.case) {
    tests.push((c) => c.id === state.case);
    filterNames.push(`case ${state.case}`);
  }
  if (state.cases) {
    const ids = new Set(state.cases.split("\n"));
    tests.push((c) => ids.has(c.id.replaceAll("\n", " ")));
    filterNames.push(state.title || "the chosen cases");
  }
  const group = DATA.groups.find(({ name }) => name === state.column);
  if (group) {
    const code = group.values.indexOf(state.value);
    tests.push((c) => group.codes[c.index] === code);
    filterNames.push(`${group.name}: ${state.value}`);
  }
  for (const [key, name] of [["x", DATA.variants[0]], ["y", DATA.variants[variant]], ["d", "a change"]]) {
    if (!state[key]) continue;
    const [low, high] = state[key].split("~").map(Number);
    tests.push((c) => c[key] >= low - 100 * ROUNDING && c[key] <= high + 100 * ROUNDING);
    filterNames.push(`${name} ${key === "d" ? "of" : "at"} ${[...new Set([low, high].map((end) => +(+end).toPrecision(3)))].join(" to ")}`);
  }
  if (state.q?.trim()) {
    const words = searchable(state.q).trim().split(/\s+/);
    tests.push((c) => words.every((word) => haystack(c.index).includes(word)));
    filterNames.push(`“${state.q.trim()}”`);
  }
  const pool = measure(scorer, variant).filter((c) => tests.every((test) => test(c)));
  const counts = Object.fromEntries(Object.entries(KINDS).map(([kind, [, test]]) => [kind, pool.filter(test).length]));
  const show = state.show in KINDS ? state.show : counts.fell && !filterNames.length ? "fell" : "all";
  const sort = state.sort in SORTS ? state.sort : show === "rose" || show === "fixed" ? "best" : "worst";
  return { scorer, variant, filterNames, counts, show, sort, matches: pool.filter(KINDS[show][1]).sort(SORTS[sort][1]) };
}
