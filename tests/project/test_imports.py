"""No module imports itself through others, whether at its top, in a function's body or only for type checkers."""

import graphlib
import subprocess
import sys

import grimp
import pytest


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("evalkit", cache_dir=None)


def test_there_is_no_import_cycle(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_only_the_commands_use_the_lazy_names_which_could_hide_a_cycle(graph):
    assert {module.split(".")[1] for module in graph.find_modules_that_directly_import("evalkit")} == {"cli"}


def test_the_commands_load_no_heavy_library_until_one_runs():
    code = "import sys, evalkit.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pandas", "numpy", "pydantic", "jinja2"} & set(loaded)
