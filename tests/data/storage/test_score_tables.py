"""Tables of scores and of labels, as other tools and spreadsheets save them."""

from pathlib import Path

import pandas as pd
import pytest

import evalkit as ek

from helpers import reference, suite

ROWS = [(f"c{n}", variant, (n + shift) / 8) for n in range(6) for variant, shift in (("old", 0), ("new", 1 + n % 2))]
TABLE = pd.DataFrame(ROWS, columns=["case_id", "variant", "score"])
WIDE = TABLE.pivot(index="case_id", columns="variant", values="score")[["old", "new"]]
GERMAN = {"sep": ";", "decimal": ",", "index": False}
WAYS = {
    "german.csv": TABLE.to_csv(**GERMAN).encode("utf-8-sig"),
    "quoted.csv": TABLE.to_csv(decimal=",", index=False).encode(),
    "unicode.txt": TABLE.to_csv(sep="\t", decimal=",", index=False).encode("utf-16"),
    "titled.csv": f"Résultats;;\n;;\n{TABLE.to_csv(**GERMAN)};;\nMean;;0,4\n".encode("cp1252"),
    "indexed.csv": TABLE.to_csv().encode(),
    "words.csv": TABLE.to_csv(header=["Test ID", "Model", "Rating"], index=False).encode(),
    "percent.csv": TABLE.assign(score=TABLE["score"].map("{:.1%}".format)).to_csv(index=False).encode(),
    "wide.csv": WIDE.assign(question="Why " + WIDE.index.astype(str) + "?").to_csv(sep=";", decimal=",").encode(),
    "scores.jsonl": TABLE.to_json(orient="records", lines=True).encode(),
    "scores.parquet": TABLE.astype({"score": "float32", "variant": "category"}).to_parquet(),
}


@pytest.mark.parametrize("name", WAYS)
def test_a_table_saved_in_other_ways_gives_the_same_comparison(name):
    Path(name).write_bytes(WAYS[name])
    found = ek.compare(name).summary
    assert found[["baseline", "variant", "n", "diff"]].to_numpy().tolist() == [["old", "new", 6, 1.5 / 8]]
    pd.testing.assert_frame_equal(found, ek.compare(TABLE).summary)


def test_a_published_wide_table_keeps_its_means():
    path = reference("scores_model_matrix.csv")
    wanted = pd.read_csv(path, index_col="case_id").iloc[:, :4].dropna()
    wanted.to_csv("wide.csv", sep=";", decimal=",")
    assert ek.compare("wide.csv").summary["mean"].tolist() == pytest.approx(wanted.mean().tolist()[1:])


def test_words_are_scores_and_blanks_are_missing():
    Path("s.csv").write_text("id,old,new\na,PASS,fail\nb,yes,TRUE\nc,✓,N/A\nd,,no\n", encoding="utf-8")
    assert ek.compare("s.csv").summary[["n", "baseline_mean", "mean"]].to_numpy().tolist() == [[2, 1, 0.5]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("case_id,variant,score|a,old,0,5", "line 2: 4 fields, header has 3"),
        ("case_id;variant;score|a;old;1,250|a;new;2", "line 2: .*a decimal comma or a thousands comma"),
        ("case_id,variant,score|a,old,1|a,new,about 2", "line 3: the score 'about 2' is not a number"),
        ("case_id,variant,score|a,old,50%|a,new,0.6", "line 3: .*has no % sign"),
        ("case_id,variant,score|a,old,7|a,new,pass", "line 3: .*is a word among numbers"),
        ("case_id,variant,score|a,old,inf", "line 2: .*is infinite"),
        ("case_id,variant,score|a,old,1|a,,1", "line 3: 'variant' is empty"),
        ("case_id,variant,score|a,old,1|b,Old,1", "line 3: the variant 'Old' is also spelt 'old'"),
        ("case_id,variant,repeat,score|a,old,0,1|a,old,0,0", "line 3: .*second score for 'old' in repeat 0"),
        ("case_id,variant,points|a,old,1", "the column 'score' is missing.*Found: case_id, variant, points"),
        ("case_id,old,new|a,1,2|b,2,x3", "line 3: the score 'x3' is not a number"),
    ],
)
def test_a_doubtful_table_is_refused(lines, message):
    Path("s.csv").write_text(lines.replace("|", "\n"))
    with pytest.raises(ek.EvalkitError, match=f"s.csv.*{message}"):
        ek.compare("s.csv")


def test_a_row_given_twice_is_named(capsys):
    Path("s.csv").write_text("case_id,variant,score\na,old,1\na,new,1\na,new,0\n")
    assert ek.compare("s.csv").summary["mean"][0] == 0.5
    assert "s.csv, line 4: the case 'a' has a second score for 'new'" in capsys.readouterr().err


@pytest.mark.parametrize("gap", ["", ";;\n", "\n"])
def test_a_large_file_is_read_like_a_small_one(gap):
    rows = "".join(f"case {n};old;0,25\ncase {n};new;0,75\n" for n in range(8000))
    head = f"Scores\n\ncase_id;variant;score\n{gap}{rows}"
    Path("s.csv").write_text(head + gap)
    assert ek.compare("s.csv").summary[["n", "diff"]].to_numpy().tolist() == [[8000, 0.5]]
    for last, message in [("a;old;high", "the score 'high'"), ("a;old", "2 fields"), ('a;old;"1', "a quote")]:
        Path("s.csv").write_text(f"{head}{last}\n")
        with pytest.raises(ek.EvalkitError, match=f"line {head.count(chr(10)) + 1}: {message}"):
            ek.compare("s.csv")


def test_labels_from_a_german_spreadsheet_with_numbers_for_ids():
    run = suite(cases=[{"id": n, "input": "q"} for n in (1001, 1002)]).run()
    text = "Bewertungen;;\n;;\nCase ID;Variant;Label\n1001;v1;7,5\n1001;v2;8,5\n1002.0;v1;8\n1002;v2;\n"
    Path("labels.csv").write_bytes(text.encode("utf-16"))
    assert run.calibrate("labels.csv").summary[["n", "bias"]].to_numpy().tolist() == [[3, 1]]


def test_emoji_are_read_in_colour_and_in_any_skin_tone():
    table = pd.DataFrame({"case_id": ["a", "b"], "old": ["✔\ufe0f", "👎🏽"], "new": ["👍🏽", "✔\ufe0f"]})
    assert ek.compare(table).summary[["baseline_mean", "mean"]].values.tolist() == [[0.5, 1]]
