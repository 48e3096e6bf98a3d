"""Commands that start a project and run a suite."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

import evalkit as ek
from evalkit.cli import options
from evalkit.cli.options import SUITE, show, show_record

app = typer.Typer()
_Limit = Annotated[int | None, typer.Option(metavar="N", help="Only the first N cases.")]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    local: Annotated[bool, typer.Option("--local", help="Use local models, which need no key.")] = False,
    classification: Annotated[
        bool, typer.Option("--classification", help="Start from a prompt that labels messages, with no judge.")
    ] = False,
    prompt: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Start from your own system prompt.")
    ] = None,
    logs: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="With --from: collect cases from this.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="With --from: the model that answers and judges.")] = None,
    no_draft: Annotated[bool, typer.Option("--no-draft", help="With --from: call no model to draft cases.")] = False,
) -> None:
    """Write a working suite, with its dataset, prompts, notebook and workflow."""
    if prompt is None:
        if logs or model or no_draft:
            raise ek.EvalkitError("--logs, --model and --no-draft go with --from, which names your prompt's file.")
        from evalkit.workflows.starter_project import write_starter

        written = write_starter(folder, local, classification)
    else:
        if local or classification:
            raise ek.EvalkitError("--from does not go with --local or --classification, which have their own prompts.")
        from evalkit.workflows.first_suite import write_first_suite

        written = write_first_suite(folder, prompt, logs or [], model, draft=not no_draft)
    for path in written:
        show(path)
    show(f"\nNext: {_first_step(folder, local)}, then: evalkit run {folder / SUITE}")


def _first_step(folder: Path, local: bool) -> str:
    if local:
        return "install the `local` extra"
    if os.environ.get("OPENAI_API_KEY") or (folder / ".env").exists():
        return "read suite.yaml and its cases"
    return "set OPENAI_API_KEY, in the environment or in .env"


@app.command()
@options.takes(options.CACHING)
def estimate(
    suite: options.SuiteArgument = SUITE,
    as_json: options.JsonOption = False,
    limit: _Limit = None,
    only: options.OnlyOption = None,
    **shared: Any,
) -> None:
    """Show the calls and dollars that a run would still pay. Calls no model."""
    show_record(ek.Suite.from_yaml(suite).estimate(only=only, limit=limit, **shared), as_json)


@app.command()
@options.takes(options.RUNNING)
def run(
    suites: Annotated[
        list[Path] | None, typer.Argument(metavar="[SUITE]...", help="Suite files, or folders. [default: suite.yaml]")
    ] = None,
    limit: _Limit = None,
    only: options.OnlyOption = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for a batch, rather than exit 3.")] = False,
    blame: Annotated[bool, typer.Option(hidden=True)] = False,  # The action's input, for several suites.
    **shared: Any,
) -> None:
    """Run a suite, store the results and the report, print the decision and apply the gate.

    Several suites share the budget, and the exit code is the worst of theirs.
    """
    paths = suites or [SUITE]
    if len(paths) == 1 and not paths[0].is_dir():
        result = ek.Suite.from_yaml(paths[0]).run(only=only, limit=limit, wait=wait, **shared)
        _show_run(result)
        raise typer.Exit(result.exit_code)
    from evalkit.api.suites import run_suites, suite_files
    from evalkit.report.suites import render_text, worst_exit_code
    from evalkit.runner.session import Options

    how = Options(shared.pop("cache"), wait)
    results = run_suites(suite_files(paths), how, _show_run, only=only, limit=limit, with_blame=blame, **shared)
    show(f"\n{render_text(results)}")
    raise typer.Exit(worst_exit_code(result.exit_code for result in results))


def _show_run(result: "ek.Run") -> None:
    show(result)
    show(f"\nReport: {result.folder / 'report.html'}")
