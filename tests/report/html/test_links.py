"""Following a thread: from a finding to the moment, the operator and the line, and back."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from gpuprof.api.profile import Profile
from gpuprof.ingest.pipeline import load_recording
from gpuprof.report.formats.units import duration
from gpuprof.report.html import profile_page

# Everything that the address is meant to hold.
VIEW = """() => ({
  texts: [".selection", ".window", ".found", "#kernels tbody", "#operators tbody", ".flames", "#ranges"]
    .map((part) => document.querySelector(part)).map((part) => (part.hidden ? "" : part.innerText)),
  folded: [...document.querySelectorAll(".fold[aria-expanded=false]")].map((each) => each.title),
  inputs: [...document.querySelectorAll("input")].map((each) => each.value),
  section: document.elementFromPoint(600, 400).closest("section")?.id,
})"""


@pytest.fixture
def page(training_page, open_page):
    return open_page(training_page, 1280, 720)


def follow(page, inside, name):
    page.locator(inside).get_by_text(name).first.click()


def go_back(page):
    """Playwright's own returns at any change of the address, such as the one that follows a scroll."""
    page.evaluate("new Promise((done) => { addEventListener('popstate', () => done(), {once: true}); history.back() })")


def selected(page):
    expect(page.locator(".selection")).to_be_in_viewport(ratio=0.99)
    return page.text_content(".selection header")


def test_the_first_screen_has_the_step_time_the_ranked_findings_and_every_step(page):
    assert page.inner_text(".headline h2").startswith("A step takes 40.1 ms")
    first = page.locator("#findings li").first
    for text in ("Data loading", "data.py:18", "gain30.0 ms", "Give the DataLoader workers"):
        assert text in first.text_content()
    for part in (first, page.locator("#steps")):
        expect(part).to_be_in_viewport(ratio=1)
    assert page.locator("#steps svg a").count() == 16
    page.click("#steps a.outlier")
    assert selected(page).startswith("Step 8, outlier240 ms")
    assert page.inner_text(".window") == "259 ms"


def test_a_finding_opens_its_wait_and_its_line(page):
    follow(page, "#findings li:has-text('Data loading')", "Show on the timeline")
    assert selected(page).startswith("Waitdata loading30.0 ms")
    follow(page, "#findings li:has-text('to step 8')", "Show on the timeline")
    assert selected(page).startswith("Waithost code200 ms") and "Step 8" in selected(page)
    follow(page, "#findings li:has-text('Data loading')", "Show the line")
    expect(page.locator(".flames .is-chosen")).to_be_in_viewport()
    assert page.inner_text(".flames .is-chosen") == "__getitem__ data.py:18 30.0 ms"


@pytest.mark.parametrize("section", ["kernels", "operators"])
def test_a_row_leads_to_its_launches(page, section):
    page.locator(f"#{section} .row-name").first.click()
    follow(page, f"#{section} .links", "Typical")
    assert "ns::sgemm<float>8.00 ms" in selected(page)
    follow(page, f"#{section} .links", "Slowest")
    assert "9.00 ms" in selected(page) and "Step 5" in selected(page)
    follow(page, f"#{section} .links", "Next")
    assert "Step 6" in selected(page)
    assert page.inner_text(".found output") == "7 of 16"


def test_a_kernel_leads_to_its_verdict(open_page):
    recording = load_recording(Path(__file__).parents[2] / "analysis/kernels/data/h200_faults.gpuprof.zip")
    page = open_page(profile_page(recording), 1280, 720)
    page.fill("#timeline input", "same_bank")
    page.press("#timeline input", "Enter")
    follow(page, ".selection", "shared memory")
    expect(page.locator("#diagnosis .is-chosen")).to_be_in_viewport()
    expect(page.locator("#diagnosis .is-chosen")).to_contain_text("same_bank (8% of kernel time): shared memory")


def test_a_kernel_leads_back_to_all_that_is_known_of_it(page):
    page.fill("#timeline input", "sgemm")
    page.press("#timeline input", "Enter")
    assert "[512,64] [64,128]" in page.inner_text(".parts")
    for name, shown, text in [
        ("ns::sgemm<float>", "#kernels .opened", "void ns::sgemm<float>(float*)"),
        ("aten::mm", "#operators .opened", "ns::sgemm<float>"),
        ("model.py:7", ".flames .is-chosen", "project model.py:7 8.07 ms"),
        ("cudaLaunchKernel", ".selection:has-text('API call') .parts", "ns::sgemm<float>"),
        ("forward", ".selection:has(h3:has-text('forward')) .parts", "softmax_rows"),
    ]:
        follow(page, ".selection", name)
        expect(page.locator(shown)).to_be_in_viewport()
        expect(page.locator(shown)).to_contain_text(text)
        go_back(page)
        expect(page.locator(".selection h3")).to_contain_text("ns::sgemm<float>")


