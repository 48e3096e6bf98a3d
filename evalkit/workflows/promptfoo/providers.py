"""promptfoo's providers as models."""

import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evalkit.core.errors import EvalkitError
from evalkit.models import Model
from evalkit.models.providers import provider_named
from evalkit.workflows.promptfoo.source import Keys, Origin, listed, mapping

# Each provider's address and the variable that holds its key, where these are not evalkit's defaults.
_HOSTS = {
    "openai": (None, None),
    "anthropic": (None, None),
    "azure": (None, "AZURE_API_KEY"),
    "azureopenai": (None, "AZURE_API_KEY"),
    "cerebras": ("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "deepseek": ("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "google": (None, None),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "litellm": ("http://localhost:4000", "LITELLM_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "ollama": ("http://localhost:11434/v1", None),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "perplexity": ("https://api.perplexity.ai", "PERPLEXITY_API_KEY"),
    "togetherai": ("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "vllm": ("http://localhost:8000/v1", None),
    "xai": ("https://api.x.ai/v1", "XAI_API_KEY"),
}
_EMBEDDER = "text-embedding-3-large"
_OWN_PROTOCOL = ("anthropic", "google")
_AZURE = ("azure", "azureopenai")
_NOT_CHAT = re.compile(r"(embeddings?|image|assistant|realtime|moderation|transcription|audio|video|live|agents)(:|$)")
_SAME = ("temperature", "top_p", "seed", "stop", "reasoning_effort", "max_tokens")
_RENAMED = dict.fromkeys(("max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict"), "max_tokens")
_RENAMED |= {"topP": "top_p", "stopSequences": "stop", "stop_sequences": "stop", "effort": "reasoning_effort"}
# Settings of one protocol, by their names in `params`.
_PROTOCOL_PARAMS = {
    "anthropic": {"thinking": "thinking", "top_k": "top_k"},
    "google": {"topK": "top_k", "thinkingConfig": "google_thinking_config", "safetySettings": "google_safety_settings"},
    "openai-responses": {"store": "openai_store", "verbosity": "openai_text_verbosity"},
}
_PARAMS = ("frequency_penalty", "presence_penalty", "tool_choice", "response_format", "parallel_tool_calls")
_KEY_VARIABLE = re.compile(r"\{\{\s*env\.(\w+)\s*\}\}")


class Provider(NamedTuple):
    label: str
    model: Keys  # The keys of a model in the suite file.
    tools: list[Any]
    prompts: list[Any]  # The labels of the prompts that it is limited to, if any.


def read_providers(entries: Any, origin: Origin, place: str = "provider") -> list[Provider]:
    providers = []
    for number, entry in enumerate(listed(entries), 1):
        with origin.trying(f"{place} {number}"):
            for provider in listed(origin.load(entry)):
                with origin.trying(f"{place} {number}"):
                    providers.append(_provider(provider, origin, f"{place} {number}"))
    return providers


def read_embedder(entries: list[Any], origin: Origin) -> Keys:
    """The keys of the one model that serves all `similar` assertions: the first that is named, else the default."""
    models = []
    for entry in entries:
        with origin.trying("the embedding provider"):
            keys = {"id": entry} if isinstance(entry, str) else mapping(entry, "a provider")
            name = re.sub(r":embeddings?:", ":", str(keys.get("id")), count=1)
            model = _provider(keys | {"id": name}, origin, "the embedding provider").model
            if "provider" in model:
                raise EvalkitError(f"'{keys.get('id')}', as embeddings need an OpenAI-compatible address")
            models.append(model)
    if not models:
        origin.notes.append(f"`similar` uses OpenAI's {_EMBEDDER}, as promptfoo does by default.")
        return {"model": _EMBEDDER}
    if any(model != models[0] for model in models):
        origin.lose("the embedding provider", f"all but {models[0]['model']}, which serves every `similar` check")
    return models[0]


def _provider(entry: Any, origin: Origin, place: str) -> Provider:
    keys = {"id": entry} if isinstance(entry, str) else mapping(entry, "a provider")
    if "id" not in keys and len(keys) == 1:
        [(name, settings)] = keys.items()
        settings = mapping(settings, "a provider")
        keys = {"label": settings.get("id")} | settings | {"id": name}
    name, config = str(keys.get("id")), dict(mapping(keys.get("config"), "config"))
    host, _, rest = name.partition(":")
    if host not in _HOSTS or _NOT_CHAT.match(rest):
        safe_name = f"{host}://..." if rest.startswith("//") else name  # An address may hold a key.
        raise EvalkitError(
            f"'{safe_name}' is not a chat model that the import knows (see `provider`, or use a `function` variant)"
        )
    model: Keys = {
        "model": re.sub(r"^(chat|completion|responses|messages)(:|$)", "", rest) or config.pop("model", None)
    }
    if host in _OWN_PROTOCOL:
        model["provider"] = host
    elif host in ("openai", *_AZURE) and rest.startswith("responses:"):
        model["provider"] = "openai-responses"
    if "provider" in model:
        origin.notes.append('Some models need an extra: pip install "prompt-evalkit[providers]".')
    model |= _address(host, model, config, origin, place)
    config |= mapping(config.pop("generationConfig", None), "generationConfig")
    if isinstance(config.get("reasoning"), dict) and config["reasoning"].keys() == {"effort"}:
        config |= config.pop("reasoning")
    if host == "azure":
        config.pop("isReasoningModel", None)  # It picks the name of the token limit, which evalkit finds by itself.
    for key in list(config):
        if key in _SAME or key in _RENAMED:
            model[_RENAMED.get(key, key)] = config.pop(key)
    params = {key: origin.load_nested(origin.load(config.pop(key))) for key in _PARAMS if key in config}
    protocol_params = _PROTOCOL_PARAMS.get(model.get("provider", ""), {})
    params |= {new: config.pop(old) for old, new in protocol_params.items() if old in config}
    if "function_call" in config:  # The older form of tool_choice.
        choice = config.pop("function_call")
        params["tool_choice"] = {"type": "function", "function": choice} if isinstance(choice, dict) else choice
    params |= mapping(config.pop("passthrough", None), "passthrough")
    if params:
        model["params"] = params
    definitions = [*listed(config.pop("tools", None)), *listed(config.pop("functions", None))]
    tools = [tool for entry in definitions for loaded in listed(origin.load(entry)) for tool in _tools(loaded)]
    Model(**model)  # Raises if a setting is not valid.
    origin.lose_keys(place, keys, "id label config prompts")
    origin.lose_keys(place, config, "")
    return Provider(str(keys.get("label") or model["model"]), model, tools, listed(keys.get("prompts")))


def _tools(entry: Any) -> list[Keys]:
    """Tools in Chat Completions form, from that, Anthropic's, Gemini's or the Responses API's."""
    tool = mapping(entry, "a tool")
    if declared := tool.get("functionDeclarations") or tool.get("function_declarations"):
        return [mapping(function, "a tool") for function in listed(declared)]
    if "input_schema" in tool:
        return [
            {key: tool[key] for key in ("name", "description") if key in tool} | {"parameters": tool["input_schema"]}
        ]
    if tool.get("type", "function") != "function" or not tool.keys() & {"function", "name"}:
        raise EvalkitError(f"the provider, as its tool '{tool.get('type') or next(iter(tool), '')}' is not a function")
    return [tool if "function" in tool else {key: value for key, value in tool.items() if key != "type"}]


def _azure_address(endpoint: str | None, model: Keys, version: Any) -> str:
    if endpoint is None:
        raise EvalkitError("the Azure provider, as it has no apiHost")
    endpoint = endpoint.rstrip("/")
    if version is None or "provider" in model:
        return f"{endpoint}/openai/v1"
    return f"{endpoint}/openai/deployments/{model['model']}?api-version={version}"


def _secret_headers(config: Keys, origin: Origin, place: str) -> dict[str, str]:
    """The headers that come from variables. Any other may be a key, so it is never copied."""
    headers = {}
    for header, value in mapping(config.pop("headers", None), "headers").items():
        if named := _KEY_VARIABLE.fullmatch(str(value)):
            headers[header] = named[1]
        else:
            origin.lose(place, f"the header '{header}' (put it in a variable, and name that in headers_env)")
    return headers


def _address(host: str, model: Keys, config: Keys, origin: Origin, place: str) -> Keys:
    address, variable = _HOSTS[host]
    if "apiHost" in config:
        address = f"https://{str(config.pop('apiHost')).removeprefix('https://')}"
        address += "" if host in (*_AZURE, *_OWN_PROTOCOL) else "/v1"
    address = config.pop("apiBaseUrl", address)
    if address is not None:
        try:
            parts = urlsplit(str(address))
            is_plain = parts.scheme in ("http", "https") and parts.hostname and not (parts.username or parts.query)
        except ValueError:
            is_plain = False
        if not is_plain or "{{" in address:
            raise EvalkitError("the provider, as its address is not of the plain form https://host/v1")
    variable = config.pop("apiKeyEnvar", variable)
    usual_variable = provider_named(model.get("provider")).key_variables[0]
    if (key := config.pop("apiKey", None)) is not None:
        if named := _KEY_VARIABLE.fullmatch(str(key)):
            variable = named[1]
        else:
            origin.lose(place, f"the apiKey, which is never copied (set {variable or usual_variable})")
    headers = _secret_headers(config, origin, place)
    if host in _AZURE:
        address = _azure_address(address, model, config.pop("apiVersion", None))
    if address:
        origin.notes.append(f"Requests for one provider go to {address}" + (f", with {variable}." if variable else "."))
    if host in _AZURE:
        headers, variable = headers | {"api-key": str(variable)}, None
    keys = {"base_url": address, "api_key_env": variable, "headers_env": headers}
    return {key: value for key, value in keys.items() if value}
