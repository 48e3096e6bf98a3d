"""`evalkit init --from`: a first suite from the user's own prompt and logs."""

from collections.abc import Sequence
from pathlib import Path

from evalkit.core.errors import EvalkitError
from evalkit.core.frames import records
from evalkit.core.instructions import instructions_in
from evalkit.core.prompt_text import PromptText
from evalkit.core.templates import variables
from evalkit.core.text import notify, plural, some, to_json
from evalkit.data.case_file import CaseFile
from evalkit.data.files import read_text
from evalkit.runner.plan import resolve
from evalkit.runner.session import Options
from evalkit.runner.suite_file import SuiteFile
from evalkit.workflows.collect.collect import collect
from evalkit.workflows.coverage.draft import draft as draft_cases
from evalkit.workflows.coverage.run import Target
from evalkit.workflows.starter_project import BASELINE_PROMPT, write_project

_SUITE = """\
# Run with `evalkit run`. Set OPENAI_API_KEY, and OPENAI_BASE_URL for another provider, in .env or the environment.
name: {name}
cases: cases.csv
models:  # A reasoning model's hidden thinking counts against max_tokens. You pay only for the tokens used.
  bot: {{model: {bot}, max_tokens: 8000, timeout: 300}}
  grader: {{model: {grader}, max_tokens: 8000, timeout: 300}}
variants:  # The first is the baseline. v2 starts as a copy, for you to edit.
  v1: {{model: bot, system_file: prompts/v1.md}}
  v2: {{model: bot, system_file: prompts/v2.md}}
scorers:  # The judge sees the baseline's prompt, and each case's `expected` and `rubric`, where it has them.
  quality: {{type: judge, model: grader, pass_at: 7}}
  follows: {{type: instructions, model: grader}}  # Each instruction of the prompt is a test.
run: {{budget_usd: 2}}
gate: true
"""
_GREETING = {"case_id": "greeting", "input": "Hello, what can you help me with?"}  # A suite needs one case.


def write_first_suite(folder: Path, prompt: Path, logs: Sequence[Path], model: str | None, draft: bool) -> list[Path]:
    """The suite works without drafts, so a failure to make them, such as a missing key, is only reported."""
    text = read_text(prompt)
    if not instructions_in(PromptText(text)):
        raise EvalkitError(f"{prompt} has no instructions to test." if text.strip() else f"{prompt} is empty.")
    cases = records(collect(list(logs))) if logs else [_GREETING]
    suite = _SUITE.format(
        name=to_json(folder.resolve().name or prompt.stem),
        bot=to_json(model or "gpt-6-luna"),
        grader=to_json(model or "gpt-6.2-sol"),
    )
    files = {"suite.yaml": suite, "cases.csv": "", BASELINE_PROMPT: text, "prompts/v2.md": text}
    written = write_project(folder, files, original=prompt)
    notify(f"Note: the suite tests {folder / BASELINE_PROMPT}, a copy of {prompt}. Keep the two the same.")
    CaseFile(folder / "cases.csv").add(cases)
    if missing := sorted(variables(text) - {"input"}):
        notify(f"Warning: the prompt uses {some(missing)}. Add that to {folder / 'cases.csv'}, as a column each.")
    elif draft and _add_drafts(folder, verified_only=bool(logs)):
        return [*written, folder / "drafts.csv"]
    command = f"evalkit draft {folder / 'suite.yaml'} --model grader -o {folder / 'drafts.csv'}"
    notify(f"To get cases for the prompt's lines: {command}")
    return written


def _add_drafts(folder: Path, verified_only: bool) -> bool:
    suite = folder / "suite.yaml"
    try:
        # By this scorer, a draft is verified only if it fails without its line.
        target = Target(resolve(SuiteFile.read(suite), suite), variant=None, scorer="quality")
        drafts = draft_cases(target, Options(wait=True), "grader", per_line=3, out=folder / "drafts.csv")
    except EvalkitError as error:
        notify(f"Warning: the suite has no drafted cases: {error}")
        return False
    chosen = [case for case in records(drafts) if case["verified"] or not verified_only]
    CaseFile(folder / "cases.csv").add(chosen)
    notify(f"Added {plural(len(chosen), 'model-written case')} to {folder / 'cases.csv'}.")
    return len(drafts) > 0
