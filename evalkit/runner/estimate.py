"""What a run would still have to pay. No model is called, and nothing goes over the network."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from evalkit.analysis.decision.rules import covered_scores, critical_ids
from evalkit.core.errors import EvalkitError
from evalkit.core.text import dollars, plural, to_text
from evalkit.data import storage
from evalkit.models import Forecast, Model, Request, Usage, prices
from evalkit.models.cache import Cache
from evalkit.models.forecast import Planned
from evalkit.models.prefixes import FEWEST_CACHED_TOKENS, Prefix, prefixes_of, shared_prefix, takes_marks
from evalkit.runner.engine import Job
from evalkit.runner.plan import Plan
from evalkit.runner.units import Unit, unit_job
from evalkit.scorers.instructions import LIST_OF_VERDICTS, Instructions
from evalkit.scorers.scorer import score_parents

if TYPE_CHECKING:
    import pandas as pd

_CHARACTERS_PER_TOKEN = 4
_GUESSED_OUTPUT = {"generate": 250, "correct": 250, "judge": 80, "simulate": 40}  # Tokens, until a run has shown them.
_GUESSED_OTHER = 200
_GUESSED_BETWEEN_STEPS = 100  # The tokens of a tool's result or a user's message.
_SHORT_REPLY, _LONG_REPLY = 10, 1000  # Tokens. The range of a guessed cost runs from the one to the other.
_AROUND_EXPECTED = 40  # The tokens that an answer is guessed to have beyond its case's `expected`.
_JOBS_TO_VARY = 8
_CASES_TO_PRICE = 20  # Enough to tell what rechecking a typical case costs.
Lengths = dict[str, dict[str, int]]  # Sums over the calls of each role, as the ledger keeps them.


class RecheckRange(NamedTuple):
    """What the gate's rechecks can add: nothing if no case falls, and the `most_` figures if every case does."""

    calls_per_case: int
    cost_usd_per_case: float | None
    most_calls: int
    most_cost_usd: float | None

    def __str__(self) -> str:
        def size(calls: int, cost: float | None) -> str:
            return plural(calls, "call") + ("" if cost is None else f" ({dollars(cost)})")

        return (
            f"The gate's rechecks add 0 to {size(self.most_calls, self.most_cost_usd)}: "
            f"up to {size(self.calls_per_case, self.cost_usd_per_case)} for each case that falls, unless cached."
        )


class Range(NamedTuple):
    """The whole command, if its conversations or its search take their shortest course and their longest."""

    fewest_calls: int
    least_cost_usd: float | None
    most_calls: int
    most_cost_usd: float | None
    reason: str = "Conversations vary in length"

    def __str__(self) -> str:
        calls = f"{self.fewest_calls:,} to {plural(self.most_calls, 'call')}"
        cost = f" ({dollars(self.least_cost_usd)} to {dollars(self.most_cost_usd)})" if self.most_cost_usd else ""
        return f"{self.reason}, so the run takes {calls}{cost}."


@dataclass
class _Stage:
    stage: str
    calls: float = 0
    input_tokens: float = 0
    output_tokens: float = 0
    cost_usd: float | None = 0.0


