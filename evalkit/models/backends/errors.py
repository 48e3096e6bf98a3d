"""What an error means, and what to do next. It is the same for every protocol."""

import json
import re
from collections.abc import Mapping
from typing import Any

from evalkit.core.secrets import scrub
from evalkit.core.text import shorten, to_text
from evalkit.models.model import Model
from evalkit.models.request import CallError, Request
from evalkit.models.traffic.rate_limits import DURATION, retry_after, seconds

_NEVER_A_BLOCK = (401, 402, 404, 408, 429)
_UNAVAILABLE = (503, 529)
_GATEWAY_TIMEOUTS = (504, 524)  # The model behind the gateway finishes the reply, and bills it.
_ENDPOINT_IN_ADDRESS = re.compile(r"(/chat/completions|/responses|/messages|/embeddings)/?(\?|$)")

# These are matched in an error's codes and message, in lower case. A message may quote a prompt or list the names of
# models, so no everyday word is enough by itself.
_FILTERED = re.compile(
    "content_filter|content_policy|invalid_prompt|request blocked:|content blocked"
    "|(violat|block|flag|reject|fail).{0,40}moderation(?!-)|moderation(?!-).{0,40}(violat|block|flag|reject|fail)"
)
_MODERATION = re.compile("moderation(?!-)")  # With a hyphen it is part of the name of a model.
_GUARDRAIL = re.compile("(violat|block).{0,40}guardrail|guardrail.{0,60}(violat|block|interven|trigger)")
_OUT_OF_MONEY = re.compile(
    "insufficient_quota|credit_balance|credit balance is too low|(spend|usage|credit)_limit|billing_not"
    "|budget_exceeded|budget has been exceeded|specified api usage limits|crossed budget"
)
_DAILY_LIMIT = re.compile(r"per.?day|\b[tr]pd\b|daily (limit|quota)")
_NO_ACCESS = re.compile("api_key_invalid|invalid_api_key|model_access_denied|unsupported_country")
_FORBIDDEN_KEY = re.compile("permission_(error|denied)|api key|access to (the )?model")
_UNKNOWN_MODEL = re.compile("model_not_found|not a valid model id|invalid model name")
_TOO_LONG = re.compile("context.(length|size)|contextwindowexceeded|prompt is too long")
_CONTEXT_SIZE = re.compile(r"maximum context length is (\d{1,12}) tokens")
_UNSUPPORTED_INPUT = re.compile(r"support (image|file|pdf|audio) input")  # OpenRouter gives a 404 for it.
_OVER_THE_LIMIT = re.compile(r"limit:? (\d{1,12}),? requested:? (\d{1,12})")
_NOT_SUPPORTED = re.compile("unsupported|not support|deprecated")
_ABOUT_SCHEMA = re.compile("response_format|json_object|schema|structured|output_config|output_format|text.format")
_TRY_AGAIN = re.compile(rf"(?:try again|retry) (?:in|after) ({DURATION}|\d{{1,9}}(?= second))")


class HttpError(Exception):
    """The server answered with an error. `body` is its parsed JSON, or else its text."""

    def __init__(self, status: int, body: Any, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        self.status = status
        self.body = body
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}
        self.resend = False  # A backend sets this when it will word the request differently next time.


class BadReply(Exception):
    """An HTTP 200 that is no reply in this protocol, such as a proxy's page. The argument is its body."""


