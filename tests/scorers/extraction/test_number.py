import pytest

import evalkit as ek

from helpers import logged

RIGHT = [
    ("First 25, then minus 20: the answer is 5.", "5"),
    ("It is **-5**", -5),
    ("A loss of −$1,250.50 [2]", "-1250.5"),
    ("1.234,56 €", 1234.56),
    ("about 3,14", "3.14"),
    ("1 234 567", "1,234,567"),
    ("12,34,567 rupees", 1234567),
    (r"\boxed{\frac{3}{4}}", 0.75),
    ("25%", 0.25),
    ("25%", 25),
    ("2.5 million", 2_500_000),
    ("6.02e23 atoms", 6.02e23),
    ("pages 10-15", 15),
    ("12 m^2, or 12 m² of CO2", 12),
    ("答案是４２。", "6 times 7 #### 42"),
    ("It is .5", "0.50"),
    ("0", 0),
    ("7", ["6", "7"]),
    (r"\boxed{18} dollars for 2 days", 18),
    (r"1\,000", 1000),
    ("1½ cups", 1.5),
    (r"-2\frac{1}{4}", -2.25),
    ("5 × 10⁴", 50_000),
    (r"1.5 \times 10^{-3} m s^-1", 0.0015),
    ("10^3", 1000),
    ("$1.2M", 1_200_000),
    ("15k", 15_000),
    ("5m", 5),
    ("EUR1200", 1200),
    ("5 were open at 14:30 on 2025-03-04", 5),
    ("5 were open on March 4, 2025", 5),
    ("3.14 (rounded to 2 decimal places)", 3.14),
    ("7 [1, 2]【4:0†source】, see https://example.org/12", 7),
    ("\N{NON-BREAKING HYPHEN}5", -5),
    ("It is negative 5.", -5),
    ("The answer is minus 5.", -5),
    ("-R$ 5", -5),
    ("-USD 5", -5),
    ("-$1.2M", -1_200_000),
    (r"\boxed{- 5}", -5),
    ("Result:\n- 5", 5),
    ("$10-$15", 15),
    (r"\frac{-1}{2}", -0.5),
    (r"\frac12", 0.5),
    ("1 / 2", 0.5),
    (r"\boxed{1,\!000}", 1000),
    ("$2.5 MM", 2_500_000),
    ("2bn", 2_000_000_000),
    ("25 per cent", 0.25),
]
WRONG = [
    ("25", 5),
    ("-5", 5),
    ("5.5", 5),
    ("0.5", 5),
    ("1,005", 5),
    ("Not 5, but 6", 5),
    ("5 million", 5),
    ("5²", 5),
    ("2^5", 5),
    (r"\boxed{3\sqrt{2}}", 2),
    (r"2\pi", 2),
    ("1 1/2", 0.5),
    ("3:30", 30),
    ("version 1.2.5", 5),
    ("I cannot tell.", 5),
    ("9007199254740993", "9007199254740992"),
    ("9" * 100_000, 5),
]


def scores(pairs, **keys):
    answers, expected = zip(*pairs, strict=True)
    return list(logged(answers, {"total": ek.Number(**keys)}, expected=expected).scores["score"])


def test_the_final_number_is_read_as_it_is_written():
    assert dict(enumerate(scores(RIGHT + WRONG))) == dict(enumerate([1] * len(RIGHT) + [0] * len(WRONG)))


def test_a_tolerance_is_an_amount_or_a_share_and_includes_its_end():
    assert scores([("1.01", 1), ("0.99", 1), ("1.011", 1)], tolerance=0.01) == [1, 1, 0]
    assert scores([("-202", -200), ("-203", -200)], tolerance="1%") == [1, 0]
    with pytest.raises(ek.EvalkitError, match="tolerance: give a number that is 0 or more"):
        ek.Number(tolerance=-1)


def test_the_decimal_mark_settles_a_number_that_reads_both_ways():
    assert scores([("1.234", 1234), ("1,234", "1,2340"), ("1,234", 1234)], decimal_mark=",") == [1, 1, 0]
    with pytest.raises(ek.EvalkitError, match="reads two ways"):
        scores([("1,234", 1.234)], decimal_mark=",")


def test_a_case_with_no_expected_number_is_refused():
    with pytest.raises(ek.EvalkitError, match="'many' holds no number"):
        scores([("5", "many")])
