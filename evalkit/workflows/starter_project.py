"""`evalkit init`: a small project that works as it is written."""

from pathlib import Path

from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify, to_json
from evalkit.data.files import read_text
from evalkit.data.storage import write_file

_STARTER = Path(__file__).parent / "starter"
_IGNORED = (".env", ".evalkit/", "runs/", "history.html")
_WORKFLOW = ".github/workflows/evalkit.yml"
_KEYLESS = '          extras: local\n          key-env: ""\n'
_COPY_CHECK = """\
      # The suite tests a copy of your prompt. To test the file itself, name it in the suite and delete this step.
      - name: Check that the tested prompt is the real one
        if: ${{{{ !cancelled() }}}}
        env:
          REAL: {real}
          COPY: {copy}
        run: |
          diff -u --strip-trailing-cr -- "$COPY" "$REAL" && exit 0
          echo "::error title=evalkit::$REAL was not tested, as it differs from $COPY. Give both the same text."
          exit 1
"""
BASELINE_PROMPT = "prompts/v1.md"


def write_starter(folder: Path, local: bool, classification: bool = False) -> list[Path]:
    sources = {
        "suite.yaml": "suite.local.yaml" if local else "suite.api.yaml",
        **{name: name for name in ("cases.csv", "prompts/v1.md", "prompts/v2.md", "compare.ipynb")},
    }
    if classification:
        sources = {name: f"classification/{source}" for name, source in sources.items()}
    return write_project(folder, {name: (_STARTER / path).read_text("utf-8") for name, path in sources.items()}, local)


def write_project(folder: Path, files: dict[str, str], local: bool = False, original: Path | None = None) -> list[Path]:
    """The files, and a workflow. Nothing is overwritten. An existing .gitignore gains the lines that it lacks.

    `original` is the user's own file, of which the baseline's prompt is a copy.
    """
    texts = files | {_WORKFLOW: (_STARTER / "workflow.yml").read_text("utf-8")}
    if taken := [str(folder / name) for name in texts if (folder / name).exists()]:
        raise EvalkitError(f"init would overwrite {', '.join(taken)}. Give it a new folder.")
    if local:
        texts[_WORKFLOW] = texts[_WORKFLOW].partition("        env:\n")[0] + _KEYLESS
    here = folder.resolve()
    root = next((parent for parent in (here, *here.parents) if (parent / ".git").exists()), here)
    if root != here:
        suite = to_json((here.relative_to(root) / "suite.yaml").as_posix())
        texts[_WORKFLOW] = texts[_WORKFLOW].replace("suite: suite.yaml", f"suite: {suite}")
        notify(f"Note: move {folder / _WORKFLOW} to {root / _WORKFLOW}. GitHub looks only at the repository's root.")
    if original and original.resolve().is_relative_to(root):
        real, copy = (path.relative_to(root).as_posix() for path in (original.resolve(), here / BASELINE_PROMPT))
        texts[_WORKFLOW] += _COPY_CHECK.format(real=to_json(real), copy=to_json(copy))
    written = [write_file(folder / name, text) for name, text in texts.items()]
    ignore = folder / ".gitignore"
    lines = read_text(ignore).splitlines() if ignore.exists() else []
    lines += [line for line in _IGNORED if line not in lines]
    return [*written, write_file(ignore, "\n".join(lines) + "\n")]
