"""What the `gpu_profile` fixture gives a test."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pytest

import gpuprof

if TYPE_CHECKING:
    import pandas as pd

    from gpuprof.comparison.result import Pair

_UPDATE_FLAG = "--gpuprof-update-baselines"
_SHOWN_KERNELS = 10
# A loop of tiny kernels differs by this much from run to run, whatever the code.
_HOST_JITTER_NS = 100_000


def __tracebackhide__(failure: pytest.ExceptionInfo[BaseException]) -> bool:
    return failure.errisinstance((AssertionError, pytest.skip.Exception))


class GpuProfile:
    """Records from the start of the test until the first assertion. As a context manager, only its block."""

    def __init__(self, test: pytest.Item) -> None:
        marker = test.get_closest_marker("gpu_profile")
        self._test = test
        self._capture = gpuprof.profile(*marker.args, **marker.kwargs) if marker else gpuprof.profile()
        self._is_running = False

    def reset(self) -> None:
        """Forget what was recorded, such as a warm-up, and record from here."""
        if self._is_running:
            self._capture.reset()
        else:
            self._capture.start()
            self._is_running = True

    def stop(self) -> None:
        if self._is_running:
            self._is_running = False
            self._capture.stop()

    def __enter__(self) -> Self:
        self.reset()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def result(self) -> gpuprof.Profile:
        """Stop, and give the profile."""
        self.stop()
        return self._capture.result

    def assert_kernels(
        self,
        pattern: str = "",
        *,
        count: int | None = None,
        at_least: int | None = None,
        at_most: int | None = None,
    ) -> None:
        """Check the launches of kernels whose name holds the regular expression. By default, at least 1."""
        if (count, at_least, at_most) == (None, None, None):
            at_least = 1
        totals = _totals(self._complete_result())
        found = int(_matching(totals, pattern)["calls"].sum())
        broken = {
            f"exactly {count}": count is not None and found != count,
            f"at least {at_least}": at_least is not None and found < at_least,
            f"at most {at_most}": at_most is not None and found > at_most,
        }
        for wanted in filter(broken.get, broken):
            raise AssertionError(f"{found} launches of {_subject(pattern)}, expected {wanted}{_listing(totals)}")

    def assert_time(self, pattern: str = "", *, at_most_ms: float) -> None:
        """Check the summed time of the kernels whose name holds the regular expression."""
        totals = _totals(self._complete_result())
        matching = _matching(totals, pattern)
        if matching.empty:
            raise AssertionError(f"there are no {_subject(pattern)} to time{_listing(totals)}")
        if not (found_ms := matching["total_ns"].sum() / 1e6) <= at_most_ms:
            raise AssertionError(
                f"{_subject(pattern)} took {found_ms:.4g} ms, expected at most {at_most_ms:g} ms{_listing(matching)}"
            )

    def assert_step_time(self, *, at_most_ms: float, phase: str | None = None) -> None:
        """Check the mean of the steady steps, which leaves out start-up, warm-up and outliers."""
        from gpuprof.analysis.engine.reduction import with_focus
        from gpuprof.analysis.timeline.gpu_timeline import step_time_ns

        step_ns = step_time_ns(with_focus(self._complete_result()._recording, phase, False))
        if step_ns is None:
            raise AssertionError(
                'no steps were found. Run the work in a loop, or mark steps with gpuprof.range("step").'
            )
        if not step_ns / 1e6 <= at_most_ms:
            raise AssertionError(f"a step took {step_ns / 1e6:.4g} ms, expected at most {at_most_ms:g} ms")

    def assert_baseline(self, path: str | os.PathLike[str] | None = None, *, tolerance_percent: float = 10) -> None:
        """Check that each kernel is launched as often as in the baseline, and that their sum is no slower.

        Where both have steps, that is per steady step, and the step itself must be no slower either.
        `path` is relative to the test's file. By default each test has a baseline for each kind of GPU.
        """
        profile = self._complete_result()
        if _totals(profile).empty:
            raise AssertionError("no kernels were launched, so there is nothing to compare with a baseline")
        file = self._test.path.parent / (path or self._default_baseline(profile))
        if self._test.config.getoption(_UPDATE_FLAG):
            file.parent.mkdir(parents=True, exist_ok=True)
            profile.save(file, force=True)
            return
        if not file.exists():
            raise AssertionError(f"there is no baseline at {file}. Save one with: pytest {_UPDATE_FLAG}")
        baseline = gpuprof.load(file)
        comparison = gpuprof.compare(baseline, profile)
        if changes := _changes(comparison._result.pairs[0], tolerance_percent):
            raise AssertionError(
                f"the profile differs from its baseline: {'; '.join(changes)}\n\n"
                f"{comparison}\n"
                f"If that is intended, replace {file} with: pytest {_UPDATE_FLAG}"
            )

    def _complete_result(self) -> gpuprof.Profile:
        """A limit would be met all too easily by a profile that lacks its kernels."""
        profile = self.result
        if profile.info.backend == "host":
            pytest.skip("the host backend records no kernels. `gpuprof doctor` says what else could run here.")
        is_empty = profile.kernels.empty
        if losses := [loss.message for loss in profile.losses if loss.kind != "not_collected" or is_empty]:
            raise AssertionError(f"the profile is incomplete, so it cannot be judged: {' '.join(losses)}")
        return profile

    def _default_baseline(self, profile: gpuprof.Profile) -> Path:
        devices = profile.devices
        gpus = sorted({*devices["soc"].astype(object).where(devices["soc"].notna(), devices["name"]).dropna()})
        test = self._test.nodeid.partition("::")[2].replace("::", ".")
        gpu = "+".join(gpus) or profile.info.backend or ""
        return Path("gpu_baselines", self._test.path.stem, f"{_file_name(test)}.{_file_name(gpu)}.zip")


def _file_name(text: str) -> str:
    """Text that had to be changed gets a digest, so that two tests never share a file."""
    plain = re.sub(r"[^A-Za-z0-9_.+-]+", "-", text).strip("-.")[:80]
    return plain if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _totals(profile: gpuprof.Profile) -> pd.DataFrame:
    return profile.summary().groupby("name", sort=False, observed=True)[["calls", "total_ns"]].sum()


def _matching(totals: pd.DataFrame, pattern: str) -> pd.DataFrame:
    try:
        search = re.compile(pattern).search
    except (re.error, OverflowError, RecursionError) as error:
        raise gpuprof.Error(f"{pattern!r} is not a regular expression: {error}. Try re.escape.") from None
    return totals.loc[[name for name in totals.index if search(name)]]


def _changes(pair: Pair, tolerance_percent: float) -> list[str]:
    by_side = pair.kernels.groupby(["name", "side"])["launches"].sum().unstack()
    old, new = (by_side.reindex(columns=[side])[side].fillna(0) for side in ("baseline", "candidate"))
    per_step = " a step" * pair.is_per_step
    # Work that only some steps do makes a mean that depends on which steps were steady.
    slack = 0.5 * pair.is_per_step
    changes = [
        f"{name} was launched {round(new[name], 1):.12g} times{per_step} instead of {round(old[name], 1):.12g}"
        for name in old.index[(old - new).abs() > slack][:_SHOWN_KERNELS]
    ]
    times = [("kernels", per_step, pair.baseline.kernel_ns, pair.candidate.kernel_ns)]
    phases = pair.phases[pair.phases["delta_ns"] > _HOST_JITTER_NS]
    times += [("a step", "", row.baseline_ns, row.candidate_ns) for row in phases.itertuples()]
    return changes + [
        f"{subject} took {now / 1e6:.4g} ms{per} instead of {before / 1e6:.4g} ms, over {tolerance_percent:g}% longer"
        for subject, per, before, now in times
        if not now <= before * (1 + tolerance_percent / 100)
    ]


def _subject(pattern: str) -> str:
    return f"kernels matching {pattern!r}" if pattern else "kernels"


def _listing(totals: pd.DataFrame) -> str:
    lines = [
        f"\n  {row.calls:>7,} × {row.total_ns / 1e6:>10.4g} ms in all  {row.Index}"
        for row in totals.head(_SHOWN_KERNELS).itertuples()
    ]
    rest = len(totals) - len(lines)
    return "".join(lines) + (f"\n  and {rest:,} more kernels" if rest else "")
