"""Kernel names: the readable form that is stored, and the short form that is shown."""

import re
from collections.abc import Iterable

from gpuprof.schema.demangling import demangled

_DESCRIPTOR_SUFFIX = re.compile(r"(?:\.kd| \(\.kd\)| \[clone \.kd\])$")


def readable_name(raw_name: str) -> str:
    """Demangle, and drop the `.kd` that names a kernel's descriptor symbol."""
    return readable_names([raw_name])[0]


def readable_names(raw_names: Iterable[str]) -> list[str]:
    """`readable_name` of each, and far quicker for many long ones."""
    names = [_DESCRIPTOR_SUFFIX.sub("", name) for name in raw_names]
    readable = demangled(names)
    return [readable.get(name, name) for name in names]


def short_name(name: str) -> str:
    """Drop a C++ name's return type, parameter list and PyTorch's namespaces, for narrow columns."""
    name = name.removeprefix("void ").replace("(anonymous namespace)::", "").replace("at::native::", "")
    if not name.endswith(")"):
        return name
    depth = 0
    for position in range(len(name) - 1, 0, -1):
        depth += (name[position] == ")") - (name[position] == "(")
        if depth == 0:
            return name[:position].rstrip()
    return name
