"""The collector's spool as items."""

from collections.abc import Iterator, Sequence

import pyarrow.compute as pc

from gpuprof.plugins import Batch, Info, Item, Note, Spool
from gpuprof_cupti import driver, releases
from gpuprof_cupti.costs import rows as costs
from gpuprof_cupti.feature import Feature
from gpuprof_cupti.trace.links import unlink_misplaced_replays, unlink_shared_launches
from gpuprof_cupti.trace.losses import conditional_kernels, drop_foreign_times, losses, mark_launches
from gpuprof_cupti.trace.records import MODULE_LOADS, Trace
from gpuprof_cupti.trace.remarks import Remark, added_up


def convert(spool: Spool, features: Sequence[Feature]) -> Iterator[Item]:
    """Every recorded process's trace, with what the features add to it."""
    recorded = [process for process in spool.processes if process.has("cupti.log")]
    was_injected = (spool.path / "cupti.plan").exists()  # not beside another tool, which is stated already
    if was_injected and not spool.has("cupti.log"):
        yield Note(
            "No process started CUDA, so there is no GPU work to show. If the program does use the GPU, it ran "
            "without gpuprof's environment, as under sudo, ssh or in another container, or under a tool that took "
            "gpuprof's place in CUDA, such as nsys, ncu or compute-sanitizer."
        )
    for process in recorded:
        yield from _convert_process(Trace(spool, process), features)
        yield from costs.convert(spool, process)


def _convert_process(trace: Trace, features: Sequence[Feature]) -> Iterator[Item]:
    process = trace.process.process
    for begin in trace.log["begin"]:
        yield Info(
            versions={"cupti": str(begin["cupti_version"]), "cuda_driver": driver.spelled(begin["driver_version"])}
        )
        # An old copy that was not named is as a rule the program's own, and so fits it.
        is_named = releases.named(trace.spool.options)
        if is_named and releases.misses_batched_copies(begin["cupti_version"], begin["driver_version"] // 1000):
            yield Note("This CUPTI is older than 12.9. If the program is for CUDA 13, any batched copies are missing.")
    remarks: list[Remark] = []
    devices: set[int | None] = set()
    found: list[Remark] = []
    for block in range(trace.block_count):
        is_last = block + 1 == trace.block_count
        trace.read_block(block)
        remarks += [*unlink_misplaced_replays(trace), *conditional_kernels(trace)]
        for feature in features if is_last else ():
            yield from feature.convert(trace)
        remarks += unlink_shared_launches(trace)  # after the features, which take out the kernels that measuring adds
        remarks += drop_foreign_times(trace)
        found += [*(losses(trace) if is_last else ()), *mark_launches(trace, is_last)]
        work = [columns for columns in (trace.kernels, trace.transfers, trace.replays) if columns]
        devices.update(*(pc.unique(each["device"]).to_pylist() if "device" in each else [None] for each in work))
        yield from _batches(trace, block if trace.block_count > 1 else None)
    yield from added_up([*remarks, *found], process)
    is_partial = found or trace.process.stopped_ns or trace.spool.kept_from_ns is not None
    if trace.log["begin"] and not (devices or is_partial):
        yield Note("A process launched no GPU work while it was recorded.", process)
    yield Batch("devices", _described(trace, devices - {None}), process)


def _batches(trace: Trace, block: int | None) -> Iterator[Batch]:
    process = trace.process.process
    work = {"kernels": trace.kernels, "transfers": trace.transfers, "graph_replays": trace.replays}
    for table, columns in (*work.items(), ("calls", trace.calls)):
        if columns:
            yield Batch(table, columns, process, block)
    if calls := trace.calls:
        is_load = pc.match_substring_regex(calls["name"].dictionary, MODULE_LOADS).take(calls["name"].indices)
        loads = {name: pc.filter(calls[name], is_load) for name in ("thread", "start_ns", "duration_ns")}
        yield Batch("host_events", {"kind": "compilation", "name": "module loading", **loads}, process)


def _described(trace: Trace, used: set[int | None]) -> list[dict[str, object]]:
    return [
        {
            "vendor": "nvidia",
            **{name: value for name, value in entry.items() if name != "event" and (value or name == "device")},
        }
        for entry in trace.log["device"]
        if entry["device"] in used or not used
    ]