@dataclass(repr=False)
class Estimate:
    """`calls` and `cost_usd` still to pay; `stages` has them by stage. An unknown price makes a cost None.

    The gate's `rechecks` come on top. That is None where the suite has no gate, or they would call no model.
    `saved_usd` is what the providers' prompt caches are expected to save. `cost_usd` already allows for it.
    `cost_range_usd` is None unless reply lengths are guessed. It is then the cost with short and with long replies.
    `range` is None unless the number of calls depends on the replies, as in conversations and in coverage's search.
    `unforeseen` names the user's scorers and variants that take `ask`. Their calls are left out, so `cost_usd` is None.
    """

    _stages: list[_Stage]
    cached_calls: int = 0
    observed: bool = True  # Whether the lengths come from an earlier run rather than a guess.
    _examples: list[Request] = field(default_factory=list)  # One unpaid request to each model.
    _unpriced: list[str] = field(default_factory=list)
    _keys: set[str] = field(default_factory=set)
    _prefixes: Counter[int] = field(default_factory=Counter)
    _guessed_jobs: list[Job[Any]] = field(default_factory=list)
    saved_usd: float = 0.0
    cost_range_usd: tuple[float, float] | None = None
    rechecks: RecheckRange | None = None
    range: Range | None = None
    unforeseen: list[str] = field(default_factory=list)

    @property
    def calls(self) -> int:
        return round(sum(stage.calls for stage in self._stages))

    @property
    def cost_usd(self) -> float | None:
        return None if self._unpriced or self.unforeseen else self._priced_usd

    @property
    def _priced_usd(self) -> float:
        return float(sum(stage.cost_usd or 0 for stage in self._stages))

    @property
    def stages(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._stages, columns=[each.name for each in fields(_Stage)])

    def to_dict(self) -> dict[str, Any]:
        keys = {
            "calls": self.calls,
            "cost_usd": self.cost_usd,
            "cost_range_usd": self.cost_range_usd and list(self.cost_range_usd),
            "input_tokens": sum(stage.input_tokens for stage in self._stages),
            "output_tokens": sum(stage.output_tokens for stage in self._stages),
            "cached_calls": self.cached_calls,
            "saved_usd": self.saved_usd,
            "observed": self.observed,
            "stages": [asdict(stage) for stage in self._stages],
        }
        ranges = {name: part._asdict() for name, part in (("range", self.range), ("rechecks", self.rechecks)) if part}
        return keys | ranges | ({"unforeseen": self.unforeseen} if self.unforeseen else {})

    def __repr__(self) -> str:
        names = ", ".join(self.unforeseen)
        left_out = names and f"Left out: what your own code asks for in {names}. A budget caps that too."
        return self._describe_run() + "".join(f"\n  {part}" for part in (left_out, self.range, self.rechecks) if part)

    def _describe_run(self) -> str:
        more = " more" if self.calls else ""
        cached = f" ({self.cached_calls:,}{more} are in the cache)" if self.cached_calls else ""
        if not self.calls:
            return f"Estimate: no call to pay for{cached}."
        cost = f"cost unknown, as there is no price for {', '.join(self._unpriced)}"
        if not self._unpriced:
            cost = f"about {dollars(self._priced_usd)}"
        lines = [f"Estimate: {plural(self.calls, 'call')}{cached}, {cost}."]
        lines += [
            f"  {stage.stage:<9}{stage.calls:>8,} calls{stage.input_tokens:>12,} tokens in"
            f"{stage.output_tokens:>11,} out  {dollars(stage.cost_usd)}"
            for stage in self._stages
        ]
        if self.saved_usd > 0:
            lines.append(f"  That is after {dollars(self.saved_usd)} saved by the provider's cache of the prompts.")
        if not self.observed and self.cost_usd != 0:
            lines.append("  Reply lengths are guessed. Later estimates use those of the last run.")
        if self.cost_range_usd:
            short, long = map(dollars, self.cost_range_usd)
            lines.append(f"  It is about {short} if all replies are a few words, and {long} if they are long.")
        return "\n".join(lines)


def known_lengths(plan: Plan, cache: Cache) -> Lengths:
    """The lengths of earlier replies, from the cache or else from the suite's latest run folder."""
    lengths: Lengths | None = cache.note(f"lengths:{plan.name}")
    for folder in [] if lengths else reversed(storage.runs_in(plan.runs_folder)):
        try:
            if lengths := storage.read_info(folder).lengths:
                break
        except EvalkitError:
            continue
    return lengths or {}


def keep_lengths(plan: Plan, cache: Cache, lengths: Lengths) -> None:
    cache.set_note(f"lengths:{plan.name}", known_lengths(plan, cache) | lengths)