def parse_json(text: str) -> Any:
    """The JSON value, or the text itself, such as a proxy's HTML page."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def raise_if_error(body: Any, headers: Mapping[str, str]) -> None:
    """A gateway such as OpenRouter may put an error in the body of an HTTP 200."""
    if isinstance(body, dict) and body.get("error"):
        raise HttpError(200, body, headers)


def classify(fault: HttpError | BadReply, model: Model) -> CallError:
    if isinstance(fault, BadReply):
        problem = f"{model.base_url} did not send a model's reply: {quoted(fault.args[0], 200)}"
        return CallError("api_error", problem, "retry", maybe_billed=True)
    error = _read_error(fault, model)
    error.headers = fault.headers
    error.unavailable = fault.status in _UNAVAILABLE
    if fault.resend:
        error.action = "resend"
    return error


def blames_schema(request: Request, message: str) -> bool:
    """Whether a 400 may be about evalkit's schema. A server that refuses a cache's marks may speak of JSON too."""
    message = message.lower()
    is_vague = "json" in message and request.shared is None
    return request.schema is not None and "cache" not in message and bool(is_vague or _ABOUT_SCHEMA.search(message))


def _error_fields(body: Any) -> dict[str, Any]:
    """The error object, which servers send bare, under `error`, or inside a list."""
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(error, dict):
        error = error.get("error") or error
    return error if isinstance(error, dict) else {"message": error}


def _read_error(fault: HttpError, model: Model) -> CallError:
    fields = _error_fields(fault.body)
    status = fault.status
    if status == 200 and isinstance(fields.get("code"), int) and fields["code"] >= 400:
        status = fields["code"]  # OpenRouter has sent its 200 by the time that the model behind it fails.
    server_message = _server_message(fields)
    message = f"HTTP {status} for '{model.model}': {server_message}"
    error_text = " ".join([*_codes(fields), server_message]).lower()
    if "token_limit_exceeded" in error_text and model.backend == "batch":
        return CallError("batch_queue_full", message)
    if _is_block(status, error_text, fields):
        return CallError("refused", message)
    if error := _hopeless(status, error_text, message, model) or _too_large(status, error_text, message, model):
        return error
    wait = retry_after(fault.headers) or _wait_in_body(fields, error_text)
    if status == 429:
        return CallError("rate_limit", message, "slow_down", wait)
    if status in (200, 408, 409, 499) or status >= 500:
        return CallError("api_error", message, "retry", wait, maybe_billed=status in _GATEWAY_TIMEOUTS)
    if status == 403:
        return CallError("forbidden", message, "doubt")
    if status < 400:
        target = quoted(fault.headers.get("location", "another address"), 200)
        return CallError("bad_request", f"{message}. It redirects to {target}, so correct base_url", "stop")
    if setting := _refused_setting(error_text, model):
        refusal = CallError("bad_request", f"{message}. Remove or change the model's {setting}", "stop")
    else:
        refusal = CallError("bad_request", message, "doubt")
    refusal.server_message = server_message
    return refusal


def quoted(value: Any, length: int) -> str:
    """Secrets are removed first, as half of one is no longer recognised."""
    return shorten(scrub(to_text(value)), length)


def _server_message(fields: dict[str, Any]) -> str:
    if not any(fields.values()):
        return "no message"
    text = quoted(fields.get("message") or fields.get("detail") or fields, 400).rstrip(". \n")
    metadata = fields.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter keeps the provider's own words there.
        text = f"{text}: {quoted(metadata['raw'], 400).strip()}"
    parameter = str(fields.get("param") or "")
    return text if parameter in text else f"{text} ({parameter})"


def _is_block(status: int, error_text: str, fields: dict[str, Any]) -> bool:
    """Whether a filter or a guardrail refused the content. That is cached as the answer, so it must be certain."""
    if status in _NEVER_A_BLOCK or status > 500 or _NO_ACCESS.search(error_text) or _UNKNOWN_MODEL.search(error_text):
        return False
    metadata = fields.get("metadata")
    is_flagged = isinstance(metadata, dict) and bool(metadata.keys() & {"reasons", "flagged_input"})
    if status == 403 and (is_flagged or _MODERATION.search(error_text)):
        return True
    return bool(_GUARDRAIL.search(error_text) or (status != 500 and _FILTERED.search(error_text)))


def _hopeless(status: int, error_text: str, message: str, model: Model) -> CallError | None:
    """The error with its cure, if every request to the model would probably get it."""
    if status == 402 or _OUT_OF_MONEY.search(error_text):
        return CallError("quota_exhausted", f"{message}. Check the account's billing and limits", "stop")
    if status == 429 and _DAILY_LIMIT.search(error_text):
        cure = "That is a limit for the day: run again when it has reset"
        return CallError("quota_exhausted", f"{message}. {cure}", "stop")
    if status == 401 or _NO_ACCESS.search(error_text):
        return CallError("auth", message, "stop")
    if status == 403 and _FORBIDDEN_KEY.search(error_text):
        return CallError("auth", message, "confirm")
    check_name = f"{message}. Check the model's name, and {model.base_url}"
    if _UNKNOWN_MODEL.search(error_text):
        return CallError("model_not_found", check_name, "stop")
    if status == 404 and not _UNSUPPORTED_INPUT.search(error_text):
        if endpoint := _ENDPOINT_IN_ADDRESS.search(model.base_url or ""):
            check_name = f"{message}. Remove {endpoint[1]} from base_url, as evalkit adds it"
        return CallError("model_not_found", check_name, "confirm")
    return None


def _too_large(status: int, error_text: str, message: str, model: Model) -> CallError | None:
    """The error of a request that exceeds a limit. It stops the model if `max_tokens` alone does."""
    sizes = _OVER_THE_LIMIT.search(error_text)
    if _TOO_LONG.search(error_text):
        error, limit = CallError("context_length", message), _CONTEXT_SIZE.search(error_text)
    elif status == 413 or "request too large" in error_text or (sizes and int(sizes[2]) > int(sizes[1])):
        error, limit = CallError("request_too_large", f"{message}. Lower max_tokens, or shorten the prompt"), sizes
    else:
        return None
    if limit and model.max_tokens and model.max_tokens >= int(limit[1]):
        cure = f"No request fits with max_tokens: {model.max_tokens}, so lower it"
        return CallError(error.kind, f"{message}. {cure}", "stop")
    return error


def _refused_setting(error_text: str, model: Model) -> str | None:
    if not _NOT_SUPPORTED.search(error_text):
        return None
    names = model.parameters().keys() & {"temperature", "top_p", "seed", "stop", "reasoning_effort"}
    return next((name for name in sorted(names) if re.search(rf"\b{name}\b", error_text)), None)


def _details(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """Gemini's `details` are a list, and Anthropic's one object."""
    details = fields.get("details")
    return [each for each in (details if isinstance(details, list) else [details]) if isinstance(each, dict)]


def _codes(fields: dict[str, Any]) -> list[str]:
    codes = [fields.get(name) for name in ("type", "code", "status")]
    for detail in _details(fields):
        codes += [detail.get(name) for name in ("reason", "error_code", "violations")]
    return [to_text(code) for code in codes if code]


def _wait_in_body(fields: dict[str, Any], error_text: str) -> float:
    delays = [seconds(str(detail["retryDelay"])) for detail in _details(fields) if "retryDelay" in detail]
    return max(delays or [seconds(phrase) for phrase in _TRY_AGAIN.findall(error_text)], default=0.0)
