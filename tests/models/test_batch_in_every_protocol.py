import json
from datetime import UTC, datetime

import pytest
from limited import answers

from batch_api import BatchApi
from helpers import kinds
from protocols import PROVIDERS, Turn, response, speak
from server import Raw, error


class Provider:
    """One batch at a time, in the provider's own format. `loses_confirmation` drops the reply to the order."""

    def __init__(self, server, name):
        self.model = speak(server, name) | {"backend": "batch"}
        self.has_ended = self.loses_confirmation = False
        self.orders = []  # The ids of each one's requests.
        self._name, self._server, self._files = name, server, BatchApi(server)
        self._made = datetime.now(UTC)
        server.routes = self._route

    def _route(self, method, target, headers, data):
        path = target.partition("?")[0]
        if path == "/v1/files":
            return self._files.route(method, path, headers, data)
        if path.startswith("/upload"):
            return Raw(200, {}, {"x-goog-upload-url": f"{self._server.origin}/part"})
        if path == "/part":
            self._uploaded = [json.loads(line)["key"] for line in data.splitlines()]
            return Raw(200, {"file": {"name": "files/in"}}, {"x-goog-upload-status": "final"})
        if method == "POST":
            self.orders.append(self._ids(json.loads(data)))
            return Raw(0) if self.loses_confirmation else Raw(200, self._batch())
        if path.endswith("/batches"):
            return Raw(200, {"operations" if self._name == "google" else "data": [self._batch()]})
        if path.endswith(("/results", "/content", ":download")):
            return Raw(200, "\n".join(json.dumps(self._result(name)) for name in self.orders[-1]))
        return Raw(200, self._batch()) if method == "GET" else error(404)

    def _ids(self, order):
        if self._name == "google":
            return self._uploaded
        lines = order.get("requests") or map(json.loads, self._files.files[order["input_file_id"]].splitlines())
        return [line["custom_id"] for line in lines]

    def _batch(self):
        ended, made = self.has_ended, self._made.isoformat()
        if self._name == "google":
            state = "BATCH_STATE_SUCCEEDED" if ended else "BATCH_STATE_RUNNING"
            output = {"output": {"responsesFile": "files/out"}} if ended else {}
            return {"name": "batches/b1", "metadata": {"state": state, "createTime": made, **output}}
        if self._name == "anthropic":
            counts = dict.fromkeys(["processing", "succeeded", "errored", "canceled", "expired"], 0)
            results = f"{self._server.url}/messages/batches/b1/results"
            status = {"processing_status": "ended" if ended else "in_progress", "results_url": results}
            return {"id": "b1", "created_at": made, "request_counts": counts, **status}
        status = {"status": "completed" if ended else "in_progress", "output_file_id": "out" if ended else None}
        return {"id": "b1", "created_at": int(self._made.timestamp()), "input_file_id": "file-0", **status}

    def _result(self, name):
        body = response(self._name, Turn(fresh=1000, visible=100)).body
        if self._name == "google":
            return {"key": name, "response": body}
        if self._name == "anthropic":
            return {"custom_id": name, "result": {"type": "succeeded", "message": body}}
        return {"id": "r", "custom_id": name, "response": {"status_code": 200, "body": body}, "error": None}


@pytest.mark.parametrize("name", PROVIDERS[1:])
@pytest.mark.parametrize("loses_confirmation", [False, True])
def test_a_batch_is_ordered_once_resumed_and_billed_at_half_price(server, name, loses_confirmation):
    provider = Provider(server, name)
    provider.loses_confirmation = loses_confirmation
    assert kinds(answers(3, options={"wait": False}, **provider.model).scores) == ["batch_pending"] * 3
    provider.has_ended = True
    run = answers(3, options={"wait": False}, **provider.model)
    assert run.outputs["output"].tolist() == ["Hello."] * 3, run.outputs["error"].tolist()
    assert run.calls["billed_usd"].tolist() == pytest.approx([0.0014] * 3)
    assert [len(order) for order in provider.orders] == [3]