def test_the_longest_waits_are_listed_and_lead_to_their_moment(page):
    row = page.locator("#waits .table").last.locator("tbody tr").first
    assert row.locator("td").all_inner_texts()[:3] == ["host code", "200 ms", "8"]
    row.locator("td").last.click()
    assert selected(page).startswith("Waithost code200 ms")


def test_the_flame_graph_agrees_with_the_table_of_lines(page, training):
    lines = Profile(training()).summary("line").set_index("location")
    for measure, column, line in [
        ("GPU time launched", "gpu_ns", "model.py:8"),
        ("Idle time caused", "idle_ns", "data.py:18"),
        ("Host time", "host_ns", "train.py:31"),
    ]:
        follow(page, ".flame .choices", measure)
        box, whole = (page.locator(".flames button", has_text=each) for each in (line, "All"))
        assert box.locator("b").text_content() == duration(lines.loc[line, column])
        share = box.bounding_box()["width"] / whole.bounding_box()["width"]
        assert share == pytest.approx(lines.loc[line, column] / lines[column].sum(), abs=0.01)
    box.click()
    assert box.bounding_box()["width"] == whole.bounding_box()["width"]
    follow(page, ".flame .facts", "train.py:31")
    assert "train.py:31" in selected(page)


def test_the_address_holds_the_view_for_reload_back_and_a_colleague(page, training_page, open_page):
    def zoom_and_select():
        page.click("nav >> text=Timeline")
        page.locator(".fold", has_text="Python").click()
        page.fill("#timeline input", "softmax_")
        for key in "nn++":
            page.press("canvas", key)

    first = page.evaluate(VIEW)
    follow(page, "#code", "Host time")
    follow(page, "#ranges", "Range")
    page.locator("#operators .row-name").last.click()
    follow(page, "#kernels th", "Kernel")
    zoom_and_select()
    page.wait_for_function("() => /view=.*event=.*find=softmax_/.test(location.hash)")
    page.wait_for_timeout(400)
    last = page.evaluate(VIEW)
    assert last["section"] == "timeline" and all(map(str.__ne__, first["texts"][:3], last["texts"]))
    assert last["folded"] == ["Python"]

    colleague = open_page(training_page, 1280, 720, "#" + page.url.partition("#")[2])
    page.reload()
    for each in (colleague, page):
        each.wait_for_selector(".timeline[data-ready]")
        assert each.evaluate(VIEW) == last
    while "&" in page.evaluate("location.hash"):
        go_back(page)
    assert page.evaluate(VIEW) | {"section": ""} == first | {"section": ""}


def test_back_returns_to_a_search_and_its_place(recorded, open_page):
    page = open_page(profile_page(recorded("ddp-resnet-mi300x")))
    search = page.locator("#kernels input").first
    search.press_sequentially("igemm")
    page.locator("#kernels .row-name").nth(2).click()
    top = page.evaluate("scrollY")
    follow(page, "#kernels .links", "Typical")
    assert "igemm" in selected(page)
    go_back(page)
    assert page.evaluate("scrollY") == top
    go_back(page)
    assert (search.input_value(), page.locator(".opened").count()) == ("igemm", 0)
    go_back(page)
    assert search.input_value() == ""


@pytest.mark.parametrize(
    "name",
    ["traces/two-ranks-nccl", "traces/nsys-2026-h100-2gpu/report.sqlite.gz", "planted/train-item-ops.gpuprof.zip"],
)
def test_every_link_to_an_event_finds_one(name, samples, open_page):
    page = open_page(profile_page(load_recording(samples / name)))
    outcomes = page.evaluate("""() => [...document.querySelectorAll("a[href*='pick=']")].map((link) => {
      link.click();
      return [link.hash, document.querySelector(".selection").childElementCount];
    })""")
    assert len(outcomes) > 15
    assert [target for target, parts in outcomes if not parts] == []
