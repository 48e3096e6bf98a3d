// Conversations as chats. report/chats.py stores each step as three places among the page's texts.
const FOLDED_KINDS = new Set(["system", "developer", "result"]);
const CHAT_KINDS = new Set([...FOLDED_KINDS, "user", "assistant", "call", "error"]);
const LONGEST_UNFOLDED = 160;

// Texts are stored once, so two steps with the same `identity` are the same.
function chatSteps(places = []) {
  const steps = [];
  for (let i = 0; i < places.length; i += 3) {
    const [kind, label, content] = places.slice(i, i + 3).map(stored);
    steps.push({ kind: kind.text, label: label.text, content, identity: `${places[i + 1]},${places[i + 2]}` });
  }
  return steps;
}

// What search looks through. The instructions are left out, as every case would match their words.
function chatTexts(places) {
  const steps = chatSteps(places).filter((step) => !isInstruction(step));
  return steps.flatMap((step) => (step.kind === "call" ? [{ text: step.label }, step.content] : [step.content]));
}

const isInstruction = (step) => step.kind === "system" || step.kind === "developer";
const hasUserMessage = (steps, text) => steps.some((step) => step.kind === "user" && step.content.text === text);

// By position, where `steps` first differs from `other`, and where its tool calls do. As in report/chats.py.
function differenceMarks(steps, other) {
  const marks = new Map();
  const looks = [
    ["First difference", "the other goes on", (step) => !isInstruction(step)],
    ["First different tool call", "the other calls another tool", (step) => step.kind === "call"],
  ];
  for (const [label, ending, counts] of other.length ? looks : []) {
    const [ours, theirs] = [steps.filter(counts), other.filter(counts)];
    const differing = ours.find((step, index) => step.identity !== theirs[index]?.identity);
    const position = differing ? steps.indexOf(differing) : steps.length;
    if ((differing || theirs.length > ours.length) && !marks.has(position)) marks.set(position, differing ? label : `Ends here; ${ending}`);
  }
  return marks;
}

// `changes` is the step's text with its changed words marked, in the diff view.
function chatStep({ kind, label, content }, isMarked, view, changes) {
  const classes = `step.${CHAT_KINDS.has(kind) ? kind : "assistant"}.${isMarked ? "differs" : ""}`;
  const speaker = el("span.speaker", null, label);
  const lost = content.lost > 0 && el("span.gap", null, `${content.lost.toLocaleString("en")} more characters are cut here`);
  const isMarkdown = view === "markdown" && kind === "assistant";
  const text = el(isMarkdown ? "div.markdown" : "div.text", { dir: "auto" }, isMarkdown ? markdown(content.text) : (changes ?? content.text), lost);
  const isLong = content.text.length > (FOLDED_KINDS.has(kind) ? LONGEST_UNFOLDED : 4 * LONGEST_UNFOLDED);
  if (!isLong || kind === "user" || kind === "assistant") return el(`div.${classes}`, null, speaker, text);
  const preview = el("span.preview", null, content.text.slice(0, LONGEST_UNFOLDED));
  return el(`details.${classes}`, null, el("summary", null, speaker, preview), text);
}

// The steps of two chats that belong together: first the very same ones, then between those, the same speaker's.
function alignedSteps(before, after, keys = ["identity", "label"]) {
  if (!keys.length) return [];
  const kept = common(...[before, after].map((steps) => steps.map((step) => step[keys[0]]))) ?? [[], []];
  const [left, right] = [before, after].map((steps, side) => [...steps.keys()].filter((position) => kept[side][position]));
  const between = (steps, places, index) => steps.slice((places[index - 1] ?? -1) + 1, places[index]);
  const gap = (index) => alignedSteps(between(before, left, index), between(after, right, index), keys.slice(1));
  return [...left.flatMap((position, index) => [...gap(index), [before[position], after[right[index]]]]), ...gap(left.length)];
}

// By step, its text with the changed words marked. A step that only one of the chats has is marked whole.
function stepDiffs([before, after]) {
  const marked = new Map();
  if (!before.length || !after?.length) return marked;
  for (const [steps, tag] of [[before, "del"], [after, "ins"]]) for (const step of steps) marked.set(step, el(tag, null, step.content.text));
  for (const pair of alignedSteps(before, after)) diff(...pair.map((step) => step.content.text)).forEach((text, side) => marked.set(pair[side], text));
  return marked;
}

// One chat, or the baseline's and a variant's. Gives an element for each, or null for one that has no steps.
function chatsSideBySide(chats, view) {
  const diffs = view === "diff" ? stepDiffs(chats) : new Map();
  return chats.map((steps, side) => {
    if (!steps.length) return null;
    const marks = differenceMarks(steps, chats[1 - side] ?? []);
    const mark = (position) => marks.has(position) && el("div.chat-mark", null, marks.get(position));
    const elements = steps.map((step, position) => [mark(position), chatStep(step, marks.has(position), view, diffs.get(step))]);
    return el("div.chat", null, elements, mark(steps.length));
  });
}
