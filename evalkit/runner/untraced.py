"""A suite that is built in Python has no file in git. Only what it names can be looked up at a ref."""

import inspect
import os
import sys
from pathlib import Path
from typing import Any

from evalkit.core.errors import EvalkitError
from evalkit.core.extension import Extension, extension_of
from evalkit.core.project.reads import own_modules
from evalkit.core.spec import import_name
from evalkit.variants.function import Function
from evalkit.variants.prompt import Prompt
from evalkit.variants.tools import ToolLike


def _refusal(what: str, ref: str, cure: str) -> EvalkitError:
    return EvalkitError(f"{what} cannot be traced to {ref}, so the edit would be compared with itself. {cure}")


def function_keys(variant: Function, ref: str) -> dict[str, Any]:
    """The keys by which a suite file would give this variant."""
    instance = extension_of(variant.function)
    if instance is None:
        return dict(variant) | {"function": _name_of(variant.function, ref)}
    settings = {key: getattr(instance, key) for key in instance.model_fields_set}
    has_text = any(not isinstance(value, int | float | None) for key, value in settings.items() if key != "version")
    if has_text or type(instance).__init__ is not Extension.__init__:
        cure = f'Make them the defaults of the class, or write type: "{import_name(instance)}" in a suite file.'
        raise _refusal(f"the settings of this {type(instance).__name__}", ref, cure)
    return {"type": _name_of(type(instance), ref), "settings": settings}


def named_tool(tool: ToolLike, ref: str) -> ToolLike:
    if isinstance(tool, dict):
        return tool | {"run": _name_of(tool["run"], ref)} if "run" in tool else tool
    return _name_of(tool, ref)


def _name_of(function: Any, ref: str) -> str:
    if isinstance(function, str):
        return function
    name = import_name(function)
    module, _, attribute = name.partition(":")
    if module == "__main__" or inspect.getattr_static(sys.modules.get(module), attribute, None) is not function:
        cure = 'Define it at the top of a module in the repository, and write "package.module:name" in its place.'
        raise _refusal(f"'{name}'", ref, cure)
    return name


def check_prompt(prompt: Prompt, ref: str) -> list[str]:
    """Refuse a prompt that is given as text. Gives the keys of any lesser text, which both sides must share."""
    for key, text in (("system", prompt.system), ("user", prompt.user)):
        place = _constant_holding(text) if text else None
        if text and (place or key == "system" or prompt.system_file is None):
            cure = f'Write {key}_file="{place or "FILE.py:NAME"}" in place of {key}=, or name a text file there.'
            raise _refusal(f"the {key} text", ref, cure)
    if not (prompt.system_file or prompt.user_file):
        raise _refusal("a prompt with no file", ref, 'Write system_file="FILE.py:NAME", or use a suite file.')
    return [key for key in ("user", "messages") if getattr(prompt, key)]


def _constant_holding(text: str) -> str | None:
    """`FILE.py:NAME`. Python lists modules as their import ends, so the one that defines it comes first."""
    places = [
        f"{Path(os.path.relpath(file)).as_posix()}:{name}"
        for file, module in own_modules()
        for name, value in list(vars(module).items())
        if value is text and not name.startswith("__")
    ]
    return places[0] if places else None
