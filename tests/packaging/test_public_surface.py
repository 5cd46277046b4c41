"""Public names, arguments and flags stay for ever."""

import runpy
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def lines():
    """As they were accepted, and as they are."""
    script = runpy.run_path(str(Path(__file__).with_name("public_surface.py")))
    return set(script["SNAPSHOT"].read_text().splitlines()[1:]), set(script["surface"]())


def test_nothing_public_is_removed_or_changed(lines):
    accepted, current = lines
    if gone := sorted(accepted - current):
        pytest.fail("This breaks users' code. Put these back as they were:\n" + "\n".join(gone), pytrace=False)


def test_what_is_added_is_meant_to_stay(lines):
    accepted, current = lines
    if new := sorted(current - accepted):
        advice = "These are new. If they are to stay for ever, run: python tests/packaging/public_surface.py\n"
        pytest.fail(advice + "\n".join(new), pytrace=False)
