"""Users' files in, rows of cells out."""

from evalkit.files.documents import read_text, read_yaml
from evalkit.files.tables import Row, Source, read_rows

__all__ = ["Row", "Source", "read_rows", "read_text", "read_yaml"]
