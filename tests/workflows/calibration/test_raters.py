"""Each person counts once, and nobody's labels replace another's."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from numbered_answers import read_the_number, scored

import evalkit as ek

from helpers import cli

ANA, BEN = [1, 2, 3, 4, 5, 6], [1, 2, 3, 9, 9, 9]


@pytest.fixture
def run(server):
    server.respond = read_the_number
    return scored(range(6), range(6)).run()


def table(scores, **columns):
    return pd.DataFrame({"case_id": [f"c{n}" for n in range(len(scores))], "variant": "v2", "score": scores} | columns)


def saved(path, scores, **columns):
    Path(path).parent.mkdir(exist_ok=True)
    table(scores, **columns).to_csv(path, index=False)
    return path


def stored(run):
    return ek.load(run.folder).calibrate().labels.groupby("rater")["score"].agg(list).to_dict()


def test_a_file_has_the_same_rater_alone_and_beside_its_namesake(run):
    run.calibrate([saved("ana/labels.csv", ANA), saved("ben/labels.csv", BEN)])
    run.calibrate(saved("ana/labels.csv", [0, *ANA[1:]]))
    assert stored(run) == {"ana/labels": [0, *ANA[1:]], "ben/labels": BEN}


def test_namesakes_in_separate_commands_are_both_kept(run, monkeypatch):
    folder = run.folder.resolve()
    for path in [Path(saved(f"{name}/labels.csv", scores)).resolve() for name, scores in (("ana", ANA), ("ben", BEN))]:
        monkeypatch.chdir(path.parent)
        cli("calibrate", str(folder), "--labels", "labels.csv")
    assert stored(ek.load(folder)) == {"ana/labels": ANA, "ben/labels": BEN}


def test_a_second_download_is_no_second_rater(run):
    first, second = saved("labels.csv", ANA[:4]), saved("labels (1).csv", ANA)
    assert run.calibrate([second, first]).summary.raters.item() == 1
    run.calibrate(first, replace=True)
    run.calibrate(second)
    assert stored(run) == {"labels": ANA}


def test_a_download_that_may_be_a_correction_or_another_persons_is_refused(run):
    first, second = saved("labels.csv", ANA), saved("labels (1).csv", BEN)
    run.calibrate(first)
    for files in (second, [second, first]):
        with pytest.raises(ek.EvalkitError, match="changes 3 labels that 'labels' gave in another file"):
            run.calibrate(files)
    assert stored(run) == {"labels": ANA}


def test_a_moved_file_keeps_its_rater(run):
    run.calibrate(saved("downloads/labels.csv", ANA))
    shutil.move("downloads/labels.csv", ".")
    assert "repeat those of 'downloads/labels'" in run.calibrate("labels.csv").notes[0]
    assert stored(run) == {"downloads/labels": ANA}


def test_two_people_who_agree_are_two_raters(run):
    assert run.calibrate([saved("ana.csv", ANA), saved("ben.csv", ANA)]).summary.raters.item() == 2


def test_a_table_has_the_same_rater_alone_and_in_a_list(run):
    run.calibrate([table(ANA), table(BEN)])
    run.calibrate(table(BEN))
    assert stored(run) == {"table 1": ANA, "table 2": BEN}


def test_a_named_rater_is_one_person_in_any_file_and_spelling(run):
    run.calibrate([saved("labels.csv", ANA[:4], rater="Ana"), saved("ana.csv", ANA[:5])])
    run.calibrate(saved("labels.csv", BEN, rater="Ben"))
    run.calibrate(saved("labels (1).csv", [0, *ANA[1:]], rater="ana"))
    assert stored(run) == {"Ana": [0, *ANA[1:]], "Ben": BEN}


def test_a_file_that_is_named_after_its_rater_is_theirs_wherever_it_lies(run):
    run.calibrate([saved("downloads/ana.csv", ANA), saved("mail/ben.csv", BEN)])
    assert stored(run) == {"ana": ANA, "ben": BEN}
