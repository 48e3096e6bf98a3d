"""Runs one prompt on the cases, then the search, through one client and one budget."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from evalkit.core.errors import EvalkitError, suggest
from evalkit.core.frames import tuples
from evalkit.core.prompt_text import Line, PromptText, prompt_in
from evalkit.core.text import notify, plural, some, to_json, to_text
from evalkit.data import storage
from evalkit.data.files import Cells
from evalkit.data.storage import ALL_TRIED, RunData
from evalkit.data.storage.records import CoverageRecord
from evalkit.models import Usage, prices
from evalkit.models.cache import Cache
from evalkit.runner.estimate import Estimate, Range, estimate
from evalkit.runner.plan import Plan
from evalkit.runner.probe import HOW_TO_GO_ON, CutShort, Probe, Trial
from evalkit.runner.run import Further, run_plan
from evalkit.runner.session import Options, Session
from evalkit.runner.units import make_units
from evalkit.variants.prompt import Prompt
from evalkit.workflows.coverage.samples import GAIN, LOSS, PLAIN, WHOLE, Removed, Sample, Samples
from evalkit.workflows.coverage.search import Finding, Search, first_groups, most_samples

_MOST_LINES = 1000
_FEWEST_FAILURES = 10  # Fewer failed scores in a step only leave their lines without a status.
_BYTES_PER_TOKEN = 4


class Target:
    """The prompt to examine, and a plan with only that variant and the cases that are not held out."""

    def __init__(self, plan: Plan, variant: str | None, scorer: str | None) -> None:
        prompts = {name: prompt for name, prompt in plan.variants.items() if isinstance(prompt, Prompt)}
        if not prompts:
            raise EvalkitError("coverage removes lines from a prompt, and no variant of this suite is a prompt.")
        if variant is not None and variant not in prompts:
            raise EvalkitError(f"'{variant}' is not a prompt variant. {suggest(variant, prompts)}")
        self.name = variant or next(iter(prompts))
        self.prompt = prompts[self.name]
        self.lines = PromptText(self.prompt.system or "", self.prompt.user or "").lines()
        if not self.lines:
            raise EvalkitError(f"'{self.name}' has no instructions to remove. Give it a system or system_file.")
        if len(self.lines) > _MOST_LINES:
            raise EvalkitError(f"'{self.name}' has {len(self.lines):,} sentences, and coverage takes {_MOST_LINES:,}.")
        self.plan = replace(
            plan.visible(),
            variants={self.name: self.prompt},
            scorers={name: plan.scorers[name] for name in _scorer_names(plan, scorer)},
            settings=plan.settings.model_copy(update={"repeats": 1, "stop_early": False}),
            gate=(),
            run_info={},
            used_columns=plan.variables,
            baseline_prompt=prompt_in(self.prompt.describe()),
            shows_edits=False,
        )

    def version(self, removed: Removed) -> tuple[str, Prompt]:
        """The prompt without these lines, and its name in the ledger."""
        name = f"{self.name} without {','.join(str(line + 1) for line in removed)}" if removed else self.name
        texts: dict[str, str] = {}
        for line in (self.lines[index] for index in reversed(removed)):  # From the end, so that no position moves.
            text = texts.get(line.field, getattr(self.prompt, line.field))
            before, after = text[: line.start], text[line.end :]
            if before[-1:] in ("", "\n") and after[:1] in ("", "\n"):  # Nothing else is on the line, so it goes whole.
                before, after = (before, after[1:]) if after else (before[:-1], after)
            texts[line.field] = before + after
        return name, self.prompt.model_copy(update=texts)

    def scores(self, probe: Probe, samples: Sequence[Sample]) -> dict[Sample, dict[str, float]]:
        """Samples are named as a run and its rechecks name them, so what those have paid for is used again."""
        versions = {removed: self.version(removed) for removed in {sample.removed for sample in samples}}
        trials = [
            Trial(*versions[removed], case_id, repeat, "0" if repeat == PLAIN else f"recheck-{repeat}")
            for removed, case_id, repeat in samples
        ]
        return dict(zip(samples, probe.scores(trials), strict=True))


def _scorer_names(plan: Plan, asked_for: str | None) -> list[str]:
    if asked_for is not None and asked_for not in plan.scorers:
        raise EvalkitError(f"there is no scorer '{asked_for}'. {suggest(asked_for, plan.scorers)}")
    names = [name for name in plan.scorers if asked_for in (None, name)]
    paired = [name for name in names if plan.scorers[name].scale_for(name, (0, 1)).unit == "pair"]
    if paired == names:
        raise EvalkitError(f"coverage needs a scorer of single answers, and {some(paired)} compares two. Add a judge.")
    if paired:
        notify(f"Note: coverage leaves out {some(paired)}, which compares two answers.")
    return [name for name in names if name not in paired]


def estimate_coverage(target: Target, options: Options) -> Estimate:
    with closing(options.open_cache(target.plan.scope.root)) as cache:
        return _estimate(target, cache)


def _estimate(target: Target, cache: Cache) -> Estimate:
    """The first round, with a range up to the longest search."""
    plan = replace(target.plan, variants=dict(map(target.version, [WHOLE, *first_groups(len(target.lines))])))
    first = estimate(plan, make_units(plan), cache)
    fresh = estimate(target.plan, make_units(target.plan, "never-cached"), cache)
    samples = most_samples(len(target.lines))
    # Each recheck varies the prompt, so the provider's cache may save nothing.
    most_usd = None if fresh.cost_usd is None else samples * (fresh.cost_usd + max(fresh.saved_usd, 0))
    reason = "That is the first round. Cases that move are followed up, and noisy ones move often"
    first.range = Range(first.calls, first.cost_usd, samples * fresh.calls, most_usd, reason)
    return first


def run_coverage(
    target: Target, options: Options, out: Path | None = None, overwrite: bool = False, then: Further | None = None
) -> RunData:
    """`then` adds further work under the same budget. By default the run is kept apart from the suite's history."""

    def search(data: RunData, session: Session) -> None:
        _search(target, data, session)
        if then is not None:
            then(data, session)

    default = target.plan.runs_folder / "coverage" / datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3]
    return run_plan(target.plan, options, out or default, overwrite, then=search).data


