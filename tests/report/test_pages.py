"""One file, so that one worker builds the run and the study that these tests share."""

import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import jaxgeom
from jaxgeom.analysis.comparison.result import Study
from jaxgeom.analysis.geometry.result import Paths
from jaxgeom.report.blocks import figure_style
from jaxgeom.report.comparison import plots as study_plots
from jaxgeom.report.geometry import browser
from tests.report import test_figures, test_one_number

TEN_FIGURES = [
    *("01-phase-diagram", "02-d95", "03-d95-slopes", "04-metric-matrix", "05-gl-ratio"),
    *("06-gl-slopes", "07-radar", "08-coherence", "09-effect-sizes", "10-d95-heat-map"),
]
EVERY_LINK_LEADS = """[...document.querySelectorAll('a[href^="#"]')].every(
    (link) => document.getElementById(link.hash.slice(1)))"""


@pytest.fixture
def open_page(chromium, tmp_path):
    """Opens a lone copy of a report, offline. Anything logged, thrown or fetched fails the test."""
    context, events = chromium.new_context(offline=True, has_touch=True), []

    def opened(folder, width=1366, height=680):
        page, url = context.new_page(), (tmp_path / "mailed.html").as_uri()
        shutil.copy(folder / "report.html", tmp_path / "mailed.html")
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", events.append)
        page.on("request", lambda r: r.url.startswith((url, "data:")) or events.append(r.url))
        page.set_viewport_size({"width": width, "height": height})
        page.goto(url)
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 500)")
        return page

    yield opened
    assert not any(page.evaluate("window.ran") for page in context.pages)
    context.close()
    assert not events


def svg_texts(path):
    return [node.text for node in ElementTree.parse(path).findall(".//{*}text")]


def test_the_browser_finds_a_chain_and_follows_its_tokens(open_page, reported_run, texts):
    page = open_page(reported_run.path)
    assert page.locator("figure").count() == 4
    assert page.inner_text("#count") == "24 of 24 chains"
    for index in range(3):
        page.select_option("#list", index=index)
        assert page.text_content("#text") == texts[index]
        assert page.text_content("#prompt") == texts[index + 1]

    page.get_by_label("Grade", exact=True).select_option(label="wrong")
    assert page.inner_text("#count") == "12 of 24 chains"
    page.select_option("#order", "coherence")
    wrong = pd.read_parquet(reported_run.path / "results/geometry.parquet").query("~correct")
    listed = [text.split(" · ")[0] for text in page.locator("#list option").all_inner_texts()]
    assert listed == wrong.sort_values("coherence").id.tolist()

    page.fill("#search", "no chain says this")
    assert page.is_hidden("#chain")
    page.fill("#search", "NUMBER 13.")
    assert page.inner_text("#heading") == "Chain 13"
    states = reported_run[13].states.astype(float)
    assert page.locator("#path circle").count() == len(states)
    page.locator("#text span").nth(2).hover()
    step = np.linalg.norm(states[3] - states[2])
    assert float(page.text_content("#value-step")) == pytest.approx(step, abs=0.01)

    ring = page.locator("#path circle.cursor")
    before = ring.get_attribute("transform")
    page.select_option("#axes", "2,3")
    page.select_option("#shade", "turn")
    assert ring.get_attribute("transform") != before
    width = page.locator("#series").bounding_box()["width"]
    page.locator("#series").hover(position={"x": width - 3, "y": 50})
    assert page.input_value("#position") == str(len(states) - 2)
    assert page.locator("#text span").last.get_attribute("class") == "current"


def test_a_page_opens_with_findings_that_lead_to_their_evidence(open_page, reported_run):
    page = open_page(reported_run.path)
    findings = page.locator("#findings li")
    assert 3 <= findings.count() <= 6 and "hidden states" in page.inner_text("#findings")
    assert findings.nth(2).bounding_box()["y"] < 500
    assert page.evaluate(EVERY_LINK_LEADS)
    row = page.locator("#geometry-measures tr").nth(1).inner_text()
    assert "How far a step continues" in row and "shuffled" in row
    assert page.is_hidden("#geometry-d95") and "phase" not in page.inner_text("body").lower()
    page.click('a[href="#geometry-d95"]')
    assert page.is_visible("#geometry-d95")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["run", "study", "energy"])
