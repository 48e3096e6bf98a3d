from pathlib import Path

import evalkit as ek
from evalkit.workflows.starter_project import write_starter

from server import completion, default, tokens

THINKING_TOKENS = 5000


def test_the_starter_leaves_a_reasoning_model_room_to_think(server):
    def respond(call):
        limit = call.body["max_tokens"]
        if limit <= THINKING_TOKENS:
            return completion("", "length", usage=tokens(100, limit))
        thinks_hard = len(server.requests) <= 4  # The first case's answers and verdicts.
        return completion(default(call), usage=tokens(100, THINKING_TOKENS if thinks_hard else 300))

    server.respond = respond
    write_starter(Path(), local=False)
    run = ek.Suite.from_yaml().run()
    assert (run.status, run.outputs["failure"].count()) == ("complete", 0)
