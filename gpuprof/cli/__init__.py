"""The `gpuprof` command. Each module in `commands` is one verb, imported only when it is used."""

import gc
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import click

from gpuprof.cli import commands
from gpuprof.cli.messages import log, logging_to_stderr
from gpuprof.errors import Error

BAD_INPUT = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="gpuprof-framework", prog_name="gpuprof")
def gpuprof() -> None:
    """One profiler for every GPU. Start with `gpuprof demo`, or `gpuprof run -- python train.py`."""


def main(arguments: Sequence[str] | None = None) -> int:
    # Python leaves a closed stream as None. The program under `run` does not inherit these.
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    with logging_to_stderr():
        try:
            return int(gpuprof.main(arguments, "gpuprof", standalone_mode=False) or 0)
        except click.ClickException as fault:
            fault.show()
        except Error as fault:
            log.error("%s", fault)
        except MemoryError:
            log.error("there is not enough memory for this input. Allow the process more, or record less.")
        except click.Abort:
            return _INTERRUPTED
        except BrokenPipeError:
            _discard_output()
            return _BROKEN_PIPE
        except OSError as fault:
            log.debug("while running the command:", exc_info=True)
            log.error("%s%s.", f"{fault.filename}: " if fault.filename else "", fault.strerror or fault)
            try:
                sys.stdout.flush()
            except OSError:
                _discard_output()
    return BAD_INPUT


def console() -> int:
    """`main`, as a whole process. Searching imports for garbage, and again at exit, took a fifth of a short command."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status


def _discard_output() -> None:
    """Python would complain again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