def test_a_phone_shows_every_verdict_and_legible_figures(open_page, request, tmp_path, kind):
    if kind == "energy":
        folder = shutil.copytree(test_figures.STORE / "every_stage/chains", tmp_path / "chains")
        jaxgeom.write_report(folder)
    else:
        made = request.getfixturevalue(f"reported_{kind}")
        folder = made.path if kind == "run" else made[0]
    page = open_page(folder, 390, 800)
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate(EVERY_LINK_LEADS)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("table:not(.grid) td").evaluate_all(
        "(x) => x.every((td) => td.getBoundingClientRect().right <= 390)"
    )
    # Pictures have 150 pixels an inch; at 0.55 of that, 9-point text is 10 pixels high.
    scales = "(x) => x.filter((img) => img.width > 1).map((img) => img.width / img.naturalWidth)"
    assert min(page.locator("figure img").evaluate_all(scales)) > 0.55
    assert page.locator(".panels div").count() >= 2
    page.wait_for_function("""[...document.querySelectorAll(".scroll")].every((box) =>
        box.scrollWidth <= box.clientWidth + 2 || box.parentNode.matches(".overflows"))""")


@pytest.mark.slow
def test_the_later_stages_fit_a_laptop_and_a_phone(open_page, tmp_path):
    for example in test_figures.EXAMPLES:
        shutil.copytree(example, tmp_path / "all", dirs_exist_ok=True)
    jaxgeom.write_report(tmp_path / "all")
    too_wide = """[...document.querySelectorAll("section > * > .scroll")]
        .filter((box) => box.scrollWidth > box.clientWidth + 2).map((box) => box.parentNode.id)"""
    for width in 1366, 390:
        page = open_page(tmp_path / "all", width, 800)
        assert page.evaluate(too_wide) == [] and page.evaluate(EVERY_LINK_LEADS)
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.wait_for_selector("#lens-by-layer.overflows")
    assert page.locator("#lens-by-layer").bounding_box()["height"] < 1500


def test_the_browsers_filters_combine_order_both_ways_and_survive_back(open_page, reported_run):
    page = open_page(reported_run.path)
    table = pd.read_parquet(reported_run.path / "results/geometry.parquet")
    chosen = (
        table.query("~correct and stop_reason == 'length'").sort_values("coherence").id.tolist()
    )

    def listed():
        return [text.split(" · ")[0] for text in page.locator("#list option").all_inner_texts()]

    page.click('nav a[href="#paths"]')
    page.get_by_label("Grade", exact=True).select_option(label="wrong")
    page.get_by_label("Ending", exact=True).select_option(label="cut at the limit")
    page.select_option("#order", "coherence")
    assert listed() == chosen
    page.select_option("#direction", label="highest to lowest")
    page.select_option("#list", index=2)
    page.goto("data:text/html,elsewhere")
    for _ in range(2):  # from another page, then within this one
        page.go_back()
        assert listed() == chosen[::-1] and page.input_value("#order") == "coherence"
        assert page.inner_text("#heading") == f"Chain {chosen[::-1][2]}"


def test_a_touched_token_stays_in_view_with_its_charts(open_page, make_run, tiny_model, tmp_path):
    from tokenizers import Tokenizer

    from jaxgeom.pipeline.geometry.paths import save_paths

    text = "".join(f"Line {n}.\n" for n in range(60))
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    tokens = tokenizer.encode(text, add_special_tokens=False).ids
    states = np.random.default_rng(0).normal(size=(1, len(tokens) + 1, 64))
    run = make_run(
        tmp_path / "run", states, {"model": str(tiny_model)}, tokens=[tokens], text=[text]
    )
    save_paths(run, run.path)
    page = open_page(jaxgeom.write_report(run.path).parent)
    page.evaluate("document.getElementById('browser').scrollIntoView()")
    series = page.locator("#series").bounding_box()
    page.touchscreen.tap(series["x"] + series["width"] - 2, series["y"] + 30)
    assert page.input_value("#position") == str(len(tokens) - 1)
    parts = "#text .current", "#text", "#path", "#series"
    token, words, *charts = (page.locator(each).bounding_box() for each in parts)
    assert words["y"] <= token["y"] and token["y"] + token["height"] <= words["y"] + words["height"]
    assert all(0 <= each["y"] <= 680 - each["height"] for each in (words, *charts))
    assert all(each["x"] >= words["x"] + words["width"] for each in charts)
    page.locator("#text span").nth(len(tokens) - 3).tap()
    assert page.input_value("#position") == str(len(tokens) - 3)


