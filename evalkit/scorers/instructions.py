"""A prompt is its own specification: a judge checks each answer against every instruction that applies to it."""

from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import PrivateAttr

from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, Failure, Unreadable
from evalkit.core.instructions import Sentence, as_read, instructions_in, instructions_of
from evalkit.core.prompt_text import PromptText
from evalkit.core.templates import FENCE_RULE, render
from evalkit.core.text import digest, shorten, to_json, to_text
from evalkit.core.transcript import Message
from evalkit.models import Asker, ModelRef, Reply, Request, Scope
from evalkit.models.json_reply import object_schema, read_object
from evalkit.scorers.judge import case_blocks, judged_text, task_line, user_content
from evalkit.scorers.scorer import Item, Outcome, Score
from evalkit.scorers.scoring import JointScorer, all_of, attempt

_MOST_IN_A_CALL = 60
_MOST_INSTRUCTIONS = 3000
_LONGEST_FILLED = 2000  # A variable may put a whole document into a sentence.
# It is short, as an edit's new sentences take a call of their own, which pays for it again.
_TASK = f"""\
Check an assistant's answer, not its earlier turns, against the numbered instructions.
List each one that applies here, followed or not. Skip plain facts, and conditions that are not met.
It is not followed if the answer omits, changes or contradicts any part.
{FENCE_RULE}
Reply with JSON only: {{"instructions": [{{"n": <number>, "reason": "<a few words>", "followed": <true or false>}}]}}"""
_VERDICT = object_schema(n={"type": "integer"}, reason={"type": "string"}, followed={"type": "boolean"})
LIST_OF_VERDICTS = object_schema(instructions={"type": "array", "items": _VERDICT})
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


class _Verdict(NamedTuple):
    followed: bool
    reason: str


Verdicts = dict[str, _Verdict]  # By the instruction's text. One that does not apply is absent.


class _Listed(NamedTuple):
    """An instruction as the judge is shown it for one case."""

    sentence: Sentence
    text: str
    is_shared: bool  # Whether every call carries it in these words, so that it can go in the system message.


class Instructions(JointScorer):
    """A model says which of the prompt's instructions apply to each answer, and whether the answer follows them.

    The score is the share that it follows, of the baseline's instructions that apply. The gate tests each by itself.
    `instructions` is a list or a text file, to use in place of the prompts' own sentences.
    """

    kind: ClassVar[str] = "instructions"
    template_keys = ("instructions",)
    model: ModelRef
    instructions: list[str] | str | Path | None = None
    pass_at: float | None = 1.0  # An answer that breaks an instruction is not acceptable.
    _is_recheck: bool = PrivateAttr(default=False)

    def bind(self, scope: Scope) -> Self:
        given = self.instructions
        if isinstance(given, str | Path):
            given = [sentence.text for sentence in instructions_in(PromptText(scope.read(scope.root / given)))]
        if given is not None and not (given := [" ".join(text.split()) for text in given if text.strip()]):
            raise EvalkitError("`instructions` holds no instruction. Give one to a line, or leave the key out.")
        return scope.bind(self).model_copy(update={"instructions": given})

    @property
    def _given(self) -> tuple[str, ...]:
        return tuple(self.instructions) if isinstance(self.instructions, list) else ()

    def _check_prompt(self, prompt: PromptText) -> None:
        count = len(self._given or instructions_in(prompt))
        if not count:
            raise EvalkitError(
                "the baseline has no prompt with instructions to check. Give it a `system`, or give this scorer "
                "`instructions`: a list of sentences, or a file of them."
            )
        if count > _MOST_INSTRUCTIONS:
            raise EvalkitError(f"there are {count:,} instructions, and the limit is {_MOST_INSTRUCTIONS:,}.")

    def for_rechecks(self) -> Self:
        """A copy that leaves out added instructions, which are not gated, and words each sample's request anew."""
        copy = self.model_copy()
        copy._is_recheck = True
        return copy

    async def score_all(self, items: list[Item], llm: Asker) -> list[Outcome]:
        """All answers are judged on the baseline's list, so its calls stay cached from edit to edit.

        An edit's new sentences take a short call of their own. The baseline's answer is judged on the added ones too.
        """
        case, prompt = items[0].case, items[0].edit.before
        self._check_prompt(prompt)
        baseline = next((item for item in items if item.edit.after == prompt and item.baseline is None), None)
        old = self._baseline_list(prompt, case)

        async def judge(item: Item) -> list[Verdicts]:
            edited = instructions_of(item.edit, self._given)
            added = {each.text for each in edited if each.status == "added" and not self._is_recheck}
            new_texts = added | {each.text for each in edited if each.status == "changed"}
            sentences = [each for each in instructions_in(item.edit.after) if each.text in new_texts]
            new = _unique([_Listed(*each, False) for each in as_read(sentences, item.edit.after, case).items()])
            only_added = [each for each in new if baseline and each.sentence.text in added]
            own, after_old = llm.booked_to(variant=item.variant), len(old) + 1
            calls = [
                self._judge(item, old, 1, own),
                self._judge(item, new, after_old, own.booked_to(round=1)),
                self._judge(baseline or item, only_added, after_old, own.booked_to(round=1)),
            ]
            return await all_of(calls, llm)

        judged = list(zip(items, await llm.together(attempt(judge(item)) for item in items), strict=True))
        of_baseline = next((calls[0] for item, calls in judged if item is baseline and isinstance(calls, list)), {})
        return [
            calls if isinstance(calls, Failure) else self._outcome(item, calls, of_baseline) for item, calls in judged
        ]

    def _baseline_list(self, prompt: PromptText, case: Case) -> list[_Listed]:
        """Those that all cases share come first."""
        if self._given:
            read = {Sentence(text): render(text, case, "instructions") for text in self._given}
        else:
            read = as_read(instructions_in(prompt), prompt, case)
        listed = [_Listed(each, text, text == each.text and not each.line) for each, text in read.items()]
        return _unique(sorted(listed, key=lambda each: not each.is_shared))

    async def _judge(self, item: Item, listed: list[_Listed], first: int, llm: Asker) -> Verdicts:
        numbered = list(enumerate(listed, first))
        parts = [dict(numbered[start : start + _MOST_IN_A_CALL]) for start in range(0, len(listed), _MOST_IN_A_CALL)]
        results = await all_of((self._ask(item, part, llm) for part in parts), llm)
        return {text: verdict for result in results for text, verdict in result.items()}

    async def _ask(self, item: Item, listed: dict[int, _Listed], llm: Asker) -> Verdicts:
        shared = _numbered({number: each for number, each in listed.items() if each.is_shared}, "Instructions:")
        title = "Further instructions:" if shared else "Instructions:"
        own = _numbered({number: each for number, each in listed.items() if not each.is_shared}, title)
        # A judge at temperature 0 would repeat its mistake on an answer that came back the same.
        mark = f"(ref. {digest(llm.sample)[:6]})" if self._is_recheck else ""
        blocks = {name: block for name, block in case_blocks(item).items() if "expected" not in name}
        messages: list[Message] = [
            {"role": "system", "content": "\n\n".join(filter(None, [_TASK, task_line(item), shared]))},
            {"role": "user", "content": user_content(item, blocks, {"answer": item.answer}, [mark, own])},
        ]
        request = Request(self.model, messages, schema=LIST_OF_VERDICTS)
        return await llm.ask(request, parse=lambda reply: _parse(reply, listed, judged_text(request)))

    def _outcome(self, item: Item, calls: list[Verdicts], of_baseline: Verdicts) -> Outcome:
        old, new, before = calls
        edited = instructions_of(item.edit, self._given)
        reworded = {each.old_text for each in edited if each.status == "changed"}
        verdicts = {text: verdict for text, verdict in (old | new).items() if text not in reworded}
        if not verdicts and not before:
            return None
        gated = {each.text for each in edited if each.before and each.after}
        followed = {text: verdict.followed for text, verdict in verdicts.items() if text in gated}
        for each in edited:
            was, now = of_baseline.get(each.old_text), old.get(each.old_text)
            is_only_relaxed = each.status == "changed" and was and now and not (was.followed or now.followed)
            if was and (each.status == "removed" or is_only_relaxed):  # Asking for less is no gain and no loss.
                followed[each.text] = was.followed
        broken = [f'Not followed: "{text}" {each.reason}' for text, each in verdicts.items() if not each.followed]
        reason = "\n".join(broken) or f"It follows every instruction that applies ({len(verdicts)})."
        others = {"baseline": before, "old_wording": {text: each for text, each in old.items() if text in reworded}}
        detail = {"instructions": _stored(verdicts)} | {key: _stored(each) for key, each in others.items() if each}
        return Score(fmean(followed.values() or [True]), reason, detail)


