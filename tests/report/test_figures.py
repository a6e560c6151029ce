"""No text in any figure runs into another, or off the figure."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.path import Path as Outline
from matplotlib.transforms import Affine2D, Bbox

from jaxgeom.report.blocks import figure_style, new_figure
from jaxgeom.report.exports import DPI
from jaxgeom.report.ticks import space_ticks
from jaxgeom.stages import STAGES
from tests.sections import sections_of

STORE = Path(__file__).parents[1] / "store"
SAVED = sorted(path.parent for path in STORE.glob("every_stage/*/results"))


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


def faults_of(folder):
    found = {}
    with figure_style():
        for stage, (section, result) in sections_of(folder, STAGES)[0].items():
            found |= {f"{stage}-{x.name}": faults(x.figure) for x in section.drawn(result)}
    assert found
    return {name: each for name, each in found.items() if each}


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
@pytest.mark.parametrize("folder", SAVED, ids=lambda path: path.name)
def test_the_figures_of_every_stage(folder):
    assert faults_of(folder) == {}
