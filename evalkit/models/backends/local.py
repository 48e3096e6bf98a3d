"""Hugging Face models in this process, in padded batches, on a GPU when there is one."""

import functools
import itertools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from evalkit.core.errors import EvalkitError, Failure
from evalkit.core.loop import in_thread
from evalkit.core.text import to_json
from evalkit.models.backends import local_chat
from evalkit.models.request import Reply, Request, Usage

OnTokens = Callable[[int], None]  # Told how many tokens a chat model has just written, from its own thread.
BATCH_SIZE = 16
_MOST_PADDING = 32  # Tokens, in a batch of pairs.
_FEWEST_SHARING = 8  # With fewer requests, a system prompt does not earn a batch of its own.
_LOADERS = {"chat": "AutoModelForCausalLM", "nli": "AutoModelForSequenceClassification", "embedding": "AutoModel"}
_ONE_AT_A_TIME = threading.Lock()  # An interrupted batch may still be ending when the next run starts.


async def answer(requests: list[Request], on_tokens: OnTokens) -> AsyncIterator[tuple[int, Reply | Failure]]:
    """Answer requests to one model, batch by batch, so that each batch is cached as it ends."""
    stop = threading.Event()

    def after_step(tokens: int) -> bool:
        on_tokens(tokens)
        return stop.is_set()

    try:
        for indexes in _batches(requests):
            outcomes = await in_thread(_run_batch, [requests[index] for index in indexes], after_step)
            for pair in zip(indexes, outcomes, strict=True):
                yield pair
    finally:
        stop.set()


def _batches(requests: list[Request]) -> Iterator[list[int]]:
    """Requests with one system prompt can share its computation, and similar lengths need less padding."""
    prompts = [to_json(each.messages[0]) if each.messages[0].get("role") == "system" else "" for each in requests]
    uses = Counter(prompts)
    groups: dict[str, list[int]] = defaultdict(list)
    for index in sorted(range(len(requests)), key=lambda index: requests[index].size):
        is_common = uses[prompts[index]] >= _FEWEST_SHARING
        groups[prompts[index] if is_common else ""].append(index)
    for indexes in groups.values():
        for start in range(0, len(indexes), BATCH_SIZE):
            yield indexes[start : start + BATCH_SIZE]


