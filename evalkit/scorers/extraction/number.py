"""The answer's final number against the expected one."""

import re
from typing import ClassVar

from evalkit.core.answer import Answer
from evalkit.core.case import Case, require, texts
from evalkit.core.errors import EvalkitError
from evalkit.core.templates import render
from evalkit.core.text import shorten, to_text
from evalkit.scorers.extraction.numerals import DecimalMark, Numeral, Tolerance, final_number, is_close, whole_number
from evalkit.scorers.json_answer import answer_text
from evalkit.scorers.rules import Rule


class Number(Rule):
    """1 when the last number in the answer is the expected one. 5 is not found in 25 or in -5.

    Args:
        value: The expected number, or a template for it. By default the last number in the case's `expected`.
        tolerance: How far off the answer may be: an amount, or a share of the expected number such as "1%".
        decimal_mark: Settles numbers that could be read both ways, such as 1,234.
    """

    kind: ClassVar[str] = "number"
    template_keys = ("value",)
    value: str | None = None
    tolerance: Tolerance = 0.0
    decimal_mark: DecimalMark = "."

    def _expected(self, case: Case) -> list[Numeral]:
        """Any of these is right."""
        cell = require(case, "expected") if self.value is None else render(self.value, case, "value")
        numbers = []
        for value in cell if isinstance(cell, list) else [cell]:
            # A workbook's or JSON's own number arrives as text with a point, whatever the user's decimal mark.
            if self.decimal_mark == "," and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", to_text(value)):
                raise EvalkitError(f"{case.place}: the expected {value} reads two ways. Write it without the point.")
            number = whole_number(value, self.decimal_mark) or final_number(to_text(value), self.decimal_mark)
            if number is None:
                given = shorten(", ".join(texts(cell)), 80)
                raise EvalkitError(f"{case.place}: the expected value '{given}' holds no number.")
            numbers.append(number)
        return numbers

    def test(self, case: Case, answer: Answer) -> tuple[bool, str]:
        expected = self._expected(case)
        actual = final_number(answer_text(answer), self.decimal_mark)
        wanted = " or ".join(number.text for number in expected)
        if actual is None:
            return False, f"The answer has no final number that can be read; expected {wanted}."
        holds = any(is_close(actual, number, self.tolerance) for number in expected)
        return holds, f"The final number is {actual.text}; expected {wanted}."
