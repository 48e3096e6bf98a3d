"""The Batch API, as routes for the scripted server. A batch ends when it has been polled `polls` times."""

import json
import re
from email import message_from_bytes

from server import Call, Raw, error


class BatchApi:
    def __init__(self, server):
        self.server = server
        self.files = {}
        self.batches = {}
        self.lines = []
        self.polls = 1
        self.ending = lambda batch, lines: ("completed", lines)  # The final status, and the lines that ran.
        self.created = lambda batch: Raw(200, batch)
        server.routes = self.route

    def route(self, method, path, headers, data):
        if (method, path) == ("POST", "/v1/files"):
            form = message_from_bytes(f"Content-Type: {headers['Content-Type']}\n\n".encode() + data).get_payload()
            parts = {part.get_param("name", header="content-disposition"): part for part in form}
            assert parts["purpose"].get_payload() == "batch"
            assert parts["file"].get_filename().endswith(".jsonl")
            return Raw(200, {"id": self._store(parts["file"].get_payload(decode=True).decode()), "object": "file"})
        if (method, path) == ("POST", "/v1/batches"):
            batch = json.loads(data) | {"id": f"batch_{len(self.batches)}", "status": "validating", "polled": 0}
            self.batches[batch["id"]] = batch
            self.lines += self._lines(batch)
            return self.created(batch)
        if path.startswith("/v1/batches?"):
            ids = list(reversed(self.batches))
            after = re.search("after=(.+)", path)
            ids = ids[ids.index(after[1]) + 1 :] if after else ids
            return Raw(200, {"data": [self.batches[name] for name in ids[:1]], "has_more": len(ids) > 1})
        if found := re.fullmatch("/v1/files/(.+)/content", path):
            return Raw(200, self.files[found[1]])
        if batch := self.batches.get(path.removeprefix("/v1/batches/")):
            batch["polled"] += 1
            if batch["polled"] == self.polls:
                self._finish(batch)
            return Raw(200, batch)
        return error(404)

    def _store(self, text):
        name = f"file-{len(self.files)}"
        self.files[name] = text
        return name

    def _lines(self, batch):
        lines = [json.loads(line) for line in self.files[batch["input_file_id"]].split("\n") if line]
        assert len({line["custom_id"] for line in lines}) == len(lines)
        assert len({line["body"]["model"] for line in lines}) == 1
        return lines

    def _finish(self, batch):
        lines = self._lines(batch)
        batch["status"], ran = self.ending(batch, lines)
        files = {"output_file_id": [], "error_file_id": []}
        for line in reversed(lines) if batch["status"] != "failed" else []:
            result = {"custom_id": line["custom_id"], "response": None, "error": {"code": "batch_expired"}}
            raw = self.server.answer(Call(line["body"]), discount=0.5) if line in ran else None
            if raw is not None:
                result |= {"response": {"status_code": raw.status, "body": raw.body}, "error": None}
            files["output_file_id" if raw and raw.status == 200 else "error_file_id"].append(json.dumps(result) + "\n")
        batch.update({name: self._store("".join(rows)) if rows else None for name, rows in files.items()})
