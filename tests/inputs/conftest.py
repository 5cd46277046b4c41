import runpy
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
_nvidia = runpy.run_path(str(TESTS / "pma/conftest.py"))
_amd = runpy.run_path(str(TESTS / "amd/recording/conftest.py"))
standin, pma_standin, runtime_library = _nvidia["standin"], _nvidia["pma_standin"], _amd["runtime_library"]


@pytest.fixture
def nvidia(pma_standin, tmp_path):
    return _nvidia["Machine"](tmp_path, pma_standin)


@pytest.fixture
def amd(tmp_path, runtime_library, monkeypatch, cli):
    return _amd["Machine"](tmp_path, runtime_library, monkeypatch, cli)
