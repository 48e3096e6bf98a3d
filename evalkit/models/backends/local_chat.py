"""One batch of chat requests to a Hugging Face model."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from evalkit.core.errors import EvalkitError, Failure
from evalkit.models.model import Model
from evalkit.models.request import CallError, Reply, Request, Usage

AfterStep = Callable[[int], bool]  # Given the number of tokens just written. It returns True to stop the batch.
DEFAULT_MAX_TOKENS = 256
_FOR_THE_TEMPLATE = "chat_template_kwargs"  # The key of `params` that vLLM and llama.cpp take too.
_SHORTEST_SHARED = 16  # Tokens. A shorter common start is not worth a pass of its own.


def answer_batch(tokenizer: Any, model: Any, requests: list[Request], after_step: AfterStep) -> list[Reply | Failure]:
    settings = requests[0].model
    if not tokenizer.chat_template:
        raise EvalkitError(f"the local model '{settings.model}' is not a chat model: it has no chat template.")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    limit = settings.max_tokens or DEFAULT_MAX_TOKENS
    room = getattr(model.config, "max_position_embeddings", 2**31) - limit
    prompts = [
        tokenizer.apply_chat_template(
            request.messages,
            tools=request.extra.get("tools"),
            add_generation_prompt=True,
            return_dict=False,
            **settings.params.get(_FOR_THE_TEMPLATE, {}),
        )
        for request in requests
    ]
    outcomes: list[Reply | Failure] = [
        CallError("context_length", f"{len(prompt)} tokens, and '{settings.model}' has room for {room}")
        for prompt in prompts
    ]
    fitting = [index for index, prompt in enumerate(prompts) if len(prompt) <= room]
    if not fitting:
        return outcomes

    inputs = _inputs(tokenizer, model, [prompts[index] for index in fitting], settings)
    schemas = [requests[index].schema for index in fitting]
    ends = {tokenizer.eos_token_id, tokenizer.pad_token_id}

    def should_stop(ids: Any, _scores: Any) -> Any:
        new_tokens = sum(token not in ends for token in ids[:, -1].tolist())
        return ids.new_full((len(ids),), after_step(new_tokens)).bool()

    generated = model.generate(
        **inputs,
        max_new_tokens=limit,
        pad_token_id=tokenizer.pad_token_id,
        stopping_criteria=[should_stop],
        logits_processor=[_JsonOnly(tokenizer, schemas)] if any(schemas) and not _searches(settings) else None,
        **_sampling(tokenizer, settings),
    )
    for index, tokens in zip(fitting, generated[:, inputs["input_ids"].shape[1] :].tolist(), strict=True):
        length = next((position for position, token in enumerate(tokens) if token in ends), len(tokens))
        outcomes[index] = Reply(
            tokenizer.decode(tokens[:length], skip_special_tokens=True).strip(),
            finish_reason="length" if length == limit else "stop",
            usage=Usage(len(prompts[index]), length),
        )
    return outcomes


def _searches(settings: Model) -> bool:
    """Whether `generate` will keep several sequences for each prompt."""
    return "num_beams" in settings.params


def _sampling(tokenizer: Any, settings: Model) -> dict[str, Any]:
    import torch

    options: dict[str, Any] = {"do_sample": bool(settings.temperature)}
    if settings.temperature:
        options |= {"temperature": settings.temperature, "top_p": settings.top_p or 1.0}
    if settings.seed is not None:
        torch.manual_seed(settings.seed)
    if settings.stop:
        options |= {"stop_strings": settings.stop, "tokenizer": tokenizer}
    return options | {key: value for key, value in settings.params.items() if key != _FOR_THE_TEMPLATE}


def _common_start(prompts: list[list[int]]) -> int:
    """How many first tokens all the prompts share. Each keeps at least its last token to itself."""
    most = min(map(len, prompts)) - 1
    return next((index for index in range(most) if len({prompt[index] for prompt in prompts}) > 1), most)


def _inputs(tokenizer: Any, model: Any, prompts: list[list[int]], settings: Model) -> dict[str, Any]:
    """The padded batch. The prompts' common start is computed once, and the padding comes after it."""
    import torch

    shared = _common_start(prompts)
    # Only full attention ignores padding in the middle. A window or a recurrent layer would count it.
    layers = set(getattr(model.config, "layer_types", None) or ["full_attention"])
    is_plain = layers == {"full_attention"} and not getattr(model.config, "sliding_window", None)
    if len(prompts) == 1 or shared < _SHORTEST_SHARED or not is_plain or _searches(settings):
        shared = 0
    width = max(map(len, prompts))
    ids, masks = [], []
    for prompt in prompts:
        padding = width - len(prompt)
        ids.append(prompt[:shared] + [tokenizer.pad_token_id] * padding + prompt[shared:])
        masks.append([1] * shared + [0] * padding + [1] * (len(prompt) - shared))
    inputs = {
        "input_ids": torch.tensor(ids, device=model.device),
        "attention_mask": torch.tensor(masks, device=model.device),
    }
    if shared:
        # Transformers 5 renames this argument and result on the way to version 6.
        name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        cache = getattr(model(inputs["input_ids"][:1, :shared], use_cache=True), name)
        cache.batch_repeat_interleave(len(prompts))
        inputs[name] = cache
    return inputs


@functools.lru_cache(maxsize=4)
def _vocabulary(tokenizer: Any, size: int) -> Any:
    import llguidance.hf

    return llguidance.hf.from_tokenizer(tokenizer, n_vocab=size)


class _JsonOnly:
    """Allows only the tokens that keep a reply inside its JSON Schema, as small models seldom keep to one unaided."""

    def __init__(self, tokenizer: Any, schemas: list[dict[str, Any] | None]) -> None:
        self._tokenizer = tokenizer
        self._schemas = schemas
        self._matchers: dict[int, Any] = {}  # By row of the batch.

    def _matcher(self, schema: dict[str, Any], vocabulary_size: int) -> Any:
        from llguidance import LLMatcher

        layout = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        grammar = LLMatcher.grammar_from_json_schema(schema, defaults=layout)
        return LLMatcher(_vocabulary(self._tokenizer, vocabulary_size), grammar, log_level=0)

    def __call__(self, ids: Any, scores: Any) -> Any:
        import torch

        for row, schema in enumerate(self._schemas):
            if schema is None:
                continue
            if row not in self._matchers:
                self._matchers[row] = self._matcher(schema, scores.shape[1])
            elif not self._matchers[row].is_stopped():
                self._matchers[row].consume_token(int(ids[row, -1]))
            allowed = torch.frombuffer(bytearray(self._matchers[row].compute_logit_bias()), dtype=torch.uint8)
            scores[row, allowed[: scores.shape[1]].to(scores.device) == 0] = -torch.inf
        return scores
