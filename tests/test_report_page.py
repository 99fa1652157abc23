"""The HTML report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import STORED, Result, stored_run, varied

from harness.compare import repeats
from harness.report import html, sweeps
from harness.report.finding import finding
from harness.results.folder import read_facts
from harness.verify.summary import unverified

PHONE, LAPTOP = 390, 1280
HOSTILE = '_$\\x{$ 缓存 </title></svg></style><script>alert(1)</script><img src="//x.invalid/a"> {{7*7}} &amp;'


def stored(strategy, **changes):
    return stored_run(strategy, changes)


def with_stale(run, reads):
    counts = {"stale.reads": reads, "stale.episode_squares": reads, "stale.largest_episode": min(reads, 1)}
    return varied(run, counts | {"stale.rate": reads / run.figures.ops.reads})


def sixty():
    originals = [stored(name) for name in ("ttl_only", "delete_after", "double_delete", "versioned_keys")]
    runs = []
    for repeat in (1, 2, 3):
        for number in range(20):
            run, factor = originals[number % 4], 1 + number / 10 + repeat / 50
            slower = {kind: {name: value * factor for name, value in spread} for kind, spread in run.figures.latency_ms}
            identity = {"strategy": f"{run.strategy}_{number}", "repeat": repeat, "seed": repeat}
            runs.append(varied(run, identity | {"latency_ms": slower}))
    return runs


def killed(strategy, problem):
    facts = read_facts(Result(STORED).run_folder(strategy))
    return unverified(facts.model_copy(update={"observed": None, "problems": [problem]}))


def over_setting(strategy, key, value, **changes):
    return stored_run(strategy, {"sweep": {key: value}, f"settings.{key}": value} | changes)


def over_delay(strategy, value):
    option = {"options.double_delete.delay": value} if strategy == "double_delete" else {}
    return stored_run(strategy, {"sweep": {"strategies.double_delete.delay": value}} | option)


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no chromium or chrome on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report with every part unfolded, and checks what must hold for any report."""
    context = browser.new_context(offline=True)

    def open_report(runs, width=PHONE):
        file = tmp_path / "report.html"
        file.write_text(html.render(runs), encoding="utf-8")
        page, requests, complaints = context.new_page(), [], []
        page.set_viewport_size({"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert (requests, complaints) == ([file.as_uri()], [])
        assert page.locator("script, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        ids = page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
        assert len(ids) == len(set(ids))
        assert page.evaluate(
            "[...document.querySelectorAll('use')].every(e => e.closest('svg').querySelector(e.href.baseVal))"
        )
        assert "None" not in page.locator("main").inner_text().split()
        return page

    yield open_report
    context.close()


def chart(page, label):
    return page.locator(f'svg[aria-label*="{label}"]').first


@pytest.mark.parametrize("width", [PHONE, LAPTOP])
@pytest.mark.parametrize("make", [lambda: [stored("ttl_only")], sixty], ids=["1 run", "60 runs"])
def test_starts_with_the_finding_and_is_legible(show, make, width):
    runs = make()
    page = show(runs, width)
    text = " ".join(page.locator("main").inner_text().split())
    assert text.startswith(" ".join(finding(repeats.tables(runs)[0])))
    assert page.locator(".finding").bounding_box()["y"] < 150
    for part in ("Over time", "Why reads were stale", "The worst episode", "What each fault hit", runs[0].command):
        assert part in text
    assert "node_crash" in page.locator(".legend:has(.shade)").inner_text()
    sizes = page.evaluate(
        "[...document.querySelectorAll('svg text')]"
        ".map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)"
    )
    assert min(sizes) >= 10.5


def test_every_strategy_is_drawn_and_can_be_picked_out(show):
    page = show(sixty(), LAPTOP)
    costs = chart(page, "against Redis memory")
    assert costs.locator(".pen use").count() == 20
    assert len(set(page.locator(".legend").first.locator("polygon").evaluate_all("a => a.map(e => e.outerHTML)"))) == 20
    page.locator(".legend label", has_text="versioned_keys_3").first.click()
    lit = costs.locator(".pen").evaluate_all(
        "pens => pens.filter(pen => getComputedStyle(pen).opacity == 1).map(pen => pen.textContent.split(':')[0])"
    )
    assert set(lit) == {"versioned_keys_3"}


def test_no_stale_read_is_drawn_at_zero_on_a_log_scale_with_its_interval(show):
    runs = [stored("ttl_only"), with_stale(stored("delete_after"), 2), with_stale(stored("versioned_keys"), 0)]
    costs = chart(show(runs, LAPTOP), "stale rate (log scale) against Redis memory")
    whisker, mark = (each.bounding_box() for each in costs.locator(".pen", has_text="versioned_keys").all())
    zero = costs.get_by_text("0", exact=True).bounding_box()
    assert mark["y"] + mark["height"] / 2 == pytest.approx(zero["y"] + zero["height"] / 2, abs=3)
    assert whisker["y"] < zero["y"] - 20


def test_an_unobserved_figure_is_a_dash_and_has_no_mark(show):
    runs = [stored(name) for name in ("ttl_only", "delete_after", "versioned_keys")]
    runs[0].figures.memory.cache_bytes = None
    page = show(runs)
    assert page.locator("tr", has_text="ttl_only").first.locator("td").nth(-2).inner_text() == "-"
    for label in ("against Redis memory", "Redis memory against time"):
        assert "delete_after" in chart(page, label).text_content()
        assert "ttl_only" not in chart(page, label).text_content()


def test_an_invalid_run_alone_has_no_figures(show):
    page = show([killed("delete_after", "Redis went away")])
    assert "had no valid run" in page.locator(".finding").inner_text()
    assert "Redis went away" in page.locator("#invalid").inner_text()
    assert page.locator(".chart, .figures, table").count() == 0


def test_invalid_runs_and_wrong_values_are_named_and_not_drawn(show):
    wrong = stored("versioned_keys")
    wrong.figures.violations.wrong_value = 3
    lagging = stored("ttl_only", valid=False, problems=["the generator lagged"], machine={"cpu": "another"})
    page = show([stored("delete_after"), killed("double_delete", "killed"), lagging, wrong])
    assert "the generator lagged" in page.locator("#invalid").inner_text()
    assert "3 wrong values" in page.locator("#broken").inner_text()
    assert "different machines" in page.locator("#warnings").inner_text()
    assert "%" not in page.locator("tr", has_text="ttl_only").first.inner_text()
    assert {title.split(":")[0] for title in page.locator(".pen title").all_text_contents()} == {"delete_after"}


def test_names_and_messages_stay_text(show):
    said = {"workload": HOSTILE, "notes": [HOSTILE], "command": HOSTILE, "injected": [HOSTILE]}
    runs = [
        stored_run(strategy, said | {"sweep": {"keys": value}, "settings.keys": keys, "strategy": name})
        for strategy, name in (("ttl_only", HOSTILE), ("delete_after", "delete_after"))
        for keys, value in enumerate(("$\\x{$<b>缓", HOSTILE), 1)
    ]
    page = show([*runs, killed("double_delete", HOSTILE)])
    for place in (".finding", "#notes", "#invalid", "tbody th", ".legend", ".pen title", "pre"):
        assert any(HOSTILE in text for text in page.locator(place).all_text_contents()), place
    assert "$\\x{$<b>缓" in page.locator("#sweeps svg text").all_text_contents()


def test_an_option_sweep_is_one_curve_beside_the_strategies_without_that_option(show):
    runs = [over_delay(name, value) for value in ("1s", "10ms", "100ms") for name in ("double_delete", "delete_after")]
    [sweep] = sweeps.find(repeats.tables(runs))
    assert [curve.label for curve in sweep.curves.values()] == ["double_delete"]
    assert [group.label for group in sweep.unaffected] == ["delete_after"]
    labels = show(runs).locator("#sweeps .chart").first.locator("text").all_text_contents()
    assert labels[:3] == ["10ms", "100ms", "1s"]


def test_a_workload_sweep_joins_only_runs_that_differ_in_nothing_else():
    runs = [over_setting("ttl_only", "ttl", value) for value in ("1m", "2s", "500ms", "3s", "4s")]
    runs[3:] = [varied(run, {"settings.keys": 7}) for run in runs[3:]]
    assert [sweep.values for sweep in sweeps.find(repeats.tables(runs))] == [["500ms", "2s", "1m"], ["3s", "4s"]]


@pytest.mark.parametrize("values", [["0", "0.5%", "0.01", "5%", "10%"], ["900", "1e4", "max"], ["200", "1KB", "1MiB"]])
def test_swept_values_sort_by_magnitude(values):
    assert sorted(values[1:] + values[:1], key=sweeps.magnitude) == values


def test_two_hundred_runs_fit_in_a_few_megabytes():
    runs = [varied(run, {"workload": f"workload{number}"}) for run in sixty()[:20] for number in range(10)]
    assert len(html.render(runs).encode()) < 5e6