class _Guesser:
    """`tokens` replaces the guess at the length of every reply that no run has shown."""

    def __init__(self, lengths: Lengths, units: Sequence[Unit] = (), tokens: int | None = None) -> None:
        self.case_id = ""  # Of the job that is being rehearsed.
        self._expected = {unit.case["case_id"]: unit.case.get("expected") for unit in units}
        self._tokens = tokens
        self._seen: dict[str, Counter[str]] = defaultdict(Counter)
        for role, sums in lengths.items():
            self._seen[role].update(sums)
            self._seen[role.rpartition("|")[0]].update(sums)  # For a variant that has never run.

    def seen(self, call: Planned) -> Counter[str]:
        return self._seen[call.role] or self._seen[call.role.rpartition("|")[0]]

    def _received(self, call: Planned, seen: Counter[str]) -> int:
        tokens = round(seen["output"] / seen["calls"]) if seen else self._guess(call)
        return min(tokens, call.request.model.max_tokens or tokens)

    def _guess(self, call: Planned) -> int:
        if call.request.task != "chat":
            return 0
        usual = _GUESSED_OUTPUT.get(call.stage, _GUESSED_OTHER)
        if call.request.schema is LIST_OF_VERDICTS:
            usual = _GUESSED_OTHER
        elif call.stage == "generate" and (expected := self._expected.get(self.case_id)):
            usual = len(to_text(expected)) // _CHARACTERS_PER_TOKEN + _AROUND_EXPECTED
        return self._tokens or usual

    def usage(self, call: Planned) -> Usage:
        size, seen = call.request.size, self.seen(call)
        if not seen:
            return Usage(round(size / _CHARACTERS_PER_TOKEN), self._received(call, seen))
        sent = round(size * seen["input"] / seen["size"])
        return Usage(sent, self._received(call, seen), round(sent * seen["cached"] / max(seen["input"], 1)))

    def length(self, call: Planned) -> int:
        seen = self.seen(call)
        per_token = seen["characters"] / seen["output"] if seen["output"] else _CHARACTERS_PER_TOKEN
        return round(self._received(call, seen) * per_token)

    def likely(self, call: Planned) -> float:
        """The expected number of calls: under one if it may not be needed, over one if replies get asked for again."""
        seen = self.seen(call)
        if call.series is not None:
            usual = seen["calls"] / seen["units"] if seen["units"] else call.likely
            return min(max(usual, call.series.fewest), call.series.most)
        first = max(seen["calls"] - seen["again"], 1)
        share = min(first / seen["units"], 1.0) if call.likely < 1 and seen["units"] else call.likely
        return share * (1 + seen["again"] / first)

    def mean_usage(self, call: Planned, count: float) -> Usage:
        """The mean tokens of `count` calls in a conversation. Each call sends again all that came before it."""
        first, seen = self.usage(call), self.seen(call)
        if call.series is None or count <= 1:
            return first
        growth: float = first.output + _GUESSED_BETWEEN_STEPS
        if seen["calls"] > seen["units"] > 0:
            further_steps = seen["calls"] / seen["units"] - 1
            growth = max(2 * (seen["input"] / seen["calls"] - first.input) / further_steps, first.output)
        return first._replace(input=round(first.input + growth * (count - 1) / 2))


def estimate(plan: Plan, units: list[Unit], cache: Cache) -> Estimate:
    expected = _estimate_units(plan, units, cache)
    expected.rechecks = _recheck_range(plan, cache) if plan.gate and plan.rechecks else None
    return expected


