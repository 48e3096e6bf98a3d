"""Other tools' configurations as suites."""

from evalkit.importers.promptfoo import Imported, import_promptfoo

__all__ = ["Imported", "import_promptfoo"]
