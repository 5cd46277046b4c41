"""The names, arguments and flags that the user docs show stay for ever."""

import ast
import re
from pathlib import Path

import pytest

import gpuprof
from tests.packaging.public_surface import accepted, shown, surface


@pytest.fixture(scope="module")
def current():
    return set(surface())


def test_nothing_promised_is_removed_or_changed(current):
    if gone := sorted(accepted() - current):
        pytest.fail("This breaks users' code. Put these back as they were:\n" + "\n".join(gone), pytrace=False)


def test_what_the_docs_newly_show_is_meant_to_stay(current):
    if new := sorted(shown(current) - accepted()):
        advice = "These are new. If they are to stay for ever, run: python tests/packaging/public_surface.py\n"
        pytest.fail(advice + "\n".join(new), pytrace=False)


def test_what_no_page_shows_is_no_promise():
    documented = {"python gpuprof.load(soc=None) by name", "command gpuprof run --collect: text"}
    others = {"python gpuprof.load(unheard=None) by name", "command gpuprof run --unheard: flag", "reader unheard"}
    assert shown(documented | others) == documented


def test_what_is_promised_stays_documented():
    assert sorted(accepted() - shown(accepted())) == []


def test_every_function_that_a_message_advises_exists():
    trees = (ast.parse(path.read_text()) for path in Path(gpuprof.__file__).parent.rglob("*.py"))
    texts = (str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    named = {name for text in texts for name in re.findall(r"\bgpuprof\.(\w+)\(", text)}
    assert "range" in named and named <= set(gpuprof.__all__)
