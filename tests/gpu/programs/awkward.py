"""What the failure tests' programs import: `cuda` is awkward.cu. Importing this starts nothing."""

import ctypes
import os
import re
import sys
from pathlib import Path

cuda = ctypes.CDLL(os.environ["AWKWARD_LIBRARY"])


def installed(name):
    return next(path for entry in sys.path if (path := Path(entry, name)).exists())


def cupti():
    return ctypes.CDLL(installed("nvidia/cu13/lib/libcupti.so.13"))


def resident_mib():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def calls_by_name(profile):
    return dict(profile.summary()[["name", "calls"]].to_numpy())


def lost(profile, kind):
    return sum(loss.count or 0 for loss in profile.losses if loss.kind == kind)


def said(profile):
    return " ".join([*(loss.message for loss in profile.losses), *profile.notes])


def with_launches(profile):
    """Every kernel must have one launch call, which began before it."""
    joined = profile.kernels.merge(profile.calls, on=["process", "correlation_id"], suffixes=("", "_call"))
    assert len(joined) == len(profile.kernels), said(profile)
    assert (joined["start_ns"] >= joined["start_ns_call"]).all()
    return joined
