"""The run folder: run.json, the tables, and reading and writing them whole."""

from evalkit.data.run_tables import error_kinds, table
from evalkit.data.storage.run_folder import claim, read, read_info, runs_in, write, write_file
from evalkit.data.storage.run_info import ALL_TRIED, FINISHED, FORMAT, RunData, RunInfo, SuiteInfo
