"""A request's parameters, tools and schema in pydantic-ai's terms."""

import re
from typing import Any, get_args

from pydantic_ai import ModelSettings, ToolDefinition
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ThinkingEffort

from evalkit.core.errors import EvalkitError, suggest
from evalkit.models.model import Model
from evalkit.models.request import Request

# Anthropic needs a limit. pydantic-ai would ask for the model's largest, which can cost dollars for one call.
_ANTHROPIC_LIMIT = 8192
_ANTHROPIC_LIMIT_WITH_THINKING = 20_000
_EFFORTS = ("none", *get_args(ThinkingEffort))
_PROVIDER_SETTING = re.compile("(anthropic|openai|google|bedrock|groq|mistral|cohere|openrouter|xai)_")
# How each of a model's keys may be spelt in a provider's request.
_NAMES_WHEN_SENT = {
    "temperature": {"temperature"},
    "top_p": {"top_p", "topP"},
    "seed": {"seed", "random_seed"},
    "stop": {"stop", "stop_sequences", "stopSequences"},
    "reasoning_effort": {"reasoning", "reasoning_effort", "thinking", "thinkingConfig", "effort"},
}


def model_settings(request: Request) -> ModelSettings:
    model = request.model
    settings: Any = {}
    for name, value in model.parameters().items():
        if name == "stop":
            settings["stop_sequences"] = [value] if isinstance(value, str) else value
        elif name == "reasoning_effort" and model.provider == "openai-responses":
            settings["openai_reasoning_effort"] = value  # Sent whether or not pydantic-ai knows the model.
        elif name == "reasoning_effort":
            settings["thinking"] = _thinking(value)
        elif name == "thinking" and isinstance(value, dict) and model.provider == "anthropic":
            settings["anthropic_thinking"] = value
        elif name == "thinking" and isinstance(value, dict):
            _add_to_body(settings, name, value)
        elif name == "tool_choice" and isinstance(value, dict):
            settings["tool_choice"] = _tool_choice(value)
        elif name in ("extra_body", "extra_headers") and not isinstance(value, dict):
            raise EvalkitError(f"params: write {name} as names with their values.")
        elif name == "extra_body":
            settings[name] = settings.get(name, {}) | value
        elif name in ModelSettings.__annotations__ or _PROVIDER_SETTING.match(name):
            settings[name] = value
        elif name != "response_format":
            _add_to_body(settings, name, value)
    if model.provider == "google" and "extra_body" in settings:
        raise EvalkitError(
            f"params: '{next(iter(settings['extra_body']))}' cannot be sent to '{model.model}'. Use the name of one "
            "of pydantic-ai's settings for Google, such as google_thinking_config or google_safety_settings."
        )
    # This tells a gateway that its own cache must not answer. Gemini's protocol has no room for it.
    if "cache" in request.extra and model.provider != "google":
        _add_to_body(settings, "cache", request.extra["cache"])
    if request.limit is not None:
        settings["max_tokens"] = request.limit
    if request.shared:
        settings["cache"] = {"messages": False}
    elif request.shared == 0 and model.provider == "openai-responses":
        settings["openai_prompt_cache_options"] = {"mode": "explicit"}  # Nothing is shared, so nothing is written.
    if model.provider == "openai-responses":
        settings.setdefault("openai_store", False)  # Chat Completions stores nothing either.
    if model.provider == "anthropic":
        thinks = settings.get("thinking") or settings.get("anthropic_thinking")
        settings.setdefault("max_tokens", _ANTHROPIC_LIMIT_WITH_THINKING if thinks else _ANTHROPIC_LIMIT)
        if "temperature" in settings or "top_p" in settings:  # Later versions of the API take neither.
            settings["extra_headers"] = {"anthropic-version": "2023-06-01"} | settings.get("extra_headers", {})
    return settings  # type: ignore[no-any-return]


def _add_to_body(settings: dict[str, Any], name: str, value: Any) -> None:
    settings["extra_body"] = settings.get("extra_body", {}) | {name: value}


def _thinking(effort: str) -> str | bool:
    if effort not in _EFFORTS:
        raise EvalkitError(f"unknown reasoning_effort '{effort}'. {suggest(effort, _EFFORTS)}")
    return False if effort == "none" else effort


def _tool_choice(choice: dict[str, Any]) -> str | list[str]:
    """From the form that Chat Completions or Anthropic gives it."""
    match choice:
        case {"function": {"name": str(name)}} | {"name": str(name)}:
            return [name]
        case {"type": "any" | "required"}:
            return "required"
        case {"type": "auto" | "none" as mode}:
            return str(mode)
    raise EvalkitError("params: write tool_choice as auto, required, none or {type: function, function: {name: NAME}}.")


def request_parameters(request: Request, send_schema: bool) -> ModelRequestParameters:
    """Without `send_schema`, evalkit's own schema is left out: its prompts ask for the same JSON in words."""
    tools = [_tool(tool) for tool in request.extra.get("tools", [])]
    wanted = request.extra.get("response_format") or request.model.params.get("response_format")
    match wanted:
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)} as named}:
            output = OutputObjectDefinition(schema, name=named.get("name"), strict=named.get("strict"))
        case None | {"type": "text"} if request.schema is not None and send_schema:
            output = OutputObjectDefinition(request.schema, name="reply", strict=True)
        case None | {"type": "text"}:
            return ModelRequestParameters(function_tools=tools)
        case _:
            raise EvalkitError(f"'{request.model.model}' cannot take this response_format. Give a response_schema.")
    return ModelRequestParameters(function_tools=tools, output_mode="native", output_object=output)


def _tool(tool: dict[str, Any]) -> ToolDefinition:
    function = tool.get("function", tool)
    if tool.get("type") != "function" or "name" not in function:
        raise EvalkitError(f"only function tools with a name can be sent to this provider, not '{tool.get('type')}'.")
    schema = function.get("parameters") or function.get("input_schema") or {"type": "object", "properties": {}}
    return ToolDefinition(
        name=function["name"],
        description=function.get("description"),
        parameters_json_schema=schema,
        strict=function.get("strict", False),
    )


def unsent_keys(model: Model, body: dict[str, Any]) -> list[str]:
    """The keys that the user set and the request lacks, as pydantic-ai leaves out what a model does not take."""
    sent = set(body).union(*(value for value in body.values() if isinstance(value, dict)))
    return [key for key, names in _NAMES_WHEN_SENT.items() if getattr(model, key) is not None and not names & sent]
