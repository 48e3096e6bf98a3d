"""Cases for the untested lines: a model writes them, and each is checked.

An `instructions` scorer tells which lines a case reaches. Without one, that is found by removing lines.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from evalkit.analysis.decision.rechecks import VARIED
from evalkit.analysis.instructions import stored_verdicts
from evalkit.core.case import Case
from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.instructions import sentences_of
from evalkit.core.prompt_text import PromptText
from evalkit.core.text import notify, plural, shorten, to_text
from evalkit.data.case_file import CaseFile, with_ids
from evalkit.data.files import Cells
from evalkit.data.storage import RunData
from evalkit.models.model import ModelLike
from evalkit.report.sections.coverage import MODEL_WRITTEN
from evalkit.runner.engine import Job
from evalkit.runner.plan import Plan
from evalkit.runner.probe import CutShort, Probe
from evalkit.runner.session import Options, Session
from evalkit.runner.units import make_units
from evalkit.scorers.instructions import Instructions
from evalkit.scorers.judge import Judge
from evalkit.scorers.scorer import Scorer, score_names
from evalkit.workflows.asking import suite_model
from evalkit.workflows.coverage.run import Target, run_coverage
from evalkit.workflows.coverage.samples import LOSS, PLAIN, WHOLE, Sample, Samples
from evalkit.workflows.coverage.writer import write_drafts

COLUMNS = ["case_id", "input", "rubric", "tests_line", "verified", "source"]
_MOST_PER_LINE = 20
_FEWEST_FAILURES = 10
_EXAMPLE_CHARACTERS = 500


def draft(target: Target, options: Options, model: ModelLike, per_line: int, out: Path | None) -> pd.DataFrame:
    if not 1 <= per_line <= _MOST_PER_LINE:
        raise EvalkitError(f"per_line must be from 1 to {_MOST_PER_LINE}.")
    file = None if out is None else CaseFile(out)
    drafting = _Drafting(target, model, per_line, file.cases if file else [])
    scorers = target.plan.scorers
    names = [name for name, each in scorers.items() if isinstance(each, Instructions) and each.instructions is None]
    if names:
        with Session(target.plan.scope, target.plan.settings, options) as session:
            drafting.for_unreached(replace(target.plan, scorers={names[0]: scorers[names[0]]}), session)
    else:
        run_coverage(target, options, then=drafting.for_untested)
    if drafting.cause and not drafting.records:
        raise EvalkitError(f"no case was drafted. {drafting.cause}")
    if file is not None:
        file.add(drafting.records)
    notify(drafting.summary())
    table = pd.DataFrame(drafting.records, columns=None if drafting.records else COLUMNS)
    table.attrs["cut_short"] = drafting.cause
    return table.astype({"verified": "boolean"})


class _Drafting:
    def __init__(self, target: Target, model: ModelLike, per_line: int, filed: Sequence[Case]) -> None:
        self.records: list[Cells] = []
        self.cause: str | None = None  # Why some of the work is undone.
        self._target = target
        self._lines: list[int] = []  # The line of each record.
        self._known_inputs = {to_text(case["input"]).strip().casefold() for case in [*target.plan.cases, *filed]}
        self._input_columns = _input_columns(target)
        self._model, self._per_line = suite_model(target.plan, model), per_line

    def for_unreached(self, plan: Plan, session: Session) -> None:
        """After a run, its cached verdicts tell which lines those are. A draft is verified if it reaches its line."""
        prompt = self._target.prompt
        sentences = sentences_of(PromptText(prompt.system or "", prompt.user or ""))
        by_case = self._reached(plan, session)
        if not by_case:
            return
        reached = set().union(*by_case.values())
        if lines := [n for n, each in enumerate(sentences) if each.is_instruction and each.text not in reached]:
            self._write(lines, session)
        if self.records:
            by_case = self._reached(replace(plan, cases=self._as_cases()), session)
            for record, line in zip(self.records, self._lines, strict=True):
                if record["case_id"] in by_case:
                    record["verified"] = sentences[line].text in by_case[record["case_id"]]

    def _reached(self, plan: Plan, session: Session) -> dict[str, set[str]]:
        """By case that could be judged, the instructions that apply to its answer."""
        units = make_units(plan)
        session.announce(plan, units)
        session.run_units(plan, units, "draft")
        reached = {}
        for row in session.rows(plan, units)["scores"]:
            if row.get("error"):
                self.cause = f"Checking failed with {row['error'].rstrip('.')}."
            else:
                reached[row["case_id"]] = {verdict["instruction"] for verdict in stored_verdicts(row.get("detail"))}
        return reached

    def _as_cases(self) -> list[Case]:
        empty = {name: None for name in self._target.plan.cases[0] if name != "case_id"}
        return [Case(empty | record) for record in self.records]

    def for_untested(self, data: RunData, session: Session) -> None:
        record = data.info.coverage
        if record is not None and not record.finished:
            self.cause = record.summary
            return
        untested = data["coverage"].index[data["coverage"]["status"] == "untested"]
        if lines := [line for line in untested if not self._target.lines[line].is_heading]:
            self._write(lines, session)
        if self.records:
            self._verify(session)

    def _borrowed_cells(self, line: int) -> Cells:
        """What the prompt needs beside the input, such as a context or tools' results, taken from a case."""
        columns = dict.fromkeys(["context", "tool_results", *sorted(self._target.prompt.variables())])
        example = self._example(line)
        return {name: example[name] for name in columns if example.get(name) and name not in self._input_columns}

    def _example(self, line: int) -> Case:
        cases = self._target.plan.cases
        return cases[line * len(cases) // len(self._target.lines)]

    def _material(self, line: int) -> dict[str, str | Cells]:
        prompt, example = self._target.prompt, self._example(line).get(self._input_columns[-1])
        return {
            "prompt": "\n\n".join(filter(None, [prompt.system, prompt.user])),
            "sent-with-each-input": self._borrowed_cells(line),
            "example-input": shorten(to_text(example or ""), _EXAMPLE_CHARACTERS),
            "line-to-test": self._target.lines[line].text,
        }

    def _write(self, lines: list[int], session: Session) -> None:
        notify(f"Drafting for {plural(len(lines), 'line')}.")
        jobs = [Job(partial(write_drafts, self._model, self._per_line, self._material(line))) for line in lines]
        for line, drafts in zip(lines, session.ask(jobs, self._model, "draft"), strict=True):
            text = self._target.lines[line].text
            if isinstance(drafts, Failure):
                self.cause = f"Writing for “{shorten(text, 80)}” failed with {str(drafts).rstrip('.')}."
                continue
            for written in drafts:
                if written.input.casefold() in self._known_inputs:
                    continue
                self._known_inputs.add(written.input.casefold())
                self._lines.append(line)
                self.records.append(
                    dict.fromkeys(self._input_columns, written.input)
                    | {"rubric": written.rubric, "tests_line": text, "verified": None}
                    | {"source": f"{MODEL_WRITTEN} by {self._model.model}"}
                    | self._borrowed_cells(line)
                )
        self.records = with_ids(self.records)

    def _verify(self, session: Session) -> None:
        """A draft is verified if removing its line is a break that the gate's rechecks confirm."""
        cases = self._as_cases()
        plan = self._with_judges(replace(self._target.plan, cases=cases), session)
        scales = {
            stored: judge.scale_for(name)
            for name, judge in plan.scorers.items()
            for stored in score_names(name, judge.part_names())
        }
        probe = Probe(session, plan, "draft", fewest_failures=_FEWEST_FAILURES)
        samples = Samples(lambda wanted: self._target.scores(probe, wanted), scales)
        removals = [((line,), case["case_id"]) for case, line in zip(cases, self._lines, strict=True)]
        notify(f"Checking {plural(len(cases), 'draft')}: 2 judged answers each, and 10 more where one shows a break.")
        verdicts: dict[str, bool] = {}
        try:
            samples.take(Sample(side, case_id) for removed, case_id in removals for side in (WHOLE, removed))
            broken = [removal for removal in removals if LOSS in samples.swings(*removal).values()]
            verdicts = {case_id: False for removed, case_id in removals if (removed, case_id) not in broken}
            verdicts |= zip([case_id for _, case_id in broken], samples.recheck(broken, LOSS), strict=True)
        except CutShort as error:
            probe.error = str(error)
        for record, (removed, case_id) in zip(self.records, removals, strict=True):
            scored = any(samples.scores(WHOLE, case_id, scorer) for scorer in scales)
            failed = any(samples.failed(side, case_id, (PLAIN, *VARIED)) for side in (WHOLE, removed))
            record["verified"] = verdicts.get(case_id) or (verdicts.get(case_id) if scored and not failed else None)
            if record["verified"] is None:
                self.cause = f"Checking failed with {str(probe.error).rstrip('.')}."

    def _with_judges(self, plan: Plan, session: Session) -> Plan:
        """The suite's judges, where they can score the drafts. Otherwise a plain judge, which reads only the rubric."""
        judges = {name: scorer for name, scorer in plan.scorers.items() if isinstance(scorer, Judge)}
        fit: dict[str, Scorer] = {}
        for name, judge in judges.items():
            try:
                session.estimate(replace(plan, scorers={name: judge}), make_units(plan))
            except EvalkitError:  # Its rubric needs a cell that drafts lack, such as `expected`.
                continue
            if all(judge.is_for_case(case) for case in plan.cases):
                fit[name] = judge
        if not fit:
            model = next((judge.model for judge in judges.values()), self._model)
            fit = {"rubric": Judge(model=model)}
            notify(
                f"Note: the suite has no judge that can score the drafts, so {model.model} checks them. "
                'For them to count in a run, add the scorer {type: judge, model: ..., when: {rubric: "*"}}.'
            )
        return replace(plan, scorers=fit)

    def summary(self) -> str:
        if not self.records:
            return "Nothing new was drafted: no line is untested, or its drafts are already there."
        verified = [record for record in self.records if record["verified"]]
        lines, covered = ({record["tests_line"] for record in records} for records in (self.records, verified))
        return (
            f"Drafted {plural(len(self.records), 'case')} for {plural(len(lines), 'line')}. "
            f"Verified: {plural(len(verified), 'case')}, for {plural(len(covered), 'line')}. "
            f"A model wrote them, so read them before you add them to the suite. {self.cause or ''}".rstrip()
        )


def _input_columns(target: Target) -> list[str]:
    """`input`, and any name by which the prompt knows it. Without an input, it is the variable that varies most."""
    cases, variables = target.plan.cases, sorted(target.prompt.variables() - {"input"})
    if any(case["input"] for case in cases):
        return ["input", *(name for name in variables if all(case.get(name) == case["input"] for case in cases))]

    def distinct_values(name: str) -> int:
        return len({to_text(case.get(name)) for case in cases})

    by_variety = sorted(variables, key=distinct_values)
    return ["input", *by_variety[-1:]]