def _search(target: Target, data: RunData, session: Session) -> None:
    plan = target.plan
    scores = data["scores"]
    failed = scores[scores["status"] == "error"]
    scored = set(scores["case_id"][scores["status"] == "ok"])
    cases = [case["case_id"] for case in plan.cases if case["case_id"] in scored]
    cluster = plan.cluster or "case_id"
    clusters = {case["case_id"]: to_text(case[cluster]) for case in plan.cases if case[cluster]}
    probe = Probe(session, plan, "coverage", fewest_failures=_FEWEST_FAILURES)
    samples = Samples(lambda wanted: target.scores(probe, wanted), data.scales)
    for case_id, scorer, score in tuples(scores[scores["status"] != "not_applicable"], "case_id", "scorer", "score"):
        samples.taken.setdefault(Sample(WHOLE, case_id), {})[scorer] = score
    search = Search(samples, len(target.lines), cases, clusters)
    cause = None
    try:
        if data.info.status not in ALL_TRIED:
            raise CutShort(data.info.message)
        if len(failed) >= (scores["status"] == "ok").sum():
            raise CutShort(next(iter(failed["error"]), "no scorer applies to these cases"))
        groups = plural(len(first_groups(len(target.lines))), "group")
        notify(f"Removing {plural(len(target.lines), 'line')} in {groups}.\n{_estimate(target, session.cache)!r}")
        search.run()
    except CutShort as error:
        cause = str(error)
    rows: list[Cells] = []
    for index, (line, finding) in enumerate(zip(target.lines, search.findings, strict=True)):
        status = None if index in search.unsettled and finding.status != "tested" else finding.status
        noticed_by = set(finding.cases(GAIN if status == "harmful" else LOSS))
        evidence = _evidence(finding, samples.moved_cases((index,), cases))
        rows.append(
            {"field": line.field, "line": line.number, "text": line.text, "status": status}
            | {"cases": to_json([case for case in cases if case in noticed_by])}
            | {"evidence": evidence if status else cause or probe.error}
            | _cost(target, line, data)
        )
    data.tables["coverage"] = storage.table("coverage", rows)
    statuses = Counter(row["status"] for row in rows)
    summary = _summary(target, statuses, len(cases), cause or probe.error)
    if cause and not statuses[None]:
        summary += f" The lists of cases may be incomplete: {cause.rstrip('.')}."
    if len(failed) and not cause:
        summary += f" {plural(len(failed), 'score')} of the whole prompt failed, and could test nothing."
    data.info.coverage = CoverageRecord(summary=summary, finished=not statuses[None])


def _evidence(finding: Finding, moved_cases: list[str]) -> str:
    effects = [
        f"{verb} {plural(len(finding.confirmed[direction]), 'case')}"
        for direction, verb in ((LOSS, "breaks"), (GAIN, "mends"))
        if finding.confirmed[direction]
    ]
    effects += [
        f"{verb} the mean score"
        for direction, verb in ((LOSS, "lowers"), (GAIN, "raises"))
        if direction in finding.proven and not finding.confirmed[direction]
    ]
    if effects:
        return f"Removing it {' and '.join(effects)}."
    if moved_cases:
        return f"Removing it moved {some(moved_cases)}, but rechecks did not confirm that."
    return "No case shows its removal."


def _cost(target: Target, line: Line, data: RunData) -> dict[str, float | None]:
    """The line's share of the input tokens, at the rate of tokens to bytes that the run's own calls showed."""
    lengths = [sums for role, sums in data.info.lengths.items() if role.startswith("generate|")]
    tokens, size = (sum(sums.get(key, 0) for sums in lengths) for key in ("input", "size"))
    count = math.ceil(len(line.text.encode()) * (tokens / size if tokens and size else 1 / _BYTES_PER_TOKEN))
    model = target.prompt.model
    price = prices.cost(model, Usage(count, 0), model.backend == "batch")
    return {"tokens": count, "usd_per_1000_calls": None if price is None else 1000 * price}


def _summary(target: Target, statuses: Counter[str | None], cases: int, cause: str | None) -> str:
    counts = ", ".join(f"{statuses[status]} {status}" for status in ("tested", "untested", "harmful"))
    summary = f"Of {plural(len(target.lines), 'line')} in {target.name}, on {plural(cases, 'case')}: {counts}."
    if statuses[None]:
        summary += (
            f" Coverage did not finish, and {statuses[None]} {'has' if statuses[None] == 1 else 'have'} no status: "
            f"{str(cause).rstrip('.')}. {HOW_TO_GO_ON}"
        )
    return summary
