"""Other tools' configurations as suites."""

from evalkit.workflows.promptfoo.importer import Imported, import_promptfoo

__all__ = ["Imported", "import_promptfoo"]