def _recheck_range(plan: Plan, cache: Cache) -> RecheckRange | None:
    """Price one fresh sample of a few cases, with every variant and gated scorer, and scale that up."""
    from evalkit.analysis.decision.rechecks import POOLED, SAMPLES

    critical = {case_id for rule in plan.gate for case_id in critical_ids(rule, plan.cases)}
    can_fall = [case for case in plan.cases if len(plan.variants) > 1 or case["case_id"] in critical]
    parents = score_parents(plan.scorers, [rule.scorer for rule in plan.gate])
    gated = {parents[score] for rule in plan.gate for score in covered_scores(rule, parents)}
    scorers = {name: scorer.for_rechecks() for name, scorer in plan.scorers.items() if name in gated}
    priced = can_fall[:: max(len(can_fall) // _CASES_TO_PRICE, 1)]
    sample = _estimate_units(replace(plan, scorers=scorers), [Unit(case, 0, "never-cached") for case in priced], cache)
    if not sample.calls:
        return None
    pools = any(isinstance(scorer, Instructions) for scorer in scorers.values())
    samples = len(POOLED) if pools else SAMPLES
    calls = samples * sample.calls / len(priced)
    cost = None if sample.cost_usd is None else samples * sample.cost_usd / len(priced)
    return RecheckRange(round(calls), cost, round(calls * len(can_fall)), cost and cost * len(can_fall))


def _estimate_units(plan: Plan, units: list[Unit], cache: Cache) -> Estimate:
    jobs, lengths = [unit_job(plan, unit) for unit in units], known_lengths(plan, cache)
    expected = estimate_jobs(jobs, cache, _Guesser(lengths, units))
    if (cost := expected.cost_usd) and (guessed := expected._guessed_jobs):
        # A few jobs are priced again with other lengths, and the difference is scaled up.
        few = guessed[:: max(len(guessed) // _JOBS_TO_VARY, 1)]
        usual, short, long = (
            estimate_jobs(few, cache, _Guesser(lengths, units, tokens))._priced_usd * len(guessed) / len(few)
            for tokens in (None, _SHORT_REPLY, _LONG_REPLY)
        )
        expected.cost_range_usd = (max(cost + short - usual, 0), cost + max(long - usual, 0))
    return expected


class _Expected(NamedTuple):
    """One unpaid call, without its messages, which may be large."""

    model: Model
    stage: str
    calls: float
    usage: Usage
    prefixes: dict[Prefix, int]  # Those that could be marked, each with its tokens.


def _expected(call: Planned, count: float, guesser: _Guesser) -> _Expected:
    request = call.request
    prefixes = prefixes_of(request) if takes_marks(request.model) else []
    tokens = {prefix: guesser.usage(call).input * prefix.size // request.size for prefix in prefixes}
    return _Expected(request.model, call.stage, count, guesser.mean_usage(call, count), tokens)


def estimate_jobs(jobs: Sequence[Job[Any]], cache: Cache, guesser: _Guesser | None = None) -> Estimate:
    guesser = guesser or _Guesser({})
    usual: list[_Expected] = []
    fewest: list[_Expected] = []  # The same calls, if every conversation takes its shortest course.
    most: list[_Expected] = []
    keys: set[str] = set()
    unforeseen: set[str] = set()
    examples: dict[int, Request] = {}
    guessed: dict[Job[Any], None] = {}  # In order, and each once.
    cached = 0
    for job in jobs:
        guesser.case_id = job.case_id
        dry_run = Forecast(cache, guesser.length, job.sample, unforeseen=unforeseen)
        job.rehearse(dry_run)
        cached += len(dry_run.cached)
        for call in dry_run.unpaid:
            if call.key in keys and call.series is None:  # Identical requests share one call.
                continue
            keys.add(call.key)
            examples.setdefault(id(call.request.model), call.request)
            if not guesser.seen(call) and call.likely >= 1:
                guessed[job] = None
            usual.append(_expected(call, guesser.likely(call), guesser))
            fewest.append(_expected(call, call.series.fewest, guesser) if call.series else usual[-1])
            most.append(_expected(call, call.series.most, guesser) if call.series else usual[-1])
    expected = _priced(usual, unforeseen)
    expected.cached_calls, expected.observed = cached, not guessed
    expected._examples, expected._keys, expected._guessed_jobs = list(examples.values()), keys, list(guessed)
    if fewest != most:
        low, high = _priced(fewest, unforeseen), _priced(most, unforeseen)
        expected.range = Range(low.calls, low.cost_usd, high.calls, high.cost_usd)
    return expected


def _priced(unpaid: list[_Expected], unforeseen: set[str]) -> Estimate:
    stages: dict[str, _Stage] = {}
    unpriced: set[str] = set()
    uses = Counter(prefix.identity for call in unpaid for prefix in call.prefixes)
    warm: set[int] = set()
    saved = 0.0
    for call in unpaid:
        usage, batch = _with_prompt_cache(call, uses, warm), call.model.backend == "batch"
        stage = stages.setdefault(call.stage, _Stage(call.stage))
        stage.calls += call.calls
        stage.input_tokens += call.calls * usage.input
        stage.output_tokens += call.calls * usage.output
        if (cost := prices.cost(call.model, usage, batch)) is None:
            unpriced.add(call.model.model)
        stage.cost_usd = None if cost is None or stage.cost_usd is None else stage.cost_usd + call.calls * cost
        saved += call.calls * prices.saving(call.model, usage, batch)
    whole = [
        _Stage(each.stage, round(each.calls), round(each.input_tokens), round(each.output_tokens), each.cost_usd)
        for each in stages.values()
    ]
    return Estimate(whole, _unpriced=sorted(unpriced), _prefixes=uses, saved_usd=saved, unforeseen=sorted(unforeseen))


def _with_prompt_cache(call: _Expected, uses: Counter[int], warm: set[int]) -> Usage:
    """The first call with a shared prefix writes it to the provider's cache, and the others read it."""
    prefix = shared_prefix(list(call.prefixes), uses)
    if prefix is None or (tokens := call.prefixes[prefix]) < FEWEST_CACHED_TOKENS:
        return call.usage
    written = 0 if prefix.identity in warm else round(tokens / max(call.calls, 1))
    warm.add(prefix.identity)
    return call.usage._replace(cached=tokens - written, cache_written=written)
