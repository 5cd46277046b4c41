"""Steps of real programs with no annotation, against the times that the programs measured themselves."""

import functools
import json

import pytest

import gpuprof

TIMED = (
    *("train-clean", "train-clean-again", "train-loader", "train-item", "train-pageable", "train-gc"),
    *("train-recompile", "train-clean-ops", "train-loader-ops", "train-item-ops", "lightning-fast", "lightning-slow"),
    *("jax", "two-ranks-ops"),
)


@pytest.fixture(scope="module")
def expected(samples):
    return json.loads((samples / "planted" / "expected.json").read_text())


@pytest.fixture(scope="module")
def steps(planted):
    return functools.cache(lambda name: gpuprof.load(planted(name)).summary("step"))


def steady_ms(steps, phase=None):
    chosen = steps[(steps["state"] == "steady") & (phase is None or steps["phase"] == phase)]
    return chosen["duration_ns"].mean() / 1e6


@pytest.mark.parametrize("name", TIMED)
def test_step_time_is_the_programs_own(steps, expected, name):
    assert steady_ms(steps(name)) == pytest.approx(expected[name]["step_ms"], rel=0.03)
    assert len(steps(name)) == expected[name]["steps"]


@pytest.mark.parametrize("name", ["train-gc", "train-recompile"])
def test_one_long_step_is_an_outlier(steps, expected, name):
    (outlier,) = steps(name).query("state == 'outlier'")["duration_ns"]
    assert outlier / 1e6 == pytest.approx(expected[name]["outlier_ms"], rel=0.03)


def test_long_and_short_steps_that_alternate_are_all_steady(steps):
    assert "outlier" not in set(steps("lightning-slow")["state"])


def test_steps_add_up_to_the_wall_clock(steps):
    found = steps("train-item")
    assert ((found["start_ns"] + found["duration_ns"])[:-1].to_numpy() == found["start_ns"][1:].to_numpy()).all()


def test_a_generation_loop_has_phases(steps, expected):
    assert steady_ms(steps("llm-eager"), "decode") == pytest.approx(expected["llm-eager"]["token_ms"], rel=0.03)
    assert steady_ms(steps("llm-eager"), "prefill") == pytest.approx(expected["llm-eager"]["prefill_ms"], rel=0.03)


def test_start_up_is_not_called_idle_time(cli, planted):
    content = json.loads(cli("summary", planted("jax"), "--format", "json").out)
    assert content["step_ns"] == pytest.approx(5.79e6, rel=0.03)
    assert content["findings"][0].startswith("A step takes 5.80 ms, and kernels run for 84%")
    assert any("of start-up" in line for line in content["findings"])
    whole = json.loads(cli("summary", planted("jax"), "--format", "json", "--whole-run").out)
    assert whole["step_ns"] is None and whole["findings"][0].startswith("GPU work spans")


def test_an_outlier_is_stated_apart(cli, planted):
    assert "step 31 took 716 ms, 41 times the others" in cli("summary", planted("train-gc")).out


def test_overlapping_waits_count_once(cli, planted):
    assert (
        "the others wait 51.5 ms a step, 78% of the time"
        in cli("summary", planted("two-ranks-ops"), "--by", "rank").out
    )


def test_a_sorted_tree_shows_its_largest_item(cli, planted):
    out = cli("summary", planted("train-loader-ops"), "--by", "range", "--sort", "host", "--top", 5).out
    assert "DataLoader" in out


def test_an_unknown_phase_is_refused_with_the_known_ones(cli, planted):
    outcome = cli("summary", planted("llm-eager"), "--phase", "training")
    assert outcome.status == 2 and "decode, prefill" in outcome.err