@pytest.mark.slow
def test_no_text_overlaps_in_the_figures_of_new_results(reported_run, reported_study):
    assert (
        test_figures.faults_of(reported_run.path) == test_figures.faults_of(reported_study[0]) == {}
    )


def test_the_browser_draws_entropies_and_other_stages_series(open_page, traced_run, monkeypatch):
    paths = Paths.read(traced_run.path)
    entropies = [None, *(np.arange(len(each), dtype="f4") for each in paths.table["step"][1:])]
    replace(paths, table=paths.table.assign(entropy=entropies)).save(traced_run.path)
    series = {(1, 0): {"Gold answer": (np.array([2, 5]), np.array([0.25, 0.75]))}}
    monkeypatch.setattr(browser, "SECTION", replace(browser.SECTION, along=lambda _: series))
    page = open_page(jaxgeom.write_report(traced_run.path).parent)

    def at(token):
        page.locator("#position").fill(str(token))
        return [page.text_content(f"#value-{name}") for name in ("entropy", "along-0")]

    assert at(4) == ["–", "–"]
    page.select_option("#list", index=1)
    page.select_option("#shade", label="Gold answer")
    assert [at(1), at(4), at(5)] == [["1", "–"], ["4", "0.25"], ["5", "0.75"]]


def test_the_studys_page_shows_names_as_text_and_holds_its_files(
    open_page, reported_study, model_names
):
    page = open_page(reported_study[0])
    assert page.locator("figure").count() == 13
    figure, table = (
        page.locator(x).bounding_box() for x in ("#study-differences", "#study-differences-1")
    )
    assert figure["y"] < table["y"]
    assert set(model_names) <= {
        text.split(" \n")[0].split("\n")[0] for text in page.locator("td").all_inner_texts()
    }
    with page.expect_download() as started:
        page.click("figure a.download")
    saved = reported_study[0] / "exports/figures" / started.value.suggested_filename
    assert started.value.path().read_bytes() == saved.read_bytes()


def test_chains_without_a_tokenizer_or_without_text_are_browsed_too(
    open_page, write_run, texts, tmp_path
):
    from jaxgeom.pipeline.geometry.paths import save_paths

    run = write_run(tmp_path / "run", model="a-model/that-is-not-here")
    save_paths(run, run.path)
    page = open_page(jaxgeom.write_report(run.path).parent)
    assert page.is_visible("#unaligned") and page.text_content("#text") == texts[0]

    chains = jaxgeom.Trajectories.from_arrays([np.ones((2, 64)), run[0].states])
    save_paths(chains, tmp_path / "arrays")
    page = open_page(jaxgeom.write_report(tmp_path / "arrays").parent)
    assert page.is_hidden("#words") and page.text_content("#value-turn") == "–"


def test_the_browser_shows_and_filters_by_the_users_labels(open_page, awkward, tmp_path):
    states = np.random.default_rng(0).normal(size=(6, 5, 64))
    labels = {awkward[0]: awkward * 2}
    chains = jaxgeom.Trajectories.from_arrays(states, correct=[1, 0] * 3, labels=labels)
    jaxgeom.analyze(chains, tmp_path, measures={"name": np.max}, controls=False)
    page = open_page(jaxgeom.write_report(tmp_path).parent)
    page.get_by_label(awkward[0]).select_option(label=awkward[1])
    page.select_option("#order", label="name")
    assert page.text_content("#count") == "2 of 6 chains" and page.is_hidden("#words")
    facts = dict(zip(*(page.locator(tag).all_text_contents() for tag in ("dt", "dd")), strict=True))
    assert facts[awkward[0]] == awkward[1] and facts["Outcome"] == "wrong"
    assert float(facts["name"]) == pytest.approx(states[1].max(), abs=1e-3)


