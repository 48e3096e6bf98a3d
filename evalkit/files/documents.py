"""Whole files as text or as YAML."""

from pathlib import Path
from typing import Any

import yaml

from evalkit.errors import EvalkitError


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise EvalkitError(f"cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise EvalkitError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise EvalkitError(f"{path} is not valid YAML: {error}") from None
