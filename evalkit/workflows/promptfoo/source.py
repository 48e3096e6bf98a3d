"""The folder that is being imported: its files, and the list of what is left behind."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalkit.core.content import map_texts
from evalkit.core.errors import EvalkitError
from evalkit.core.text import shorten, some, to_text
from evalkit.data.files import read_text, read_yaml
from evalkit.data.files.cells import plain
from evalkit.data.files.documents import json_values

_CODE = re.compile(r"(?i)^(exec|python|golang|ruby|package):|\.([cm]?[jt]s|py|rb|go|sh|bash|ps1|exe)(:[\w.]+)?$")
IMAGES_AND_PDFS = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")
_LONGEST_PATH = 255


Keys = dict[str, Any]  # A part of the config, or of the suite that it becomes.


def listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def is_file(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("file://")


def mapping(value: Any, what: str) -> Keys:
    if value is not None and not isinstance(value, dict):
        raise EvalkitError(f"{what} should have named keys, but is {shorten(to_text(value), 40)}")
    return value or {}


class PastLimit(EvalkitError):
    """It stops the whole import: a suite that lacks most of its tests would look complete."""


@dataclass
class Origin:
    folder: Path
    config: Keys
    default_test: Keys = field(default_factory=dict)
    used: set[str] = field(default_factory=set)  # The variables that the prompts need.
    losses: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)
    typed: dict[str, bool] = field(default_factory=dict)  # Whether a variable is always a number or a truth value.
    tool_schemas: Keys = field(default_factory=dict)  # Of the providers' tools, by name.
    embedders: list[Any] = field(default_factory=list)  # The providers that `similar` assertions name.
    file_variables: set[str] = field(default_factory=set)  # Those that load an image or PDF in some test.
    text_variables: set[str] = field(default_factory=set)  # Those that hold anything else in some test.
    copies: dict[str, Path] = field(default_factory=dict)  # The images and PDFs, by their names in the new folder.

    def lose(self, place: str, what: str) -> None:
        self.losses[what.rstrip(".")].append(place)

    def lose_keys(self, place: str, keys: Keys, carried: str) -> None:
        for key in keys:
            if key not in carried.split() and keys[key] is not None:
                self.lose(place, f"the key '{key}'")

    @contextmanager
    def trying(self, place: str) -> Iterator[None]:
        """Whatever cannot be read inside is listed, and the import goes on."""
        try:
            yield
        except PastLimit:
            raise
        except EvalkitError as error:
            self.lose(place, str(error))

    def left_behind(self) -> list[str]:
        return [f"{some(list(dict.fromkeys(places)), 3)}: {what}." for what, places in self.losses.items()]

    def paths(self, reference: str, anywhere: bool = False) -> list[Path]:
        """The files that a path or a pattern names. Only the config's prompts and tests may lie `anywhere`."""
        name = reference.removeprefix("file://")
        if _CODE.search(name):
            raise EvalkitError(f"{reference} is code, which is not run")
        if "://" in name:
            raise EvalkitError(f"{name.partition('?')[0]} is not a local file; download it and name the copy")
        if "\x00" in name or "{{" in name or len(name) > _LONGEST_PATH:
            raise EvalkitError(f"{shorten(reference, 80)} is not a plain path")
        if (self.folder / name).is_dir():
            name = f"{glob.escape(name.rstrip('/'))}/*"
        is_pattern = re.search(r"[*?\[]", name) and not (self.folder / name).exists()
        if is_pattern and (Path(name).is_absolute() or (".." in Path(name).parts and "**" in name)):
            raise EvalkitError(f"{reference} searches outside the config's folder")
        names = sorted(glob.glob(name, root_dir=self.folder, recursive=True)) if is_pattern else [name]  # noqa: PTH207
        for code in filter(_CODE.search, names):
            self.lose(reference, f"{code} is code, which is not run")
        paths = [self.folder / name for name in names if not (_CODE.search(name) or (self.folder / name).is_dir())]
        if not paths:
            raise EvalkitError(f"no file that can be read matches {reference}")
        for path in paths:
            if path.resolve().name.startswith("."):
                raise EvalkitError(f"{reference} is a hidden file, which is not read")
            if not path.resolve().is_relative_to(self.folder.resolve()):
                if not anywhere:
                    raise EvalkitError(f"{reference} is outside the config's folder, and is not read")
                self.notes.append(f"{path} is outside the config's folder. The config names it, so it was copied.")
        return paths

    def load(self, value: Any) -> Any:
        """What a `file://` or a `$ref` stands for; any other value as it is."""
        if isinstance(value, dict) and isinstance(reference := value.get("$ref"), str):
            name, _, pointer = reference.partition("#")
            target = self.load(f"file://{name}") if name else self.config
            for key in filter(None, pointer.split("/")):
                if not isinstance(target, dict) or key not in target:
                    raise EvalkitError(f"the $ref {reference} leads nowhere")
                target = target[key]
            return target
        if not is_file(value):
            return value
        values = [read_document(path) for path in self.paths(value)]
        return values[0] if len(values) == 1 else values

    def load_nested(self, value: Any) -> Any:
        """The value with each `file://` inside it loaded."""
        return map_texts(value, self.load)


def read_document(path: Path) -> Any:
    """YAML, JSON and JSON Lines as values; anything else as text."""
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return plain(read_yaml(path))
    if suffix in (".json", ".jsonl"):
        values = [plain(value) for _, value in json_values(read_text(path), str(path))]
        return values[0] if suffix == ".json" and len(values) == 1 else values
    if suffix in (*IMAGES_AND_PDFS, ".mp3", ".wav", ".mp4"):
        raise EvalkitError(f"{path.name} is not text")
    return read_text(path).replace("\r\n", "\n").strip()
