import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from gpuprof.analysis.timeline.gpu_timeline import main_timeline
from gpuprof.comparison.pairing import compare_recordings
from gpuprof.report.html import comparison_page, profile_page
from gpuprof.report.html import page as page_module
from gpuprof.report.html.timeline import tracks
from gpuprof.report.html.timeline.events import Events
from gpuprof.report.html.timeline.lanes import lanes_of
from gpuprof.report.html.timeline.merging import blocks_of, resolution_for
from gpuprof.store.assembly import assemble
from gpuprof.store.items import Batch

WORK = [("first", "alpha_gemm", 399_000), ("second", "beta_softmax", 600_000)]


@pytest.fixture
def page(made_up, open_page):
    return open_page(profile_page(made_up("a", WORK)), at="#timeline")


def picture(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.evaluate("document.querySelector('canvas').toDataURL()")


def point(page, lane, share):
    """In the lane with this label, this far across."""
    canvas, label = page.locator("canvas").bounding_box(), page.locator(".labels").get_by_text(lane).bounding_box()
    return canvas["x"] + share * canvas["width"], label["y"] + label["height"] / 2


def selected(page):
    return page.text_content(".selection header")


def lanes(kernels):
    line = main_timeline(assemble([Batch("kernels", {"raw_name": "k", **kernels})], "a test"))
    return lanes_of([line], pd.Series(dtype="int64"))


def test_the_keyboard_zooms_pans_and_selects(page):
    pictures = [picture(page)]
    for key, window in [("+", "625 µs"), ("ArrowRight", "625 µs"), ("0", "1.00 ms"), ("-", "1.00 ms")]:
        page.press("canvas", key)
        assert page.inner_text(".window") == window
        pictures.append(picture(page))
    assert [pictures.index(each) for each in pictures] == [0, 1, 2, 0, 0]
    page.press("canvas", "n")
    assert "beta_softmax600 µs · at 0.400000 ms" in selected(page)
    page.press("canvas", "p")
    page.press("canvas", "ArrowDown")
    assert selected(page).startswith("Rangefirst")
    page.press("canvas", "Enter")
    assert page.inner_text(".window") == "599 µs"


def test_the_mouse_points_zooms_and_pans(page):
    x, y = point(page, "Stream 7", 0.75)
    page.mouse.click(x, y)
    assert "beta_softmax" in selected(page)
    page.mouse.move(x + 1, y)
    expect(page.locator("#tooltip")).to_contain_text("600 µs")
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    expect(page.locator(".window")).to_have_text("625 µs")
    page.keyboard.down("Shift")
    page.mouse.down()
    page.mouse.move(x - 300, y, steps=3)
    page.mouse.up()
    page.wait_for_url("**/*view=375000,1000000*")


def test_a_drag_measures_from_edge_to_edge(page):
    page.mouse.move(*point(page, "Stream 7", 0.001))
    page.mouse.down()
    page.mouse.move(*point(page, "Stream 7", 0.397), steps=3)
    page.mouse.up()
    assert selected(page).startswith("Measured399 µsfrom 0.000000 ms to 0.399000 ms")
    assert "alpha_gemm" in page.inner_text(".parts")


def test_a_gap_says_how_long_why_and_what_the_host_did(training_page, open_page):
    page = open_page(training_page, at="#timeline")
    page.mouse.click(*point(page, "Stream", 0.4))
    assert selected(page).startswith("Waitdata loading30.0 ms")
    details = page.inner_text(".parts")
    assert all(text in details for text in ("in a data loader", "data.py:18", "__getitem__", "train.py:28", "sgemm"))


def test_the_critical_path_has_the_host_and_the_work_that_holds_the_step(program, open_page):
    job = program()
    for _ in range(4):
        with job.step():
            job.now += 5_000_000
            job.kernel("long", 5_000_000, stream=1)
            job.kernel("beside", 1_000_000, stream=2, start_ns=job.now + 2000)
            job.synchronize()
    page = open_page(profile_page(job.recording()), at="#timeline")
    for share, kind in ((0.3, "host"), (0.8, "compute")):
        page.mouse.click(*point(page, "Critical path", share))
        assert selected(page).startswith(f"Critical path{kind}5.0")
    for lane in ("Stream 1", "Stream 2"):
        page.mouse.click(*point(page, lane, 0.55))
        assert ("on the critical path" in selected(page)) == (lane == "Stream 1")


def test_finding_and_the_theme_repaint(page):
    plain = picture(page)
    page.fill("#timeline input", "GEMM")
    highlighted = picture(page)
    page.click("#theme")
    assert len({plain, highlighted, picture(page)}) == 3


def test_matches_are_counted_and_visited_in_order_across_lanes(program, open_page):
    job = program()
    for number, name in enumerate(["wanted", "other", "wanted", "other", "wanted"]):
        job.kernel(name, 3000, stream=number % 3, start_ns=15_000_000 + 4000 * number)
    page = open_page(profile_page(job.recording()))
    page.press("canvas", "0")
    page.fill("#timeline input", "missing")
    assert page.inner_text(".found output") == "No match"
    page.fill("#timeline input", "wanted")
    assert page.inner_text(".found output") == "3 matches"
    for key, place, stream, time in [("n", 1, 0, 0), ("n", 2, 2, 8), ("n", 3, 1, 16), ("n", 1, 0, 0), ("p", 3, 1, 16)]:
        page.press("canvas", key)
        assert page.inner_text(".found output") == f"{place} of 3"
        assert f"wanted3.00 µs · at 15.0{time:02}000 ms" in selected(page)
        assert f"Stream {stream}" in selected(page)


def test_every_name_from_the_table_is_found(recorded, open_page):
    page = open_page(profile_page(recorded("ddp-resnet-mi300x")), at="#kernels&rows=100")
    names = page.locator("#kernels .table").first.locator(".title").all_text_contents()
    full = recorded("ddp-resnet-mi300x").table("kernels", ["name"])["name"].to_pylist()
    assert len(names) == len(set(full)) == 55
    count = """names => names.map((value) => {
      Object.assign(document.querySelector("#timeline input"), { value }).dispatchEvent(new Event("input"));
      return parseInt(document.querySelector(".found output").value.replace(",", ""));
    })"""
    assert min(page.evaluate(count, names)) > 0
    assert all(
        found >= full.count(name) for name, found in zip(set(full), page.evaluate(count, list(set(full))), strict=True)
    )


def test_the_axis_and_the_details_stay_in_a_small_window_and_lanes_fold(recorded, open_page):
    page = open_page(profile_page(recorded("ddp-resnet-mi300x")), 1280, 720, "#timeline&match=style:gemm&pick=typical")
    height = "document.querySelector('.lanes').scrollHeight"
    page.evaluate(f"document.querySelector('.lanes').scrollTop = {height}")
    for part in ("canvas", ".selection"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    tall = page.evaluate(height)
    for fold in page.locator(".fold").all():
        fold.press("Enter")
    page.evaluate("new Promise(requestAnimationFrame)")  # the canvas shrinks when it is next painted
    assert page.evaluate(height) < tall / 2
    assert not page.locator(".labels").get_by_text("Stream").count()
    page.press("canvas", "n")
    assert page.locator(".labels").get_by_text("Stream").count()


def test_a_large_profile_keeps_its_typical_step_its_outlier_and_each_slowest_launch(training, open_page, monkeypatch):
    monkeypatch.setattr(tracks, "MAX_EVENTS", 1500)
    page = open_page(profile_page(training(ticks=200)))
    assert "to keep this page small" in page.inner_text(".omissions")
    for name, ticks in (("Typical", 200), ("Slowest", 200)):
        page.locator("#steps").get_by_text(name).click()
        assert f"tick 200 µs in {ticks}" in page.text_content(".parts")
    page.locator("#steps svg a").nth(12).click()
    assert "merged events" in page.inner_text(".parts")
    page.locator("#kernels .row-name", has_text="rare").click()
    page.locator("#kernels").get_by_role("link", name="Slowest").click()
    assert "rare1.00 µs" in selected(page) and "Step 2" in selected(page)
    assert "cudaLaunchKernel" in page.inner_text(".parts") and "forward" in page.inner_text(".parts")


def test_a_comparison_joins_the_same_work_in_one_step_of_each_side(training, open_page):
    old, new = training(), training(load=1_000_000, product="Cijk_gemm", gpu="AMD Instinct MI300X")
    page = open_page(comparison_page(compare_recordings([old], [[new]])), at="#timeline")
    page.mouse.click(
        *point(page, "Matched work", 0.1)[:1], page.locator(".labels span.candidate").bounding_box()["y"] + 9
    )
    assert "Cijk_gemm8.00 ms · at 1.00" in selected(page)
    page.locator(".parts").get_by_text("ns::sgemm<float>").click()
    assert "ns::sgemm<float>8.00 ms · at 30.00" in selected(page)
    page.locator("#steps").get_by_text("Slowest").last.click()
    assert selected(page).startswith("Step 8, outlier211 ms · at 0.000000 ms · MI300X")


def test_a_comparison_shows_each_phase(program, open_page):
    def side(factor):
        job = program()
        for phase, time in [("prefill", 9), *[("main", factor)] * 7] * 5:
            with job.range(phase, "step"):
                job.kernel(f"{phase}_kernel", time * 1_000_000)
                job.synchronize()
        return job.recording()

    page = open_page(comparison_page(compare_recordings([side(2)], [[side(4)]])))
    assert page.locator("#steps .title").all_inner_texts() == ["main", "prefill"]
    for phase, time in (("prefill", "9.00"), ("main", "2.00")):
        page.locator("#steps .title", has_text=phase).click()
        page.press("canvas", "n")
        assert f"{phase}_kernel{time} ms · at 0.00" in selected(page)


def test_streams_that_are_left_out_are_counted():
    found = lanes({"stream": list(range(30)), "start_ns": [*[0] * 29, None], "duration_ns": 5})
    assert sum(lane.kind == "kernel" for lane in found.lanes) == 24
    assert found.omissions[-2:] == ["5 events on 5 less busy streams", "1 GPU event with no usable time"]


@pytest.fixture(scope="module")
def stepless():
    return lanes({"start_ns": [0], "duration_ns": 1})


@given(events=st.lists(st.tuples(st.integers(0, 10**6), st.integers(1, 10**4)), min_size=1, max_size=200))
def test_merging_keeps_count_time_and_extent(stepless, events):
    start, duration = np.array(sorted(events)).T
    kernels = Events("kernel", start, start + duration, duration > 0, duration, pd.Index([]))
    found = replace(stepless, lanes=list(kernels.lane("", "")), linked={kernels: np.arange(len(start))})
    (blocks,) = blocks_of(found.lanes, resolution_for(found, 12))
    assert len(blocks.start) <= 12
    assert (blocks.count.sum(), blocks.busy_ns.sum()) == (len(events), duration.sum())
    assert (blocks.start[0], blocks.end.max()) == (start[0], (start + duration).max())
    assert duration[blocks.row].max() == duration.max()


def test_a_page_shrinks_to_its_limit(made_up, monkeypatch):
    noise = random.Random(0)
    recording = made_up("a", [(f"op{n}", "k" + noise.randbytes(100).hex(), 1000) for n in range(600)])
    assert len(profile_page(recording).encode()) > 350_000
    monkeypatch.setattr(page_module, "MAX_BYTES", 250_000)
    assert len(profile_page(recording).encode()) < 250_000
