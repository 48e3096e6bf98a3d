"""A scripted verifier, detector and corrector for the loopback server."""

import json
import re

SOURCE = "Returns are accepted within 30 days. A label costs $6. Gifts get store credit."


def numbered(call):
    return [line.partition(". ")[2] for line in call.block("claims").splitlines()]


def verdicts(*entries):
    rows = [
        {"claim": n, "verdict": verdict, "quote": quote, "confidence": 0.9}
        for n, (verdict, quote) in enumerate(entries, 1)
    ]
    return json.dumps({"verdicts": rows})


def verify(call):
    """Supported if the sources hold the claim; contradicted if they hold it with another number."""
    sources = call.block("sources") or ""

    def judge(claim):
        alike = re.search(re.sub(r"\d+", r"\\d+", re.escape(claim)), sources)
        return ("supported" if alike[0] == claim else "contradicted", alike[0]) if alike else ("unverifiable", "")

    return verdicts(*map(judge, numbered(call)))


def script(answers=None, rewrites=None):
    """`answers` maps the end of a question to the bot's answer, and `rewrites` a draft to the corrector's."""

    def respond(call):
        if call.block("claims"):
            return verify(call)
        if call.block("failed-claims"):
            return rewrites[call.block("answer")]
        return next(answer for asked, answer in answers.items() if call.user.endswith(asked))

    return respond
