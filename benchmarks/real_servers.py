"""A tool loop and its judge on a real model: straight at Ollama, and then through LiteLLM's proxy.

    python benchmarks/real_servers.py OLLAMA_ADDRESS MODEL PATH_TO_LITELLM

The address ends in /v1, and the model's chat template must have tools. This tries the protocols, not the model.
"""

import os
import sys
import tempfile
from pathlib import Path

from gateway import KEY, proxy

import evalkit as ek


def find_order(order: int) -> str:
    """Get an order's status."""
    return f"Order {order} was delivered on Monday."


def trial(name, **keys):
    # With a price and a budget, each call is sent the budget's token limit.
    model = ek.Model(**keys, temperature=0, price={"input": 1, "output": 10})
    system = "Use find_order to look the order up. Then answer in one short sentence."
    run = ek.Suite(
        cases=[{"input": "Where is order 7?", "expected": "It was delivered on Monday."}],
        variants={"v": ek.Prompt(model=model, system=system, tools=[find_order], max_steps=3)},
        scorers={"used": ek.ToolCall(name="find_order"), "right": ek.Judge(model=model)},
    ).run(concurrency=1, budget_usd=0.02)
    print(f"{name}: {run.status}, {len(run.calls)} calls, {run.outputs['output'][0]!r}")
    print(run.scores[["scorer", "score", "error"]].to_string(index=False), flush=True)


def main(address, model, litellm):
    trial("Ollama", model=model, base_url=address)
    behind = {"model": f"ollama_chat/{model}", "api_base": address.removesuffix("/v1")}
    settings = {
        "model_list": [
            {"model_name": "alias", "litellm_params": behind, "model_info": {"supports_function_calling": True}}
        ],
        "general_settings": {"master_key": KEY},
    }
    os.environ["GATEWAY_KEY"] = KEY
    with proxy(litellm, settings) as gateway:
        trial("LiteLLM", model="alias", base_url=gateway, api_key_env="GATEWAY_KEY")


if __name__ == "__main__":
    executable = Path(sys.argv[3]).absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(sys.argv[1], sys.argv[2], executable)
