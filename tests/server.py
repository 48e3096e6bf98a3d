"""A scripted OpenAI-compatible server on loopback. A test sets `respond`, and reads `requests` and `billed`."""

import json
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PRICE = {"input": 2, "cached_input": 0.5, "output": 8}


@dataclass
class Call:
    body: dict
    headers: dict = field(default_factory=dict)
    query: str = ""

    @property
    def model(self):
        return self.body["model"]

    @property
    def system(self):
        return next((m["content"] for m in self.body["messages"] if m["role"] == "system"), "")

    @property
    def user(self):
        return self.body["messages"][-1]["content"]

    def block(self, name):
        """The text of a fenced block in a judge's prompt, or None."""
        text = self.user[0].get("text", "") if isinstance(self.user, list) else self.user
        found = re.search(rf"<({name}-[0-9a-f]{{8}})>\n(.*)\n</\1>", text, re.DOTALL)
        return found and found[2]

    @property
    def instructions(self):
        """By number, what an `instructions` judge is asked to check. Empty for any other call."""
        if '{"instructions": [' not in self.system:
            return {}
        text = self.user[0].get("text", "") if isinstance(self.user, list) else self.user
        before_blocks = re.split(r"<[\w-]+-[0-9a-f]{8}>", text)[0]
        return {int(n): rule for n, rule in re.findall(r"(?m)^(\d+)\. (.*)", f"{self.system}\n{before_blocks}")}


@dataclass
class Raw:
    """Any HTTP response. A status of 0 drops the connection."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


def error(status, /, message="It went wrong", headers=None, **fields):
    body = {"error": {"message": message, "type": None, "param": None, "code": None} | fields}
    return Raw(status, body, headers or {})


def completion(text, finish_reason="stop", usage=True, **message):
    """With `usage` left as it is, tokens are counted as four characters each."""
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    return {"object": "chat.completion", "choices": [choice], "usage": usage}


def tokens(sent, received, cached=0):
    usage = {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
    return usage | {"prompt_tokens_details": {"cached_tokens": cached}}


def verdict(score, reason="Because."):
    return json.dumps({"reason": reason, "score": score})


def followed(verdicts):
    """An `instructions` judge's reply, from whether each instruction that applies is followed, by its number."""
    return json.dumps(
        {
            "instructions": [
                {"n": n, "reason": "Because.", "followed": is_followed} for n, is_followed in verdicts.items()
            ]
        }
    )


def default(call):
    """The bot echoes its prompt. An answer with BAD in it scores 2 and breaks the first instruction; others score 9."""
    if call.instructions:
        return followed({n: n > 1 or "BAD" not in call.block("answer") for n in call.instructions})
    if (answer := call.block("answer")) is not None:
        return verdict(2 if "BAD" in answer else 9)
    return f"{call.system} | {call.user}"


class _Http(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """A client that timed out or was killed is no fault of the server's."""


class Server:
    """`respond(call)` returns text, a `completion(...)` or a `Raw`. `routes` serves further paths."""

    def __init__(self, port=0):
        self.respond = default
        self.delay = 0
        self.requests = []
        self.price = PRICE
        self.billed = 0.0
        self.most_at_once = 0
        self.routes = lambda method, path, headers, data: Raw(404)
        self.faults = []
        self._at_once = 0
        self._lock = threading.RLock()
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle_any(self):
                length = int(self.headers.get("Content-Length", 0))
                data = self.rfile.read(length)
                if len(data) < length:  # The client was killed between its headers and its body.
                    self.close_connection = True
                    return
                try:
                    path, _, query = self.path.partition("?")
                    if path == "/v1/chat/completions":
                        headers = {name.lower(): value for name, value in self.headers.items()}
                        raw = server._chat(Call(json.loads(data), headers, query))
                    else:
                        raw = server.routes(self.command, self.path, self.headers, data)
                except Exception as fault:
                    server.faults.append(fault)
                    raw = error(400, repr(fault))
                if raw.status == 0:
                    self.close_connection = True
                    return
                body = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
                self.send_response(raw.status)
                for name, value in {
                    "Content-Type": "application/json",
                    "Content-Length": len(body),
                    **raw.headers,
                }.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            do_CONNECT = do_DELETE = do_GET = do_POST = do_PATCH = handle_any

            def log_message(self, *_):
                pass

        self._http = _Http(("127.0.0.1", port), Handler)
        self.origin = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/v1"
        self._is_open = True
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        while self._is_open:
            self._http.handle_request()

    def close(self):
        if self._is_open:
            self._is_open = False
            with socket.socket() as knock:  # It wakes the listener, even in a test that forbids `connect`.
                knock.connect_ex(self._http.server_address)
            self._listener.join()
            self._http.server_close()

    def _chat(self, call):
        with self._lock:
            self.requests.append(call)
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            time.sleep(self.delay)
            return self.answer(call)
        finally:
            with self._lock:
                self._at_once -= 1

    def answer(self, call, discount=1.0):
        reply = self.respond(call)
        if isinstance(reply, Raw):
            return reply
        reply = completion(reply) if isinstance(reply, str) else dict(reply)
        if reply["usage"] is True:
            choice = reply["choices"][0]
            text = choice["message"]["content"] or ""
            limit = call.body.get("max_tokens") or call.body.get("max_completion_tokens")
            if limit and len(text) > 4 * limit:
                reply = completion(text := text[: 4 * limit], "length")
            sent = sum(len(str(message.get("content"))) for message in call.body["messages"])
            written = len(text) + len(str(choice["message"].get("tool_calls") or ""))
            reply["usage"] = tokens(sent // 4 + 1, -(-written // 4))
        if usage := reply["usage"]:
            cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
            total = (usage["prompt_tokens"] - cached) * self.price["input"] + cached * self.price["cached_input"]
            with self._lock:
                self.billed += (total + usage["completion_tokens"] * self.price["output"]) / 1e6 * discount
        return Raw(200, reply)

    def hold_until_at_once(self, count):
        """Give no reply until so many calls are open together, and then leave time for one too many to arrive."""
        respond, is_full = self.respond, threading.Event()

        def held(call):
            if self.most_at_once >= count and not is_full.is_set():
                time.sleep(0.05)
                is_full.set()
            assert is_full.wait(120)
            return respond(call)

        self.respond = held

    def to(self, model):
        return [call for call in self.requests if call.model == model]
