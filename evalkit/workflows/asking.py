"""Asking a model to write a list, such as cases, edits or rules."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from evalkit.core.errors import located
from evalkit.core.templates import FENCE_RULE, fence
from evalkit.models import Model, Request
from evalkit.models.json_reply import object_schema, read_object
from evalkit.models.model import ModelLike, model_from
from evalkit.runner.engine import Job
from evalkit.runner.plan import Plan
from evalkit.runner.session import question
from evalkit.scorers.json_schema import Schema

T = TypeVar("T")
TEXT = {"type": "string"}


def suite_model(plan: Plan, model: ModelLike) -> Model:
    """A name in the suite's `models`, a model id, or a model's keys."""
    with located("model"):
        return plan.scope.model(model_from(model))


class ListForm(NamedTuple):
    """The reply is an object with the list under `key`. `example` shows the list, and `item` is its items' schema."""

    key: str
    example: str
    item: Schema

    def question(
        self, model: Model, task: str, material: Mapping[str, Any], read: Callable[[Any], T], stage: str
    ) -> Job[T]:
        """`read` gets what the reply has under the key, which may not be a list."""
        form = f'Reply with one JSON object and nothing else: {{"{self.key}": {self.example}}}'
        messages = [
            {"role": "system", "content": f"{task}\n\n{FENCE_RULE}\n\n{form}"},
            {"role": "user", "content": fence(material)},
        ]
        request = Request(model, messages, schema=object_schema(**{self.key: {"type": "array", "items": self.item}}))
        return question(request, lambda reply: read_object(reply, self.key, lambda got: read(got[self.key])), stage)
