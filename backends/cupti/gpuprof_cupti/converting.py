"""The collector's spool as items."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from gpuprof.plugins import Batch, Info, Item, Loss, Note, Spool
from gpuprof_cupti import driver
from gpuprof_cupti.features import features
from gpuprof_cupti.losses import losses
from gpuprof_cupti.trace import Trace


def convert(spool: Spool) -> Iterator[Item]:
    recorded = [process for process in spool.processes if process.has("cupti.log")]
    if not spool.has("cupti.log"):
        yield Note(
            "No process started CUDA, so there is no GPU work to show. If the program does use the GPU, it ran "
            "without gpuprof's environment, as under sudo, ssh or in another container, or under a tool that took "
            "gpuprof's place in CUDA, such as nsys, ncu or compute-sanitizer."
        )
    for process in recorded:
        yield from _convert_process(Trace(spool, process))


def _convert_process(trace: Trace) -> Iterator[Item]:
    process = trace.process.process
    for begin in trace.log["begin"]:
        yield Info(
            versions={"cupti": str(begin["cupti_version"]), "cuda_driver": driver.spelled(begin["driver_version"])}
        )
    yield from _unlink_misplaced_graph_work(trace)
    for feature in features():
        yield from feature.convert(trace)
    found = list(losses(trace))
    yield from found
    if trace.log["begin"] and not (trace.kernels or trace.transfers or found or trace.process.stopped_ns):
        yield Note("A process launched no GPU work while it was recorded.", process)
    yield Batch("devices", _devices_in_use(trace), process)
    for table, columns in (("kernels", trace.kernels), ("transfers", trace.transfers), ("calls", trace.calls)):
        if columns:
            yield Batch(table, columns, process)


def _devices_in_use(trace: Trace) -> list[dict[str, object]]:
    work = (columns["device"] for columns in (trace.kernels, trace.transfers) if "device" in columns)
    used = {device for devices in work for device in pc.unique(devices).to_pylist()}
    return [
        {
            "vendor": "nvidia",
            **{name: value for name, value in entry.items() if name != "event" and (value or name == "device")},
        }
        for entry in trace.log["device"]
        if entry["device"] in used or not used
    ]


def _unlink_misplaced_graph_work(trace: Trace) -> Iterator[Loss]:
    """Before 13.1 Update 1, CUPTI can give a replay the id of some other call. No link beats a wrong one."""
    misplaced = 0
    for columns in (trace.kernels, trace.transfers):
        if not columns or columns["graph_node_id"].null_count == len(columns["graph_node_id"]):
            continue
        is_replayed = columns["graph_node_id"].is_valid()
        is_wrong = pc.and_(is_replayed, pc.invert(pc.is_in(columns["correlation_id"], _graph_launch_ids(trace))))
        misplaced += pc.sum(is_wrong).as_py()
        columns["correlation_id"] = pc.if_else(is_wrong, None, columns["correlation_id"])
    if misplaced:
        message = f"{misplaced:,} replayed graph nodes could not be tied to their launch, so they belong to no range."
        yield Loss("unattributed", message, misplaced, trace.process.process)


def _graph_launch_ids(trace: Trace) -> pa.Array:
    if not trace.calls:
        return pa.array([], pa.uint32())
    names = trace.calls["name"]
    return trace.calls["correlation_id"].filter(pc.match_substring(names.dictionary, "GraphLaunch").take(names.indices))
