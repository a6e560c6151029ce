"""No text in any figure runs into another, or off the figure."""

import ast
import inspect
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.path import Path as Outline
from matplotlib.transforms import Affine2D, Bbox

import jaxgeom.report
from jaxgeom.analysis.topology.diagram import Diagram
from jaxgeom.report.blocks import Plot, figure_style, new_figure
from jaxgeom.report.exports import DPI
from jaxgeom.report.operators import predictions
from jaxgeom.report.ticks import space_ticks
from jaxgeom.stages import STAGES, diagram_section, run_section
from jaxgeom.statistics.intervals import Interval
from jaxgeom.store.run import Run
from tests.sections import sections_of

STORE = Path(__file__).parents[1] / "store"
EXAMPLES = sorted(Path(__file__).with_name("examples").iterdir())
"""Real results of the stages that the store's folders lack. A new figure needs one here."""
SAVED = [*sorted(path.parent for path in STORE.glob("every_stage/*/results")), *EXAMPLES]


def faults(figure):
    """Of the lines of text that are really drawn, each in its own turned box."""
    drawn, canvas = [], FigureCanvasAgg(figure)

    def record(renderer, _, x, y, text, font, angle, ismath=False, mtext=None):
        width, height, _ = renderer.get_text_width_height_descent(text, font, ismath)
        box = Affine2D().scale(width - 2, 0.7 * height).translate(1, 0).rotate_deg(angle)
        place = box.translate(x, renderer.height - y)
        drawn.append((text, Outline.unit_rectangle().transformed(place)))

    figure.set_dpi(DPI)
    figure.get_layout_engine().execute(figure)
    figure.set_layout_engine(None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RendererAgg, "draw_text", record)
        canvas.draw()
    boxes = [
        (text, shape, Bbox([shape.vertices.min(0), shape.vertices.max(0)]))
        for text, shape in drawn
        if text.strip()
    ]
    page = figure.bbox.padded(2)
    return [
        (text, "the edge")
        for text, _, box in boxes
        if not (page.contains(*box.min) and page.contains(*box.max))
    ] + [
        (a[0], b[0])
        for a, b in combinations(boxes, 2)
        if a[2].overlaps(b[2]) and a[1].intersects_path(b[1])
    ]


def faults_in(shown):
    with figure_style():
        plots = {f"{stage}-{x.name}": x for stage, (s, result) in shown for x in s.drawn(result)}
        return {name: each for name, plot in plots.items() if (each := faults(plot.figure))}


def faults_of(folder):
    return faults_in(sections_of(folder, STAGES)[0].items())


def places_that_make_a_plot():
    return {
        (str(path), node.lineno)
        for path in Path(jaxgeom.report.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Plot"
    }


def test_long_tick_labels_overprint_until_they_are_spaced():
    with figure_style():
        figures = [new_figure(3.0, 2.0) for _ in range(2)]
        for figure in figures:
            axes = figure.subplots()
            axes.plot(np.linspace(-0.4815, -0.4705, 5), np.arange(5))
            axes.locator_params(axis="x", nbins=9)
        space_ticks(figures[1])
        assert faults(figures[0]) and not faults(figures[1])
        assert len(figures[1].axes[0].get_xticks()) > 2


@pytest.mark.slow
def test_every_figure_that_the_code_can_draw(monkeypatch):
    made, make = set(), Plot.__init__

    def recorded(*given, **named):
        caller = inspect.currentframe().f_back
        made.add((caller.f_code.co_filename, caller.f_lineno))
        make(*given, **named)

    monkeypatch.setattr(Plot, "__init__", recorded)
    diagram = Diagram(np.array([[0, 2.0], [0, np.inf]]), np.array([[1, 3.0]]), np.empty((0, 2)))
    share = Interval(0.5, 0.4, 0.6, 100)
    answers = predictions.Predictions("ridge", [], 1, share, share, 2, share, share, share, share)
    in_notebooks = {
        "predictions": (predictions._SECTION, answers),
        "run": (run_section(), Run(STORE / "every_stage/run")),
        "diagram": (diagram_section(), diagram),
    }
    found = {folder.name: faults_of(folder) for folder in SAVED}
    found["notebooks"] = faults_in(in_notebooks.items())
    assert {name: each for name, each in found.items() if each} == {}
    assert places_that_make_a_plot() - made == set(), "Save a result that draws these in examples/."
