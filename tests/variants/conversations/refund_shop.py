"""A scripted shop agent and customer, and suites about them."""

import json

import evalkit as ek

from server import PRICE, completion

LOOK_FIRST = "Look the order up first."
POLICY = f"You handle refunds.\n{LOOK_FIRST}\nBe brief."
FIND_ORDER = {
    "name": "find_order",
    "description": "Finds an order.",
    "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]},
}
REFUND = FIND_ORDER | {"name": "refund", "description": "Pays the money back."}
RESULTS = {"find_order": {"status": "delivered"}, "refund": "Paid."}


def calls_to(*calls, text=None):
    """A reply with tool calls, each a name and its arguments."""
    tool_calls = [
        {
            "id": f"id-{name}-{number}",
            "type": "function",
            "function": {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)},
        }
        for number, (name, arguments) in enumerate(calls)
    ]
    return completion(text, "tool_calls", tool_calls=tool_calls)


def results_in(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def in_steps(*replies):
    """An agent that gives these replies one after the other."""
    return lambda call: replies[sum(message["role"] == "assistant" for message in call.body["messages"])]


def clerk(call):
    """Looks the order up if its prompt or a tool's description says so, then refunds it, then says so."""
    careful = LOOK_FIRST in call.system + json.dumps(call.body.get("tools"))
    names = ["find_order", "refund"] if careful else ["refund"]
    return in_steps(*(calls_to((name, {"order": 7})) for name in names), "Refunded.")(call)


def agent(system=POLICY, **keys):
    return {"model": "bot", "system": system, "tools": [FIND_ORDER, REFUND], "max_steps": 5} | keys


def shop_keys(count=1, case=None, **changes):
    cases = [{"case_id": f"c{n}", "input": f"Refund order {n}.", "tool_results": RESULTS} for n in range(count)]
    return {
        "cases": [row | (case or {}) for row in cases],
        "models": {name: {"model": name, "price": PRICE, "max_tokens": 100} for name in ("bot", "customer", "grader")},
        "variants": {"v1": agent()},
        "scorers": {"said": {"type": "contains", "value": "Refunded"}},
    } | changes


def shop(count=1, case=None, **changes):
    return ek.Suite(**shop_keys(count, case, **changes))


def transcript(run, row=0):
    return json.loads(run.outputs["transcript"][row])
