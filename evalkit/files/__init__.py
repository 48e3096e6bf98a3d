"""Users' files in, rows of cells out."""

from evalkit.files.documents import parse_yaml, read_text, read_yaml
from evalkit.files.grid import Row
from evalkit.files.tables import Source, read_rows

__all__ = ["Row", "Source", "parse_yaml", "read_rows", "read_text", "read_yaml"]
