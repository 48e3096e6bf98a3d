"""Do I ship the edited prompt? A decision that can be trusted, for the least money."""

import re
from importlib import import_module
from pathlib import Path

# __init__.pyi lists the public names. Each is imported when first used, which keeps `evalkit --help` quick.
_STUB = Path(__file__).with_suffix(".pyi").read_text("utf-8")
_MODULES = {name: module for module, name in re.findall(r"(?m)^from (\S+) import (\w+)", _STUB)}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("prompt-evalkit")
    if name not in _MODULES:
        raise AttributeError(f"module 'evalkit' has no attribute '{name}'")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
