"""The keys and files of the suite that an import writes."""

import re
from collections.abc import Container
from typing import Any

import yaml

from evalkit.core.text import fold, plural, some, to_json, to_text
from evalkit.data.files.cells import plain
from evalkit.data.headers import USUAL_HEADERS, is_named
from evalkit.data.nested import structured
from evalkit.runner.suite_file import Settings
from evalkit.workflows.promptfoo.cases import CHECKS
from evalkit.workflows.promptfoo.providers import Provider, read_embedder, read_providers
from evalkit.workflows.promptfoo.source import Keys, Origin, listed, mapping
from evalkit.workflows.promptfoo.templates import Template


def assemble(
    templates: list[Template], providers: list[Provider], rows: list[Keys], origin: Origin
) -> tuple[Keys, dict[str, str]]:
    files = {"cases.jsonl": "".join(to_json(plain(row)) + "\n" for row in rows)}
    suite: Keys = {"name": _slug(to_text(origin.config.get("description") or "promptfoo"), ())}
    suite |= {"cases": _cases_key(rows), "models": {}}
    suite["variants"] = _variants(templates, providers, suite["models"], files)
    labels = [template.label for template in templates]
    for provider in providers:
        if unknown := [to_text(label) for label in provider.prompts if label not in labels]:
            origin.lose(provider.label, f"its choice of the prompts {some(unknown)}, as no prompt has such a label")
    suite["scorers"] = _scorers(rows, suite["models"], origin)
    with origin.trying("evaluateOptions"):
        suite |= _run_key(origin)
    files["suite.yaml"] = yaml.safe_dump(suite, sort_keys=False, allow_unicode=True, width=120)
    return suite, files


def _slug(label: str, taken: Container[str]) -> str:
    base = name = re.sub(r"[^\w.]+", "-", label.lower())[:60].strip(".-") or "unnamed"
    number = 1
    while name in taken:
        number += 1
        name = f"{base}-{number}"
    return name


def _cases_key(rows: list[Keys]) -> Any:
    """Variables such as `question` and `query` would both be taken for the input: name the first."""
    names = list(dict.fromkeys(fold(name) for row in rows for name in row))
    rivals = {role: [name for name in names if name in usual] for role, usual in USUAL_HEADERS.items()}
    columns: dict[str, str | None] = {
        role: headers[0] for role, headers in rivals.items() if len(headers) > 1 and role not in names
    }
    columns |= {role: role for role, headers in rivals.items() if headers and role in names and role != "case_id"}
    for role in ("context", "expected"):  # A variable such as `target` is only a variable.
        if role not in names and not rivals[role] and any(is_named(name, role) for name in names):
            columns[role] = None
    for row in rows:  # An object goes into the prompt whole, as in promptfoo.
        for name, cell in row.items():
            if fold(name) in ("input", *USUAL_HEADERS["input"]) and isinstance(structured(cell), dict):
                columns.setdefault("input", "input" if "input" in names else name)
    return {"path": "cases.jsonl", "columns": columns} if columns else "cases.jsonl"


def _variants(templates: list[Template], providers: list[Provider], models: Keys, files: dict[str, str]) -> Keys:
    prompts: dict[str, tuple[str, Keys]] = {}
    for template in templates:
        name = _slug(template.label, prompts)
        keys: Keys = {"messages": template.messages} if template.messages else {}
        for role, text, ending in (("system", template.system, "_system.txt"), ("user", template.user, ".txt")):
            if text is not None:
                stem = _slug(name, {other.removeprefix("prompts/").removesuffix(ending) for other in files})
                keys[f"{role}_file"] = file = f"prompts/{stem}{ending}"
                files[file] = text + "\n"  # A template loses its last line end.
        prompts[name] = template.label, keys
    variants: Keys = {}
    for provider in providers:
        model = _slug(provider.label, {*models, "local"})
        models[model] = provider.model
        chosen = {name: keys for name, (label, keys) in prompts.items() if label in provider.prompts}
        for name, keys in (chosen or {name: keys for name, (_, keys) in prompts.items()}).items():
            if len(providers) == 1:
                label = name
            elif len(prompts) == 1:
                label = model
            else:
                label = f"{name} {model}"
            tools = {"tools": provider.tools} if provider.tools else {}
            variants[_slug(label, variants)] = {"model": model, **keys, **tools}
    return variants


def _scorers(rows: list[Keys], models: Keys, origin: Origin) -> Keys:
    kinds = {check["type"] for row in rows for check in row[CHECKS]}
    if kinds and (bare := sum(not row[CHECKS] for row in rows)):
        origin.notes.append(f"{plural(bare, 'case')} without a check will not be scored.")
    if origin.tool_schemas and (on_text := sorted(kinds - {"tool_call", "judge"})):
        origin.notes.append(
            f"The checks {', '.join(on_text)} see only an answer's text, where promptfoo shows them its tool calls "
            "too. Rewrite those that are about a call as `tool_call`."
        )
    named = (origin.default_test.get("options") or {}).get("provider")
    by_task = named if isinstance(named, dict) and named.keys() & {"text", "embedding"} else {"text": named}
    checks = {"type": "checks"}
    if "similar" in kinds:
        checks["embedding_model"] = embedder = _slug("embedder", models)
        models[embedder] = read_embedder([*origin.embedders, *listed(by_task.get("embedding"))], origin)
    if kinds and "judge" not in kinds:
        return {"checks": checks}
    graders = read_providers(by_task.get("text"), origin, "grader")
    grader = _slug("grader", models)
    if graders:
        models[grader] = graders[0].model
    else:
        first = next(iter(models.values()))
        where = ("model", "provider", "base_url", "api_key_env", "headers_env")
        models[grader] = {key: first[key] for key in where if key in first}
        origin.notes.append(f"{first['model']} is the grader too. A stronger model under `models` is a better judge.")
    if kinds:
        return {"checks": checks | {"model": grader}}
    origin.notes.append("No assertion was carried over, so a general judge scores the answers.")
    return {"quality": {"type": "judge", "model": grader}}


def _run_key(origin: Origin) -> Keys:
    options = mapping(origin.config.get("evaluateOptions"), "evaluateOptions")
    origin.lose_keys("evaluateOptions", options, "repeat maxConcurrency")
    names = {"repeat": "repeats", "maxConcurrency": "concurrency"}
    run = {new: options[old] for old, new in names.items() if old in options}
    Settings(**run)  # Raises if a setting is not valid.
    return {"run": run} if run else {}
