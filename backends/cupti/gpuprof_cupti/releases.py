"""Which copy of CUPTI records, and what its release cannot do.

The collector takes the copy that was named; else the one that the process has loaded, unless that cannot do
what is asked and another can; else the first of `choices`.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuprof.plugins import Plan
from gpuprof_cupti import driver, libraries
from gpuprof_cupti.collector import Setting

SONAMES = {13: "libcupti.so.13", 12: "libcupti.so.12"}

_FIRST_TARGET_OF_CUDA_13 = 75
# As cuptiGetVersion gives them.
_VERSION_OF_12_8, _VERSION_OF_12_9, _VERSION_OF_13_0_48 = 26, 27, 130000


@dataclass(frozen=True)
class Copy:
    """One libcupti on disk."""

    path: Path

    @cached_property
    def version(self) -> int | None:
        """From the header that comes with it, since loading it would decide which copy PyTorch gets."""
        header = self.path.parent.parent / "include/cupti_version.h"
        found = header.is_file() and re.search(rb"#define\s+CUPTI_API_VERSION\s+(\d+)", header.read_bytes())
        return int(found[1]) if found else None

    def lacks(self, collect: Collection[str]) -> dict[str, str]:
        """Those collections that this release cannot record, each with the reason and the remedy."""
        reasons = {}
        if "counters" in collect and b"cuptiRangeProfilerEnable" not in self.path.read_bytes():
            reasons["counters"] = "has no Range Profiler, which came with CUDA 12.6 Update 2"
        if self.version and self.version < _min_version(collect):
            reasons["stalls"] = "is older than CUDA 12.8, and loses its samples on a CUDA 13 driver"
        return {collection: f"{self.path} {reason}. {upgrade_remedy()}" for collection, reason in reasons.items()}

    @property
    def hazard(self) -> str | None:
        """What may go wrong in any recording, with the remedy."""
        if self.version == _VERSION_OF_13_0_48:
            return f"{self.path} is CUPTI 13.0.48, which can hang or crash as tracing stops. {upgrade_remedy()}"
        if self.version and misses_batched_copies(self.version, newest_major()):
            return f"{self.path} does not see the batched copies of a program built for CUDA 13. {upgrade_remedy()}"
        return None


def misses_batched_copies(version: int, cuda_major: int) -> bool:
    """Whether a program may make copies that this release has no record of."""
    return 0 < version < _VERSION_OF_12_9 and cuda_major > 12


def predates_cuda_13(target: str | None) -> bool:
    """CUDA 13 dropped Volta and all before it, though its first driver still runs them."""
    number = (target or "").removeprefix("sm_")
    return number.isdecimal() and int(number) < _FIRST_TARGET_OF_CUDA_13


def newest_major() -> int:
    """Of the releases that can record here. Any minor release works on a driver of its major one or later."""
    is_old = any(predates_cuda_13(device.target) for device in driver.visible_devices() or ())
    return 12 if is_old else min((driver.cuda_version() or 0) // 1000 or max(SONAMES), max(SONAMES))


def sonames() -> list[str]:
    """Those that can record here, the newest first."""
    return [soname for major, soname in SONAMES.items() if major <= newest_major()]


def choices(collect: Collection[str] = ()) -> list[Copy]:
    """The installed copies that can record here. Those that can do all of `collect`, safely, come first."""
    copies = map(Copy, libraries.installed_copies(sonames()))
    return sorted(copies, key=lambda copy: (len(copy.lacks(collect)), bool(copy.hazard)))


def named(options: Mapping[str, object]) -> Path | None:
    """The copy that `--cupti-library` names."""
    return Path(str(given)).absolute() if (given := options.get("cupti_library")) else None


def chosen(plan: Plan) -> Copy | None:
    """The copy that the collector will take, unless a launched program loads its own first."""
    if path := named(plan.options):
        return Copy(path)
    loaded = [] if plan.command else _loaded()
    return min([*loaded, *choices(plan.collect)], key=lambda copy: len(copy.lacks(plan.collect)), default=None)


def settings(plan: Plan) -> Iterator[Setting]:
    """What the collector chooses its copy by."""
    copies = choices(plan.collect)
    yield "library", named(plan.options) or ""
    yield from (("candidate", copy.path) for copy in copies)
    yield from (("candidate", soname) for soname in sonames())  # for the loader's own search
    yield "capable_library", next((copy.path for copy in copies if not copy.lacks(plan.collect)), "")
    yield "min_version", _min_version(plan.collect)
    yield "no_library", absence()


def absence() -> str:
    """Why `choices` is empty, and the remedy."""
    served = (driver.cuda_version() or 0) // 1000
    what = "this GPU, which CUDA 13 no longer supports" if served > newest_major() else f"a CUDA {served} driver"
    remedy = f"Install it with `pip install {package()}`, or name one with --cupti-library."
    return f"no libcupti was found for {what}. {remedy}"


def package() -> str:
    """The wheel with a CUPTI for this machine.

    gpuprof cannot depend on both: PyTorch for CUDA 13 would load the older one into every program.
    """
    return "nvidia-cuda-cupti-cu12" if newest_major() == 12 else "nvidia-cuda-cupti"


def upgrade_remedy() -> str:
    """Not an upgrade in place, which would break a PyTorch that pins its CUPTI."""
    return f"Run `pip install --target FOLDER {package()}`, and name the libcupti in it with --cupti-library."


def _min_version(collect: Collection[str]) -> int:
    return _VERSION_OF_12_8 if "stalls" in collect and newest_major() > 12 else 0


def _loaded() -> list[Copy]:
    maps = Path("/proc/self/maps")
    text = maps.read_text(errors="replace") if maps.exists() else ""
    paths = set(map(Path, re.findall(r"/.*/libcupti\.so[.\d]*$", text, re.MULTILINE)))
    return [Copy(path) for path in sorted(paths, key=lambda path: path.name, reverse=True)]
