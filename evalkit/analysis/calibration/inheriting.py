"""Labels follow their answers from one run of a suite into the next."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evalkit.analysis.calibration.labels import answers, main_judge, match_labels, with_newer
from evalkit.core.errors import EvalkitError
from evalkit.core.text import plural
from evalkit.data.storage import RunData, read_info
from evalkit.data.storage.label_file import LABELS_FILE, Label, read_labels

# A variant that gives fewer of another's labelled answers is an edit of it, and those answers are no fair sample.
_LEAST_SHARED = 0.9
_Givers = dict[str | None, set[str]]  # By the hash of an answer, the variants that gave it.


def take_over_labels(data: RunData, folder: Path, earlier: Iterable[Path]) -> None:
    """Give a run that is about to be stored the labels in its folder, and the suite's latest labels of its answers."""
    labelled = [run for run in {folder.resolve(), *map(Path.resolve, earlier)} if (run / LABELS_FILE).exists()]
    is_rescored = bool(data.labels)  # Only such a run brings labels of its own.
    try:
        data.labels, _ = with_newer(data, data.labels, read_labels(folder))
    except EvalkitError as error:
        data.labels_fault = str(error)
    if is_rescored or data.labels_fault or not labelled:
        return
    givers: _Givers = defaultdict(set)
    for row in answers(data, data["cases"]["case_id"]).values():
        givers[row.hash].add(row.variant)
        givers[row.pair_hash].add(row.variant)
    for run in sorted(labelled, key=lambda run: (run / LABELS_FILE).stat().st_mtime, reverse=True):
        with suppress(EvalkitError):  # A fault of another run is for that run to report.
            labels = read_labels(run)
            if any(givers[label.output_hash] for label in labels) or match_labels(data, labels).labels:
                _inherit(data, RunData(read_info(run), folder=run, labels=labels), givers)
                return


def _inherit(data: RunData, old: RunData, givers: _Givers) -> None:
    scorers = {name: _score_now(name, old, data) for name in old.scales}
    old_main, main = main_judge(old), main_judge(data)
    labels = []
    for label in old.labels:
        if scorer := scorers.get(label.scorer or old_main, scorers[old_main]):
            is_default = label.scorer is None and scorer == main
            labels.append(label if is_default else label._replace(scorer=scorer))
    labels += _for_renamed_variants(data, labels, givers)
    data.labels, _ = with_newer(data, data.labels, labels)
    used = {label.output_hash for label in match_labels(data, data.labels).labels}
    if unused := {label.output_hash for label in old.labels if givers[label.output_hash]} - used:
        data.info.flags.append(
            f"People labelled {plural(len(unused), 'answer')} of this run before, for another scorer or variant, so "
            "those labels are not used. Give them again with `evalkit calibrate` if they still apply."
        )


def _score_now(name: str, old: RunData, new: RunData) -> str | None:
    """The new run's score of that name and range, or else the one that differs only in its name."""

    def traits(data: RunData, score: str) -> object:
        return score.removeprefix(data.scales[score].scorer), data.settings_of(score)

    fitting = [score for score, scale in new.scales.items() if scale.range_text == old.scales[name].range_text]
    if name in fitting:
        return name
    renamed = [score for score in fitting if score not in old.scales and traits(new, score) == traits(old, name)]
    return renamed[0] if len(renamed) == 1 else None


def _for_renamed_variants(data: RunData, labels: list[Label], givers: _Givers) -> list[Label]:
    """Copies for each variant that gives the answers which were labelled under another name."""
    cases, copies = set(data["cases"]["case_id"]), []
    for variant in data.variants:
        asked, same = defaultdict(set), defaultdict(set)
        for label in labels:
            if label.case_id in cases:
                asked[label.variant].add(label.case_id)
                if variant in givers[label.output_hash]:
                    same[label.variant].add(label.case_id)
        source = max([variant, *asked], key=lambda name: len(same[name]))  # Its own name wins a tie.
        if source != variant and len(same[source]) >= _LEAST_SHARED * len(asked[source]):
            copies += [label._replace(variant=variant) for label in labels if label.variant == source]
    return copies
