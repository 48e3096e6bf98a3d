import json

import pytest
from refund_shop import LOOK_FIRST, POLICY, agent, calls_to, clerk, in_steps, shop

import evalkit as ek

from browser import chromium, opened
from helpers import reference

HOSTILE = "<img src=x onerror=alert(1)></script>"
EDIT = {"v1": agent(), "v2": agent(POLICY.replace(LOOK_FIRST, ""))}


@pytest.mark.page
def test_the_report_shows_two_chats_marks_where_they_part_and_finds_arguments(server):
    def respond(call):
        if "order 1" in call.body["messages"][1]["content"]:
            return in_steps(calls_to((HOSTILE, {"voucher": "plum-42"})), "Refunded.")(call)
        return clerk(call)

    server.respond = respond
    run = shop(2, variants=EDIT).run()
    with opened(run.folder / "report.html", "#show=all") as page:
        before, after = page.locator("[data-case=c0] .side").all()
        assert before.locator(".step.call .speaker").all_text_contents() == ["calls find_order", "calls refund"]
        assert after.locator(".step.differs .speaker").all_text_contents() == ["calls refund"]
        assert after.locator(".chat-mark").all_text_contents() == ["First difference"]
        assert page.locator("[data-case=c1] .chat-mark").count() == 0
        assert HOSTILE in page.locator("[data-case=c1] .step.error").first.text_content()
        for words, case_ids in (("voucher plum", ["c1"]), ("onerror", ["c1"]), ("Be brief", [])):
            page.fill("#case-search", words)
            page.locator("#case-status", has_text=words).wait_for()
            assert [case.get_attribute("data-case") for case in page.locator(".case").all()] == case_ids
    assert "<img" not in run.case("c1")._repr_html_()
    page_text = (run.folder / "report.html").read_text("utf-8")
    redacted = run.report("redacted.html", redact=True).read_text("utf-8")
    for private in ("plum-42", "onerror=alert", "Refund order", "Paid."):
        assert private in page_text and private not in redacted


def test_a_notebook_marks_the_first_other_tool_call_even_after_other_words(server):
    def respond(call):
        if LOOK_FIRST in call.system:
            return in_steps(calls_to(("find_order", {"order": 7}), text="One moment."), "Refunded.")(call)
        return "Refunded, I think."

    server.respond = respond
    case = shop(variants=EDIT).run().case("c0")
    before, after = repr(case).split("v2:")
    assert "--- First difference ---\n  [assistant] One moment." in before
    assert '--- First different tool call ---\n  [calls find_order] {"order": 7}' in before
    assert "Ends here; the other calls another tool" in after
    assert case._repr_html_().count('class="chat-mark"') == 4


@pytest.mark.page
def test_real_logged_conversations_are_chats_that_fit_a_phone():
    logs = [
        json.loads(line) for line in reference("traffic/airline_conversations.jsonl").read_text("utf-8").splitlines()
    ]
    cases = [log | {"case_id": f"{log['task_id']}-{log['trial']}"} for log in logs]
    scorers = {"reward": lambda case, output: float(case["reward"])}
    run = ek.Suite(cases=cases, variants={"logged": {"column": "messages"}}, scorers=scorers).run()
    calls = sum(len(message.get("tool_calls") or ()) for message in logs[0]["messages"])
    with chromium() as browser:
        for width in (1440, 390):
            with opened(run.folder / "report.html", "#case=0-0", browser, width) as page:
                assert page.locator(".case .chat").count() == 1 and page.locator(".step.call").count() == calls > 0
                assert '"role"' not in page.locator("#case-list").text_content()
                page.evaluate("document.querySelectorAll('details.step').forEach(step => step.open = true)")
                assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_an_extra_tool_call_is_the_only_change_in_the_diff(server):
    def respond(call):
        extra = [calls_to(("find_order", {"order": 7}))] if LOOK_FIRST in call.system else []
        return in_steps(*extra, calls_to(("refund", {"order": 7})), "It is refunded.")(call)

    server.respond = respond
    with opened(shop(1, variants=EDIT).run().report(), "#show=all&view=diff") as page:
        changed = page.locator(".step:not(.system):has(ins, del) .speaker").all_text_contents()
        assert changed[0] == "calls find_order"
        assert all("find_order" in speaker for speaker in changed)
