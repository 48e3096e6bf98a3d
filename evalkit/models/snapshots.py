"""A model is known by the snapshot that answered: which cached replies came from one that no longer does.

Behind one name there may be an alias that has moved to a new snapshot, or a router that picks among several.
The old snapshot of an alias falls silent, while those of a router keep coming back.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from evalkit.core.text import digest, shorten, some
from evalkit.models.budget import Hold
from evalkit.models.cache import Cache
from evalkit.models.model import Model

_UNLIKELY = 0.001  # A router would pass over a snapshot for so long less often than this.


@dataclass
class _Served:
    """The snapshots behind one model's name."""

    earlier: set[str]  # Those that answered in the latest command that called the model.
    seen: Counter[str] = field(default_factory=Counter)  # In this command, from the cache too.
    by_variant: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    answers: int = 0  # The new replies in this command.
    last_answer: dict[str, int] = field(default_factory=dict)  # The number of each snapshot's latest one.
    confirmed: set[str] = field(default_factory=set)  # Taken for stale, and then gave the same reply's replacement.

    @property
    def known(self) -> set[str]:
        """A snapshot that was not there before puts all the earlier ones in doubt."""
        answered = set(self.last_answer)
        return self.earlier if answered <= self.earlier else answered

    def current(self, snapshots: Iterable[str]) -> set[str]:
        return {snapshot for snapshot in snapshots if not self.is_stale(snapshot)}

    def is_stale(self, snapshot: str) -> bool:
        if len(self.seen) < 2 or snapshot in self.confirmed:  # Replies of one snapshot compare fairly, however old.
            return False
        if snapshot not in self.known:
            return True
        share = self.seen[snapshot] / self.seen.total()
        silence = self.answers - self.last_answer.get(snapshot, 0)
        return (1 - share) ** silence < _UNLIKELY


class Snapshots:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._models: dict[tuple[str | None, str], _Served] = {}  # By address and name.
        self._used: dict[Hold, list[tuple[str, Model, str]]] = defaultdict(list)  # By job: key, model and snapshot.
        self._replacements: dict[str, str | None] = {}  # By key: the snapshot that answered in a stale reply's place.

    def _served(self, model: Model) -> _Served:
        address = (model.base_url, model.model)
        if address not in self._models:
            note = self._cache.note(_note_name(address)) or []
            self._models[address] = _Served({note} if isinstance(note, str) else set(note))
        return self._models[address]

    def observe(
        self, model: Model, variant: str, snapshot: str | None, is_new: bool, replaces: str | None = None
    ) -> None:
        """`replaces` is the snapshot of the stale reply in whose place this one was asked for."""
        if not snapshot:
            return
        served = self._served(model)
        served.seen[snapshot] += 1
        served.by_variant[variant].add(snapshot)
        if is_new:
            served.answers += 1
            served.last_answer[snapshot] = served.answers
        if snapshot == replaces:
            served.confirmed.add(snapshot)

    def note_replacement(self, key: str, snapshot: str | None) -> None:
        self._replacements[key] = snapshot

    def is_stale(self, key: str, model: Model, snapshot: str | None) -> bool:
        """A replacement never is, so no request is paid for more than once again."""
        return bool(snapshot and self._served(model).is_stale(snapshot) and self._replacements.get(key) != snapshot)

    def note_use(self, hold: Hold, key: str, model: Model, snapshot: str | None) -> None:
        if snapshot:
            self._used[hold].append((key, model, snapshot))

    def used_stale_reply(self, hold: Hold) -> bool:
        """Whether the job's result rests on a snapshot that has since turned out to be stale."""
        return any(self.is_stale(*used) for used in self._used.get(hold, ()))

    def forget_uses(self, hold: Hold) -> None:
        self._used.pop(hold, None)

    def store(self) -> None:
        """Tell later commands which snapshots answer now, as they may find every reply in the cache."""
        for address, served in self._models.items():
            if served.answers:
                self._cache.set_note(_note_name(address), sorted(served.current(served.known)))

    def warnings(self) -> Iterator[str]:
        """Where no snapshot served all the variants, asking again cannot make their replies compare."""
        for (_, name), served in self._models.items():
            sides = {variant: served.current(snapshots) for variant, snapshots in served.by_variant.items()}
            sides = {variant: snapshots for variant, snapshots in sides.items() if snapshots}
            if len(sides) > 1 and not set.intersection(*sides.values()):
                listed = some([f"{_listed(snapshots)} for {variant}" for variant, snapshots in sorted(sides.items())])
                yield (
                    f"'{name}' was answered by {listed}. "
                    "A change in scores may come from that and not from your edit. Name a dated model."
                )

    def notes(self) -> Iterator[str]:
        for (_, name), served in self._models.items():
            current = served.current(served.seen)
            if len(current) > 1:
                yield f"'{name}' was answered by different models: {_listed(current)}."
            elif current and (gone := served.earlier - served.known):
                yield (
                    f"'{name}' is now answered by {_listed(current)}, and in earlier runs by {_listed(gone)}. "
                    "This run uses no reply from before that change."
                )


def _listed(snapshots: set[str]) -> str:
    return some([shorten(snapshot, 120) for snapshot in sorted(snapshots)])


def _note_name(address: tuple[str | None, str]) -> str:
    return f"served-as:{digest(list(address))}"
