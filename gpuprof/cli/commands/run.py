"""`gpuprof run`: record a program."""

import logging
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gpuprof.capture.launcher.run import Outcome, dry_run, run
from gpuprof.capture.plan.options import CoreOption, core_options
from gpuprof.capture.plan.passes import describe_pass
from gpuprof.capture.plan.request import Request
from gpuprof.cli.messages import Interrupted, is_quiet, log, verbosity_options
from gpuprof.cli.outputs import force_option, print_view
from gpuprof.plugins import Option, Plan
from gpuprof.plugins.registry import default_registry
from gpuprof.report.view import loss_lines
from gpuprof.store.launchers import rank_info

_SUMMARY_ROWS = 12
_BAR_CELLS = 20


class _WithCaptureOptions(click.Command):
    """Has a flag for each of the core's and the backends' options. Of two with one name, the first is kept."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._flags: dict[tuple[str, str], click.Option] = {}

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        output, *rest = super().get_params(ctx)
        taken = {name.lstrip("-").replace("-", "_") for each in self.params for name in (str(each.name), *each.opts)}
        options = core_options()
        owners: dict[str, list[str]] = {name: [] for name in options}
        for backend in default_registry().backends().values():
            for option in backend.options:
                if option.name not in options or owners[option.name]:
                    options.setdefault(option.name, option)
                    owners.setdefault(option.name, []).append(backend.name)
        # click tells parameters apart by identity, so each flag is made once.
        flags = (
            self._flags.setdefault((name, option.help), _flag(option, owners[name]))
            for name, option in options.items()
            if name not in taken
        )
        return [output, *flags, *rest]


def _flag(option: Option, backends: list[str]) -> click.Option:
    """One that is not given arrives as None, or as an empty list."""
    names = [getattr(option, "flag", None) or f"--{option.name.replace('_', '-')}", option.name]
    help = f"{option.help} ({', '.join(backends)})" if backends else option.help
    if option.type is bool:
        return click.Option(names, is_flag=True, default=None, help=help)
    kind = click.Choice(option.choices) if option.choices else option.type
    is_list = isinstance(option, CoreOption) and str(option.metavar).endswith(",...")
    return click.Option(names, type=kind, metavar=option.metavar, multiple=is_list, help=help)


@click.command("run", cls=_WithCaptureOptions, context_settings={"allow_interspersed_args": False})
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    envvar="GPUPROF_OUTPUT",
    help="The profile to create. The default is PROGRAM.gpuprof, numbered if that exists.",
)
@force_option
@verbosity_options
@click.argument("program", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(output: Path | None, force: bool, program: tuple[str, ...], **options: Any) -> int:
    """Record a program and its child processes, and exit with its status.

    For example: gpuprof run -- python train.py
    """
    request = Request({name: value for name, value in options.items() if value not in (None, ())}, program)
    if options["dry_run"]:
        _print_passes(dry_run(request, output))
        return 0
    if rank_info(os.environ).rank and log.level == logging.INFO:
        log.setLevel(logging.WARNING)  # rank 0 speaks for the job
    outcome = run(request, output, force, _show_progress)
    try:
        print_summary(outcome)
    except Exception as error:  # the program's exit status must survive even a closed terminal
        log.warning("the summary could not be printed: %s", error)
    if outcome.is_interrupted:
        raise Interrupted
    return outcome.status


def print_summary(outcome: Outcome, to_stderr: bool = True) -> None:
    """What was recorded, where it is saved and what to do next."""
    if outcome.recording is None:
        return
    if is_quiet() or not outcome.is_saved:
        for line in loss_lines(outcome.recording.losses):
            log.warning("%s", line)
        for note in dict.fromkeys(note.message for note in outcome.recording.notes):
            log.info("%s", note)
        return
    from gpuprof.ingest.excerpt import first_stretch
    from gpuprof.report.summary import summary_view

    click.echo(err=True)
    print_view(summary_view(first_stretch(outcome.recording)), top=_SUMMARY_ROWS, to_stderr=to_stderr)
    click.echo(err=True)
    path = shlex.quote(min(str(outcome.path), os.path.relpath(outcome.path), key=len))
    if (rank_info(os.environ).world_size or 0) > 1:
        log.info("that is only this rank's part. Once all have ended: gpuprof summary %s --by rank", path)
    log.info("saved %s. Next: gpuprof report %s -o report.html", path, path)


def _show_progress(plan: Plan) -> None:
    """Each pass gets its own line: a bar redrawn in place would overwrite the program's output."""
    if plan.pass_count == 1:
        return
    done = _BAR_CELLS * plan.pass_index // plan.pass_count
    bar = f"[{'#' * done:.<{_BAR_CELLS}}] " if sys.stderr.isatty() else ""
    log.info("%s%s: %s", bar, _title(plan), describe_pass(plan, brief=True))


def _print_passes(launches: Sequence[Plan]) -> None:
    for plan in launches:
        variables = (f"{name}={shlex.quote(value)}" for name, value in plan.environment.items())
        click.echo(f"# {_title(plan)}: {describe_pass(plan)}")
        click.echo(" ".join([*variables, shlex.join(plan.command)]))


def _title(plan: Plan) -> str:
    return f"pass {plan.pass_index} (run {plan.pass_index + 1} of {plan.pass_count})"