@functools.lru_cache(maxsize=4)
def load(name: str, task: str) -> tuple[Any, Any]:
    try:
        import torch
        import transformers
    except ImportError:
        raise EvalkitError(
            "local models need the `local` extra. In a clone of evalkit: pip install '.[local]'"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    # A model runs over twice as fast in 16 bits on a processor that has them. On any other it runs far slower.
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    has_16_bits = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    cpu_dtype = torch.bfloat16 if has_16_bits and task != "embedding" else torch.float32
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        loader = getattr(transformers, _LOADERS[task])
        model = loader.from_pretrained(name, dtype=cpu_dtype if device == "cpu" else "auto")
    except (OSError, ValueError) as error:
        raise EvalkitError(f"cannot load the local model '{name}': {str(error).splitlines()[0]}") from None
    return tokenizer, model.to(device).eval()


def _run_batch(requests: list[Request], after_step: local_chat.AfterStep) -> list[Reply | Failure]:
    first = requests[0]
    with _ONE_AT_A_TIME:
        tokenizer, model = load(first.model.model, first.task)
        import torch

        start = time.perf_counter()
        with torch.inference_mode():
            if first.task == "chat":
                outcomes = local_chat.answer_batch(tokenizer, model, requests, after_step)
            elif first.task == "embedding":
                outcomes = _embed(tokenizer, model, requests)
            else:
                outcomes = _classify(tokenizer, model, requests)
    for outcome in outcomes:
        if isinstance(outcome, Reply):
            outcome.latency_s = (time.perf_counter() - start) / len(requests)
    return outcomes


def read_pairs(tokenizer: Any, model: Any, pairs: list[tuple[str, str]]) -> Iterator[tuple[int, dict[str, Any], Any]]:
    """For each premise and hypothesis: its index, its labels' probabilities, and the hypothesis's tokens as vectors.

    They come shortest first, in batches of similar lengths, as a processor pays for padding in full.
    """
    longest = min(tokenizer.model_max_length, 512)
    encoded = [tokenizer(*pair, truncation=True, max_length=longest) for pair in pairs]
    labels = [model.config.id2label[index].lower() for index in range(model.config.num_labels)]
    if "entailment" not in labels:
        raise EvalkitError(f"'{model.name_or_path}' is not an NLI model: it has no entailment label.")
    lengths = [len(each["input_ids"]) for each in encoded]
    order = sorted(range(len(pairs)), key=lengths.__getitem__)
    for _, alike in itertools.groupby(order, lambda index: lengths[index] // _MOST_PADDING):
        while indexes := list(itertools.islice(alike, BATCH_SIZE)):
            batch = tokenizer.pad([encoded[index] for index in indexes], return_tensors="pt").to(model.device)
            output = model(**batch, output_hidden_states=True)
            last_layer = (output.get("hidden_states") or output.decoder_hidden_states)[-1]
            for index, shares, vectors in zip(indexes, output.logits.float().softmax(-1), last_layer, strict=True):
                hypothesis = [at for at, part in enumerate(encoded[index].sequence_ids()) if part == 1]
                by_label = {label: round(share, 6) for label, share in zip(labels, shares.tolist(), strict=True)}
                yield index, by_label, vectors[hypothesis].float().cpu().numpy()


def _classify(tokenizer: Any, model: Any, requests: list[Request]) -> list[Reply | Failure]:
    """Each message is a `premise` and a `hypothesis`; the reply lists the probabilities of their labels.

    If the request has a `probe`, which is a vector, `tokens` gives its product with each token of the hypothesis.
    """
    pairs = [(pair["premise"], pair["hypothesis"]) for request in requests for pair in request.messages]
    probes = [request.extra.get("probe") for request in requests for _ in request.messages]
    results = {}
    for index, shares, vectors in read_pairs(tokenizer, model, pairs):
        results[index] = shares | ({"tokens": (vectors @ probes[index]).round(3).tolist()} if probes[index] else {})
    replies: list[Reply | Failure] = []
    start = 0
    for request in requests:
        indexes = range(start, start + len(request.messages))
        start = indexes.stop
        usage = Usage(sum(len(tokenizer(*pairs[index])["input_ids"]) for index in indexes), 0)
        replies.append(Reply(to_json([results[index] for index in indexes]), finish_reason="stop", usage=usage))
    return replies


def _embed(tokenizer: Any, model: Any, requests: list[Request]) -> list[Reply | Failure]:
    """The reply is the mean of the tokens' vectors. A long text is read in windows, so that all of it counts."""
    windows = tokenizer(
        [request.messages[0]["content"] for request in requests],
        truncation=True,
        max_length=min(tokenizer.model_max_length, 512),
        return_overflowing_tokens=True,
        padding=True,
        return_tensors="pt",
    )
    owners = windows.pop("overflow_to_sample_mapping")
    window_sums = []
    for start in range(0, len(owners), BATCH_SIZE):
        batch = {name: rows[start : start + BATCH_SIZE].to(model.device) for name, rows in windows.items()}
        vectors = model(**batch).last_hidden_state.float() * batch["attention_mask"].unsqueeze(-1)
        window_sums += list(vectors.sum(1).cpu())
    replies: list[Reply | Failure] = []
    for index in range(len(requests)):
        rows = (owners == index).nonzero().flatten().tolist()
        tokens = int(windows["attention_mask"][rows].sum())
        mean: Any = sum(window_sums[row] for row in rows) / tokens
        text = to_json([round(number, 6) for number in mean.tolist()])
        replies.append(Reply(text, finish_reason="stop", usage=Usage(tokens, 0)))
    return replies
