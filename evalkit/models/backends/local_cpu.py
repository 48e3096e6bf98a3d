"""Makes a Hugging Face chat model quicker on a processor."""

import functools
from collections.abc import Callable
from typing import Any

AfterStep = Callable[[int], bool]  # Given the number of tokens just read or written. It returns True to stop the batch.
LONGEST_FIXED_CACHE = 1024  # Tokens. With a higher limit on replies, most of the room would probably stay empty.
_FEW_ROWS = 256


def best_dtype() -> Any:
    """A model runs over twice as fast in 16 bits on a processor that has them. On any other it runs far slower."""
    import torch

    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else torch.float32


def reorder_products(model: Any) -> None:
    """Each step multiplies a few rows by large weights. In 32 bits, that is faster with the weights first."""
    import torch

    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.bias is None and layer.weight.dtype == torch.float32:
            layer.forward = functools.partial(_linear, layer.weight)


def _linear(weight: Any, inputs: Any) -> Any:
    rows = inputs.flatten(end_dim=-2)
    if len(rows) > _FEW_ROWS:
        return inputs @ weight.T
    outputs = (weight @ rows.T).T.contiguous()
    return outputs.view(*inputs.shape[:-1], -1)


def read_prompts(
    model: Any, prompts: list[list[int]], cache_argument: str, start: Any, room: int, after_step: AfterStep
) -> Any:
    """The batch's attention cache, filled up to each prompt's last token. `start` is the cache of their common start.

    The prompts are read one at a time, so that no padding is computed. The cache has a fixed size of `room` tokens,
    because one that grows is copied whole for every new token, which takes as long as the model itself.
    """
    import torch
    from transformers import StaticCache

    shared = start.get_seq_length()
    end = max(map(len, prompts)) - 1
    cache = StaticCache(config=model.config, max_cache_len=room)
    for index, layer in enumerate(start.layers):
        padded = [torch.nn.functional.pad(part, (0, 0, 0, end - shared)) for part in (layer.keys, layer.values)]
        keys, values = (part.expand(len(prompts), -1, -1, -1) for part in padded)
        cache.update(keys, values, index)
    for row, prompt in enumerate(prompts):
        tokens = prompt[shared:-1]
        if not tokens:
            continue
        model.base_model(torch.tensor([tokens]), use_cache=True, **{cache_argument: start})
        places = slice(end - len(tokens), end)  # The padding lies between the common start and these.
        for batch_layer, layer in zip(cache.layers, start.layers, strict=True):
            batch_layer.keys[row, :, places] = layer.keys[0, :, shared:]
            batch_layer.values[row, :, places] = layer.values[0, :, shared:]
        start.crop(-len(tokens))
        if after_step(len(tokens)):
            break
    return cache
