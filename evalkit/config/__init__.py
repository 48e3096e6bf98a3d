"""The suite file, and the plan that it resolves to."""

from evalkit.config.plan import Plan, resolve
from evalkit.config.suite_file import Settings, SuiteFile

__all__ = ["Plan", "Settings", "SuiteFile", "resolve"]
