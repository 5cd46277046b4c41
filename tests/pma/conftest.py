"""The CUPTI tests' pretend machine, with a stand-in for the kernel module under it."""

import gzip
import json
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

STANDIN = Path(__file__).with_name("standin")
CUPTI_TESTS = Path(__file__).parents[1] / "cupti"
_cupti = runpy.run_path(str(CUPTI_TESTS / "conftest.py"))
standin = _cupti["standin"]


@pytest.fixture(scope="session")
def pma_standin(standin):
    """Adds the kernel module, and a library like the one that CUPTI loads late, with read-only imports."""
    for output, source in (
        ("kernel_module.so", STANDIN / "kernel_module.cpp"),
        ("libnvperf_standin.so", CUPTI_TESTS / "standin/driver_pma.cpp"),
    ):
        if not (library := standin / output).exists():
            subprocess.run(["g++", "-shared", "-fPIC", "-Wl,-z,now,-z,relro", source, "-o", library], check=True)
    return standin


class Machine(_cupti["Machine"]):
    def environment(self, **more):
        environment = super().environment(LD_PRELOAD=str(self.libraries / "kernel_module.so"), **more)
        return {**environment, "PYTHONPATH": f"{environment['PYTHONPATH']}:{STANDIN}"}


@pytest.fixture
def machine(pma_standin, tmp_path):
    return Machine(tmp_path, pma_standin)


class Case:
    """One recorded stream, with CUPTI's answer."""

    def __init__(self, folder):
        self.folder = folder
        self.expected = json.loads((folder / "expected.json").read_text())
        self.soc = self.expected["chip"].lower()
        self.path = next(folder.glob("stream.bin*"))
        self.stream = gzip.decompress(self.path.read_bytes()) if self.path.suffix == ".gz" else self.path.read_bytes()


@pytest.fixture(scope="session")
def cases(samples):
    found = {path.parent.name: Case(path.parent) for path in sorted(samples.glob("pma/*/expected.json"))}
    assert len(found) >= 13
    return found


@pytest.fixture(scope="session")
def make():
    """The functions of standin/packets.py."""
    return SimpleNamespace(**runpy.run_path(str(STANDIN / "packets.py")))