def test_texts_stay_text_in_the_page_and_the_tables(reported_run, texts):
    page = (reported_run.path / "report.html").read_text()
    assert re.findall("<script[^>]*>", page) == [
        '<script type="application/json" id="chain-data">',
        '<script type="module">',
        '<script type="module">',
    ]
    assert "<img src=x" not in page and not re.search('(src|href)="(?!data:|#)', page)
    tables = reported_run.path / "exports/tables"
    assert pd.read_parquet(tables / "collection-rows.parquet").text.tolist() == texts
    in_csv = pd.read_csv(tables / "collection-rows.csv").text.tolist()
    assert in_csv == [texts[0], "'" + texts[1], *texts[2:]]
    assert "'=" in pd.read_csv(tables / "paths-rows.csv").piece.tolist()


def test_exported_tables_hold_the_saved_numbers(reported_run):
    saved = jaxgeom.measure_geometry(reported_run).coherence
    stem = reported_run.path / "exports/tables/geometry-measures"
    for table in pd.read_csv(f"{stem}.csv"), pd.read_parquet(f"{stem}.parquet"):
        row = table.set_index("Measure").loc["Coherence, mean"]
        numbers = row[["Value", "Value low", "Value high"]].tolist()
        assert numbers == pytest.approx([saved.value, saved.interval.low, saved.interval.high])


def test_every_figure_of_the_paper_is_beside_the_published_values(reported_study, model_names):
    figures = reported_study[0] / "exports/figures"
    words = {name: svg_texts(figures / f"study-{name}.svg") for name in TEN_FIGURES}
    for name, texts in words.items():
        joined = " ".join(texts)
        assert "Measured" in joined and "Published" in joined, name
        assert all(model in joined for model in model_names), name
    assert {"501", "274", "−45.3"} <= set(words["02-d95"])
    for condition in reported_study[1].conditions:
        assert f"{condition.at_common_n['d95_global']:.0f}" in words["10-d95-heat-map"]
    # The token limit can move a path's measures, but not those of its start.
    assert "[T] the token limits differ" in " ".join(words["09-effect-sizes"])
    assert "[T]" not in " ".join(words["02-d95"])


def test_figures_draw_the_studys_values_intervals_and_controls(reported_study):

    folder, study = reported_study
    with figure_style():
        ours = {plot.name: plot.figure.axes[0] for plot in study_plots.plots(Study.read(folder))}

    def drawn(name, marker):
        lines = [line.get_xdata() for line in ours[name].lines if line.get_marker() == marker]
        return np.ravel(lines).tolist()

    change = study.pairs[0].differences["alignment"]
    assert ours["09-effect-sizes"].patches[0].get_width() == pytest.approx(change.value)
    assert drawn("09-effect-sizes", "|")[:2] == [change.interval.low, change.interval.high]
    geometries = [condition.geometry for condition in study.conditions]
    bars = [bar.get_width() for bar in ours["08-coherence"].patches]
    assert bars == pytest.approx([each.coherence.value for each in geometries])
    shuffled = [each.controls["coherence_shuffled"].control for each in geometries]
    assert drawn("08-coherence", "x") == shuffled


@pytest.mark.slow
@pytest.mark.parametrize(
    "shapes",
    [[(24, 12, 64)], [(24, 12, 64), (30, 12, 16), (3, 12, 64)], [(24, 1, 64), (1, 1, 64)]],
    ids=["one set", "widths and sizes differ", "start states only"],
)
def test_odd_studies_give_a_report(tmp_path, shapes):
    rng = np.random.default_rng(0)
    sets = [jaxgeom.Trajectories.from_arrays(rng.normal(size=shape)) for shape in shapes]
    jaxgeom.compare(sets, tmp_path, published=True)
    jaxgeom.write_report(tmp_path)
    figures = list(tmp_path.glob("exports/figures/*.svg"))
    assert sum(path.name[6].isdigit() for path in figures) == (10 if len(sets) > 1 else 9)
    assert not any(re.search(r"\bnan\b", " ".join(svg_texts(figure))) for figure in figures)


def test_new_results_have_one_number_for_one_thing(reported_run, reported_study):
    for folder in reported_run.path, reported_study[0]:
        test_one_number.check(folder)
    for condition in reported_study[1].conditions:
        for name in "d_mle", "d95_global", "gl_ratio", "silhouette":
            assert condition.interval(name) == condition.geometry.measures[name].interval
