"""A prompt that is kept in Python, named as `FILE.py:NAME`. Nothing here runs the file."""

import ast
import re
from pathlib import Path

from evalkit.core.errors import EvalkitError


def split_name(path: Path) -> tuple[Path, str | None]:
    """The file, and the name in it if the path is written as `FILE.py:NAME`."""
    match = re.fullmatch(r"(.+\.py)::?([\w.]+)", path.name)
    return (path.with_name(match[1]), match[2]) if match else (path, None)


def _literal(source: str, name: str, file: Path) -> ast.Constant | None:
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise EvalkitError(f"{file} is not valid Python: {error}.") from None
    stores = [node for node in ast.walk(module) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    targets = [node for node in stores if node.id == name]
    imports = [node for node in ast.walk(module) if isinstance(node, ast.alias)]
    replacing = [node for node in imports if (node.asname or node.name) in (name, "*")]
    is_final = len(targets) == 1 and all(node.lineno < targets[0].lineno for node in replacing)
    for statement in module.body if is_final else []:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and targets[0] in ast.iter_child_nodes(statement):
            value = statement.value
            return value if isinstance(value, ast.Constant) and isinstance(value.value, str) else None
    return None


def literal_text(source: str, name: str, file: Path) -> str | None:
    """The text of `name`, if it is assigned once, at the top of the module, from a plain string literal."""
    literal = _literal(source, name, file)
    return None if literal is None else str(literal.value)


def with_literal(source: str, name: str, text: str, file: Path) -> str:
    """The file's source with `text` as the value of `name`. Every other character stays as it is."""
    literal = _literal(source, name, file)
    if literal is None:
        raise EvalkitError(f"{name} in {file} is not one plain string literal, so it cannot be rewritten. Edit it.")
    lines = source.encode().splitlines(keepends=True)  # Python counts columns in bytes.
    start = len(b"".join(lines[: literal.lineno - 1])) + literal.col_offset
    end = len(b"".join(lines[: (literal.end_lineno or 1) - 1])) + (literal.end_col_offset or 0)
    before, old, after = (
        b"".join(lines)[part].decode() for part in (slice(start), slice(start, end), slice(end, None))
    )
    quotes = '"""' if "\n" in text or old.endswith(('"""', "'''")) else '"'
    escaped = "".join(letter if letter in "\n\t" else repr(letter)[1:-1] for letter in text)
    escaped = re.sub(r'"(?="|\Z)' if quotes == '"""' else '"', r'\\"', escaped)
    opening = "\\\n" if re.match(r"""['"]{3}\\\r?\n""", old) else ""
    written = quotes + opening + escaped + quotes
    return before + (written.replace("\n", "\r\n") if "\r\n" in source else written) + after
