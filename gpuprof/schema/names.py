"""Kernel names: the readable form that is stored, and the short form that is shown.

The demangler recurses once for each character at worst, and every reference to an earlier part of a name can double
its output. Names for which that matters are left to a child process with little memory.
"""

import math
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import pycxxfilt

_DESCRIPTOR_SUFFIX = re.compile(r"(?:\.kd| \(\.kd\)| \[clone \.kd\])$")
_ABI_TAG = re.compile(r"\[abi:\w+\]")


def readable_name(raw_name: str) -> str:
    """Demangle, and drop the `.kd` that names a kernel's descriptor symbol."""
    return readable_names([raw_name])[0]


def readable_names(raw_names: Iterable[str]) -> list[str]:
    """`readable_name` of each, and far quicker for many long ones."""
    names = [_DESCRIPTOR_SUFFIX.sub("", name) for name in raw_names]
    readable = demangled(names)
    return [readable.get(name, name) for name in names]


def short_name(name: str) -> str:
    """Drop a C++ name's return type, parameter list, ABI tags and PyTorch's namespaces, for narrow columns."""
    name = name.removeprefix("void ").replace("(anonymous namespace)::", "").replace("at::native::", "")
    name = _ABI_TAG.sub("", name)
    if not name.endswith(")"):
        return name
    depth = 0
    for position in range(len(name) - 1, 0, -1):
        depth += (name[position] == ")") - (name[position] == "(")
        if depth == 0:
            return name[:position].rstrip()
    return name


MAX_NAME_BYTES = 1 << 20
_MAX_SAFE_NAME = 4096
_SAFE_OUTPUT_BYTES = 1 << 24
_REFERENCE = re.compile(r"[ST][0-9A-Z]*_")
_MAX_RESTARTS = 3
_MAX_WAIT_SECONDS = 20
_CHILD = f"""
import sys
if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 27, 1 << 27))
sys.path.append(sys.argv[1])
import pycxxfilt
for name in sys.stdin.read().split():
    try:
        readable = pycxxfilt.demangle(name) or name
    except (ValueError, MemoryError):
        readable = name
    print(readable if len(readable) <= {MAX_NAME_BYTES} else name, flush=True)
"""
_done_apart: dict[str, str] = {}


def demangled(names: Collection[str]) -> dict[str, str]:
    """Those of the names that could be demangled. Ask for many at once, since it may start a process."""
    # Without the prefix check, a kernel called `f` would come back as `float`.
    mangled = {name for name in names if name.startswith("_Z")}
    found = {}
    for name in filter(_is_safe, mangled):
        with suppress(ValueError):
            found[name] = str(pycxxfilt.demangle(name) or name)
    risky = [name for name in mangled - found.keys() if re.fullmatch(r"[!-~]+", name) and not _is_safe(name)]
    _demangle_apart(sorted((name for name in risky if name not in _done_apart), key=len))
    return found | {name: _done_apart[name] for name in risky}


def _is_safe(name: str) -> bool:
    if len(name) > _MAX_SAFE_NAME:
        return False
    growth = math.prod(1 + uses for uses in Counter(_REFERENCE.findall(name)).values())
    return len(name) * growth <= _SAFE_OUTPUT_BYTES


def _demangle_apart(names: list[str]) -> None:
    _done_apart.update({name: name for name in names})
    for _ in range(_MAX_RESTARTS):
        if names:
            answers = _ask_child(names)
            _done_apart.update(zip(names, answers, strict=False))
            names = names[len(answers) + 1 :]


def _ask_child(names: list[str]) -> list[str]:
    """The answers up to the name that killed it."""
    import subprocess

    command = [sys.executable, "-I", "-S", "-c", _CHILD, str(Path(pycxxfilt.__file__).parents[1])]
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    try:
        asked = "\n".join(names).encode()
        printed = subprocess.run(command, input=asked, capture_output=True, env=environment, timeout=_MAX_WAIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return printed.stdout.decode(errors="replace").replace("\r", "").split("\n")[:-1]
