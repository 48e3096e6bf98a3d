"""`evalkit init`: a small project that works as it is written."""

from pathlib import Path

from evalkit.errors import EvalkitError
from evalkit.store import write_file

_STARTER = Path(__file__).parent / "starter"
_IGNORED = (".env", ".evalkit/", "runs/")


def write_starter(folder: Path, local: bool) -> list[Path]:
    """Nothing is overwritten. An existing .gitignore gains the lines that it lacks."""
    sources = {
        "suite.yaml": "suite.local.yaml" if local else "suite.api.yaml",
        ".github/workflows/evalkit.yml": "workflow.yml",
    } | {name: name for name in ("cases.csv", "prompts/v1.md", "prompts/v2.md", "compare.ipynb")}
    if taken := [str(folder / name) for name in sources if (folder / name).exists()]:
        raise EvalkitError(f"init would overwrite {', '.join(taken)}. Give it a new folder.")
    written = [write_file(folder / name, (_STARTER / source).read_text("utf-8")) for name, source in sources.items()]
    ignore = folder / ".gitignore"
    lines = ignore.read_text("utf-8").splitlines() if ignore.exists() else []
    lines += [line for line in _IGNORED if line not in lines]
    return [*written, write_file(ignore, "\n".join(lines) + "\n")]
