"""A user's install, outside the checkout, and one beside the older libraries that hosted notebooks have."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from helpers import ROOT


def sh(*arguments):
    return subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_then_run_from_a_clean_install(server, source):
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        sh(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT)
        (target,) = Path("dist").glob("*.whl")
    sh(sys.executable, "-m", "venv", "env")
    sh("env/bin/pip", "install", "-q", target)
    installed = sh("env/bin/pip", "freeze").lower()
    assert not any(name in installed for name in ("torch", "jupyter", "ipykernel"))
    sh("env/bin/evalkit", "init")
    assert "inconclusive" in sh("env/bin/evalkit", "run")
    assert len(server.to("gpt-6-luna")) == 42


@pytest.mark.slow
def test_the_tests_pass_at_the_dependency_floors():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    floors = [line.replace(">=", "==") for line in dependencies if re.match(r"(pandas|plotly|pyarrow)\b", line)]
    assert len(floors) == 3
    sh(sys.executable, "-m", "venv", "env")
    sh("env/bin/pip", "install", "-q", f"{ROOT}[dev]", *floors)
    subprocess.run([Path("env/bin/python").absolute(), "-m", "pytest", "-q", "-n", "2"], cwd=ROOT, check=True)


def test_no_code_uses_the_dtype_that_turns_nulls_into_words_in_pandas_2():
    uses = [
        f"{path.relative_to(ROOT)}: {line.strip()}"
        for path in (ROOT / "evalkit").rglob("*.py")
        for line in path.read_text("utf-8").splitlines()
        if re.search(r'(astype\(|dtype=)"str"', line)
    ]
    assert not uses, "use text_dtype() from evalkit.core.frames"
