"""Users' files in, rows of cells out."""

from evalkit.data.files.documents import parse_yaml, read_text, read_yaml
from evalkit.data.files.grid import Cells, Row
from evalkit.data.files.tables import Source, read_rows
