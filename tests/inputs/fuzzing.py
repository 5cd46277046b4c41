"""The fuzzer. A case is named TARGET:NUMBER, and that name alone decides all that is done in it."""

import faulthandler
import fnmatch
import io
import itertools
import os
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from random import Random

import click

import gpuprof

from . import seeding
from .mutations import mutate
from .targets import all_targets

_MEMORY_BYTES = 2 << 30
_CASE_CPU_SECONDS = 10
# An exception's name in a message means that something was caught without being understood.
_CATCH_ALL = re.compile(r"\b(?:[A-Z]\w*Error|Arrow\w+|StopIteration)[:(]|Traceback|backend failed|reader failed")


class Hang(BaseException):
    pass


def changed(files, random):
    files = dict(files)
    for _ in range(random.choice((1, 2, 3, 1 + len(files) // 5))):
        name = random.choice(list(files))
        if len(files) > 2 and random.random() < 0.03:
            del files[name]
        else:
            files[name] = mutate(name, files[name], random)
    return files


def fault_in(target, case):
    """None, or a line that is the same for the same fault, and the details. Works in the current folder."""
    random, printed = Random(case), io.TextIOWrapper(io.BytesIO(), "utf-8", "replace")
    for folder in ("input", "clean"):
        shutil.rmtree(folder, ignore_errors=True)
    paths = seeding.write(changed(target.files, random), Path("input")), seeding.write(target.files, Path("clean"))
    signal.setitimer(signal.ITIMER_PROF, _CASE_CPU_SECONDS)
    fault = None
    with redirect_stdout(printed), redirect_stderr(printed), warnings.catch_warnings(action="error"):
        # Python's own advice on a user's regular expression, which is theirs to see.
        warnings.filterwarnings("ignore", "Possible (nested )?set", FutureWarning)
        try:
            target.use(*paths, random)
        except gpuprof.Error as refusal:
            print(refusal)
        except (Exception, Hang) as raised:
            ours = [frame for frame in traceback.extract_tb(raised.__traceback__) if "gpuprof" in frame.filename]
            fault = f"{type(raised).__name__} at " + "".join(f"{last.filename}:{last.lineno}" for last in ours[-1:])
            traceback.print_exc()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    printed.seek(0)
    details = printed.read()
    if not fault and (vague := next(filter(_CATCH_ALL.search, details.splitlines()), None)):
        fault = vague[:300]
    return fault and (fault, details)


def _hang(*_):
    raise Hang


@click.command()
@click.option("--only", default="*", help="A pattern for the targets' names.")
@click.option("--first", default=0, help="The number of the first case.")
@click.option("--cases", type=int, help="How many for each target.")
@click.option("--seconds", default=600.0, help="Stop after this much CPU time.")
@click.option("--samples", type=click.Path(path_type=Path, resolve_path=True), help="Start from these recordings too.")
@click.option("--replay", metavar="CASE", help="Run one case, show all that it printed, and keep its files.")
def fuzz(only, first, cases, seconds, samples, replay):
    """Change inputs at random. Each must work or get a gpuprof.Error, in bounded time and memory."""
    targets = all_targets(samples)
    numbers = itertools.count(first) if cases is None else range(first, first + cases)
    names = fnmatch.filter(targets, only)
    planned = [replay] if replay else (f"{name}:{number}" for number in numbers for name in names)
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    signal.signal(signal.SIGPROF, _hang)
    faulthandler.enable()
    folder, seen, count = tempfile.mkdtemp(prefix="fuzz-"), set(), 0
    print(f"After a crash, the case and its input are in {folder}.", flush=True)
    with chdir(folder):
        for case in itertools.takewhile(lambda _: time.process_time() < seconds, planned):
            Path("case").write_text(case)
            faulthandler.dump_traceback_later(30 * _CASE_CPU_SECONDS, exit=True)  # for a hang in native code
            count += 1
            if (found := fault_in(targets[case.partition(":")[0]], case)) and found[0] not in seen:
                seen.add(found[0])
                print(f"{case}: {found[0]}", found[1] if replay else "", sep=os.linesep * bool(replay), flush=True)
    if not replay:
        shutil.rmtree(folder)
    print(f"{count} cases, {len(seen)} faults")
    sys.exit(bool(seen) or not count)
