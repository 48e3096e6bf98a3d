"""Runs through a real gateway, LiteLLM's proxy, on loopback. The model behind it is the tests' scripted server.

    python benchmarks/gateway.py PATH_TO_LITELLM

Install `litellm[proxy]` in an environment of its own. It needs no database. Each model of the proxy has one feature to
try, and they are tried in turn. It takes a few minutes, most of them waiting for the rate limit.
"""

import io
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import yaml

import evalkit as ek

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from limited import Outage

from server import PRICE, Server, completion, error, tokens, verdict

KEY = "sk-gateway-trial-key"
# Without these the proxy fetches its price map and other files at start.
OFFLINE = [
    "LITELLM_LOCAL_MODEL_COST_MAP",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS",
    "LITELLM_LOCAL_BLOG_POSTS",
    "LITELLM_LOCAL_POLICY_TEMPLATES",
    "HF_HUB_OFFLINE",
]
FEATURES = {"plain": {}, "limited": {"rpm": 20}, "budgeted": {"max_budget": 0.01, "budget_duration": "1d"}}
CALL_USD = 0.001  # What the proxy charges for each reply below: more than the price that evalkit is given.


def config(upstream):
    shared = {"api_base": upstream.url, "api_key": "none", "use_chat_completions_api": True}
    shared |= {"input_cost_per_token": 0, "output_cost_per_token": 1e-5}
    return {
        "model_list": [
            {"model_name": name, "litellm_params": {"model": f"hosted_vllm/{name}", **shared, **feature}}
            for name, feature in FEATURES.items()
        ],
        "router_settings": {"num_retries": 0, "optional_pre_call_checks": ["enforce_model_rate_limits"]},
        "litellm_settings": {"telemetry": False, "cache": True, "cache_params": {"type": "local"}},
        "general_settings": {"master_key": KEY},
    }


@contextmanager
def proxy(litellm, settings):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    Path("proxy.yaml").write_text(yaml.safe_dump(settings))
    command = [litellm, "--config", "proxy.yaml", "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
    with Path("proxy.log").open("w") as log:
        process = subprocess.Popen(command, env=dict.fromkeys(OFFLINE, "True"), stdout=log, stderr=log)
    try:
        while not is_listening(port):
            if process.poll() is not None:
                sys.exit(Path("proxy.log").read_text())
            time.sleep(1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def trial(name, address, upstream, model, cases, provider=None, key=KEY, **settings):
    os.environ["GATEWAY_KEY"] = key
    keys = {"provider": provider, "base_url": address, "api_key_env": "GATEWAY_KEY", "price": PRICE, "max_tokens": 100}
    suite = ek.Suite(
        cases=[{"input": f"{name} {number}"} for number in range(cases)],
        variants={"v": ek.Prompt(model=ek.Model(model, **keys))},
        scorers={"any": ek.Length(min=1)},
    )
    upstream.requests.clear()
    start = time.monotonic()
    with redirect_stderr(io.StringIO()):
        run = suite.run(**{"concurrency": 4} | settings)
    errors = run.calls["error"].dropna()
    print(
        f"{name}: {run.status}, {run.scores['score'].count()} of {len(run.scores)} scores, "
        f"{run.outputs['output'].nunique()} different answers, {len(run.calls)} requests, "
        f"{len(upstream.requests)} upstream, ${run.calls['billed_usd'].sum():.4f}, {time.monotonic() - start:.0f} s, "
        f"errors {dict(Counter(text.partition(':')[0] for text in errors))}",
        *run.scores["error"].dropna()[-1:],
        *run.decision.warnings,
        sep="\n    ",
        flush=True,
    )


def tool_loop(address, upstream):
    def respond(call):
        if call.block("answer") is not None:
            return verdict(9)
        if call.body["messages"][-1]["role"] == "tool":
            return f"Found. Reasoning came back: {'reasoning_content' in call.body['messages'][-2]}."
        calls = [{"id": "call_1", "type": "function", "function": {"name": "find", "arguments": "{}"}}]
        return completion(None, "tool_calls", tool_calls=calls, reasoning_content="I must look.")

    upstream.respond = respond
    os.environ["GATEWAY_KEY"] = KEY
    for provider in (None, "anthropic", "openai-responses"):
        model = ek.Model("plain", provider=provider, base_url=address, api_key_env="GATEWAY_KEY", price=PRICE)
        with redirect_stderr(io.StringIO()):
            run = ek.Suite(
                cases=[{"input": f"Find it, {provider}.", "tool_results": {"find": "Here."}}],
                variants={"v": ek.Prompt(model=model, tools=[{"name": "find"}], max_steps=3)},
                scorers={"used": ek.ToolCall(name="find"), "quality": ek.Judge(model=model)},
            ).run(budget_usd=1)
        print(f"tool loop, {provider or 'Chat Completions'}: {run.outputs['output'][0]}", run.scores["score"].tolist())
        print(*run.calls["error"].dropna(), sep="\n", end="", flush=True)


def main(litellm):
    upstream, replies = Server(), iter(range(10**6))

    def respond(call):
        return completion(f"Reply {next(replies)}", usage=tokens(10, 100)) | {"model": call.model}

    upstream.respond = respond
    print(f"The proxy charges ${CALL_USD} a reply.")
    with proxy(litellm, config(upstream)) as address:
        trial("cost header", address, upstream, "plain", 10)
        trial("our budget", address, upstream, "plain", 50, budget_usd=0.01)
        trial("unknown model", address, upstream, "absent", 20, concurrency=1)
        trial("wrong key", address, upstream, "plain", 20, key="sk-wrong", concurrency=1)
        trial("its budget", address, upstream, "budgeted", 50, concurrency=1)
        for provider in (None, "anthropic", "openai-responses"):
            name = f"its cache, {provider or 'Chat Completions'}"
            trial(name, address, upstream, "plain", 4, provider, repeats=3, concurrency=1)
        tool_loop(address, upstream)
        upstream.respond = Outage(after=10, seconds=20, fault=error(503), respond=respond)
        trial("outage behind it", address, upstream, "plain", 40)
        upstream.respond = respond
        trial("its rate limit", address, upstream, "limited", 50)
    upstream.close()


if __name__ == "__main__":
    executable = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(executable)