def _unique(listed: list[_Listed]) -> list[_Listed]:
    by_text: dict[str, _Listed] = {}
    for each in listed:
        by_text.setdefault(each.sentence.text, each)
    return list(by_text.values())


def _numbered(listed: dict[int, _Listed], title: str) -> str:
    """One to a line, under their headings. A case's cell cannot start a line of its own."""
    lines, heading = [title], ""
    for number, (sentence, text, _) in listed.items():
        if sentence.heading != heading:
            heading = sentence.heading
            lines.append(f"\n{heading}".rstrip())
        one_line = " ".join(text.split())
        lines.append(f"{number}. {one_line if text == sentence.text else shorten(one_line, _LONGEST_FILLED)}")
    return "\n".join(lines) if listed else ""


def _stored(verdicts: Verdicts) -> list[dict[str, str | bool]]:
    return [{"instruction": text, **verdict._asdict()} for text, verdict in verdicts.items()]


def _parse(reply: Reply, listed: dict[int, _Listed], judged: str) -> Verdicts:
    def read(whole: dict[str, Any]) -> Verdicts:
        entries = whole["instructions"]
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise Unreadable("judge_invalid", "'instructions' must be a list of objects with n, reason and followed")
        by_number = {str(number): each.sentence.text for number, each in listed.items()}
        verdicts: Verdicts = {}
        for entry in entries:
            number = to_text(entry.get("n")).strip().removesuffix(".0")
            followed = _TRUTHS.get(to_text(entry.get("followed")).strip().lower())
            if number not in by_number:
                raise Unreadable("judge_invalid", f"there is no instruction {shorten(to_json(entry.get('n')), 40)}")
            if followed is None:
                raise Unreadable("judge_invalid", f"'followed' must be true or false for instruction {number}")
            verdict = _Verdict(followed, to_text(entry.get("reason") or ""))
            if verdicts.setdefault(by_number[number], verdict).followed != followed:
                raise Unreadable("judge_ambiguous", f"the reply has two verdicts that differ on instruction {number}")
        return verdicts

    def without_reasons(verdicts: Verdicts) -> dict[str, bool]:
        return {text: verdict.followed for text, verdict in verdicts.items()}

    return read_object(reply, "instructions", read, without_reasons, judged)
