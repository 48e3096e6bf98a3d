"""The gate's decision as JUnit XML: a test for each rule, and one for each case that a rule suspected."""

import math
import re
from xml.etree import ElementTree

import pandas as pd

from evalkit.analysis.decision.decision import Decision
from evalkit.analysis.decision.rechecks import Rechecked
from evalkit.core.text import shorten
from evalkit.data.storage import RunData

_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TAGS = {"failed": "failure", "undecided": "error", "confirmed": "failure", "accepted": "skipped", "open": "skipped"}
_MOST_CASES = 1000


def _safe(text: str) -> str:
    return _NOT_ALLOWED_IN_XML.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _describe(case: Rechecked) -> str:
    suspect = case.suspect
    before, after = ("no score" if math.isnan(score) else f"{score:g}" for score in (suspect.before, suspect.after))
    movement = f"fell from {before} to" if suspect.rule == "break" else "is critical and scored"
    fresh = f"fresh samples {case.after.scores}" + (f" against {case.before.scores}" if case.before.scores else "")
    ending = suspect.accepted or (fresh if case.after.scores else "not rechecked")
    return f"{suspect.case_id} {movement} {after} ({case.state}: {ending})"


def render_junit(data: RunData, decision: Decision) -> str:
    name = _safe(data.info.suite.name)
    root = ElementTree.Element("testsuites", name="evalkit")
    suite = ElementTree.SubElement(root, "testsuite", name=name, time="0")

    def add(variant: str, title: str, status: str, message: str, detail: str = "") -> None:
        group = f"{name}.{_safe(variant)}" if variant else name
        test = ElementTree.SubElement(suite, "testcase", classname=group, name=_safe(title), time="0")
        attributes = {"message": _safe(message)} if status in _TAGS else {}
        ElementTree.SubElement(test, _TAGS.get(status, "system-out"), attributes).text = _safe(message + detail)

    for check in decision.rule_checks:
        add(check.variant, f"{check.rule}: {check.scorer}".removesuffix(": "), check.status, check.message)
    outputs = data["outputs"].dropna(subset="output").drop_duplicates(["case_id", "variant"])
    answers: pd.Series[str] = outputs.set_index(["case_id", "variant"])["output"]
    for case in sorted(decision.rechecked, key=lambda case: case.state != "confirmed")[:_MOST_CASES]:
        suspect = case.suspect
        answer = shorten(answers.get((suspect.case_id, suspect.variant), ""), 2000)
        title = f"{suspect.rule}: {suspect.scorer}: {suspect.case_id}"
        add(suspect.variant, title, case.state, _describe(case), f"\n\nAnswer: {answer}")
    ElementTree.SubElement(suite, "system-out").text = _safe(decision.sentence)
    counts = {"tests": ".//testcase", "failures": ".//failure", "errors": ".//error", "skipped": ".//skipped"}
    for element in (root, suite):
        element.attrib |= {key: str(len(suite.findall(path))) for key, path in counts.items()}
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
