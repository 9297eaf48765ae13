"""The report's figures."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from compogen.report.colours import NEITHER, SEEN, UNSEEN
from compogen.report.tables import Row, method_label
from compogen.runs.report_content import Gallery, Grid

SPLIT_TITLES = {"id": "seen combinations (ID)", "ood": "unseen combinations (OOD)", "test": "test"}
LONGEST_LABEL = 18
MOST_TICKS = 64
DPI = 150
# Matplotlib's own font lacks Chinese, Japanese and Korean, among others. These come with Linux, macOS or Windows.
FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "WenQuanYi Micro Hei", "Droid Sans Fallback", "Arial Unicode MS"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
)


@contextmanager
def style() -> Iterator[None]:
    """Draw and render inside this. Users' labels stay text: `$x_1$` is not mathematics."""
    installed = set(fontManager.get_font_names())
    plain = matplotlib.rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            "font.family": ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed)],
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
    )
    with plain, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        yield


def render(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, bbox_inches="tight")
    return buffer.getvalue()


def _shorten(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"


def score_figure(rows: list[Row], metric: str, title: str) -> Figure:
    scores = [row for row in rows if row["metric"] == metric]
    scores = [row for row in scores if row["split"] != "test"] or scores  # test is the other two together
    methods = list(dict.fromkeys(method_label(row, rows) for row in scores))
    splits = list(dict.fromkeys(row["split"] for row in scores))
    figure = Figure(figsize=(max(5, 1.2 * len(methods) + 2.5), 3.6))
    axes = figure.subplots()
    width = 0.8 / len(splits)
    for index, split in enumerate(splits):
        chosen = [row for row in scores if row["split"] == split]
        places = [methods.index(method_label(row, rows)) + (index + 0.5) * width - 0.4 for row in chosen]
        colour = UNSEEN if split == "ood" else SEEN
        bars = axes.bar(places, [row["value"] for row in chosen], width, color=colour, label=SPLIT_TITLES[split])
        axes.bar_label(bars, fmt="%.3f", fontsize=9, padding=2)
    axes.set_xticks(range(len(methods)), [method.replace(" (", "\n(") for method in methods])
    axes.set(ylim=(0, 1.08), ylabel=title)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure


def coverage_figure(grid: Grid) -> Figure:
    cells = np.where(np.array(grid.train) > 0, 1, np.where(np.array(grid.ood) > 0, 2, 0))
    sides = [(grid.row_title, grid.rows), (grid.column_title, grid.columns)]
    if len(grid.rows) > len(grid.columns):
        cells, sides = cells.T, sides[::-1]
    figure = Figure(figsize=(min(10, 2 + 0.4 * cells.shape[1]), min(10, 1 + 0.3 * cells.shape[0])))
    axes = figure.subplots()
    colours = ListedColormap([NEITHER, SEEN, UNSEEN])
    axes.pcolormesh(cells, cmap=colours, vmin=0, vmax=2, edgecolors="white", linewidth=cells.shape[1] <= MOST_TICKS)
    for axis, (title, names), turn in zip((axes.yaxis, axes.xaxis), sides, (0, 90), strict=True):
        shown = names if len(names) <= MOST_TICKS else []
        axis.set_ticks(np.arange(len(shown)) + 0.5, [_shorten(name) for name in shown], rotation=turn, fontsize=9)
        axis.set_label_text(title)
    axes.set(aspect="equal", frame_on=False, ylim=(cells.shape[0], 0))
    axes.tick_params(length=0)
    keys = [Patch(color=SEEN, label="seen in training"), Patch(color=UNSEEN, label="held out")]
    axes.legend(handles=keys, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure


def gallery_figure(gallery: Gallery) -> Figure:
    """Laid out by hand, in inches, so that captions of any height fit under their pictures."""
    strips = [(strip, strip.pictures()) for strip in gallery.strips]
    shape = np.array(strips[0][1][0].shape[:2])
    side = min(max(1.1, shape.max() / DPI), 1.6)  # photographs are shown pixel for pixel
    tile_height, tile_width = side * shape / shape.max()
    heights = [tile_height + 0.1 + 0.15 * max(len(text.splitlines()) for text in strip.captions) for strip, _ in strips]
    width, height = (side + 0.1) * len(strips[0][1]), sum(heights)
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1))  # one for all pictures: each axes costs as much as a small plot
    for row, (strip, pictures) in enumerate(strips):
        top = sum(heights[:row])
        axes.text(-0.05, top + tile_height / 2, strip.label, rotation=90, ha="right", va="center")
        for column, (picture, caption) in enumerate(zip(pictures, strip.captions, strict=True)):
            left, bottom = (side + 0.1) * column, top + tile_height
            axes.imshow(picture, interpolation="nearest", extent=(left, left + tile_width, bottom, top))
            text = "\n".join(map(_shorten, caption.splitlines()))
            axes.text(left + tile_width / 2, bottom + 0.04, text, fontsize=8, ha="center", va="top")
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return figure


def curves_figure(log: list[Row]) -> Figure:
    stages = list(dict.fromkeys(line["stage"] for line in log))
    figure = Figure(figsize=(3.4 * len(stages) + 0.6, 3.4), layout="constrained")
    for axes, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
        lines = [line for line in log if line["stage"] == stage]
        for term in [term for term in lines[0] if term not in ("stage", "step")]:
            steps, values = ([line[key] for line in lines] for key in ("step", term))
            axes.plot(steps, values, label=term, marker="o" if len(lines) < 5 else "")
        low, high = axes.dataLim.intervaly
        axes.set(title=stage, xlabel="step", yscale="log" if 0 < 100 * low < high else "linear")
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.legend(frameon=False, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.25), ncols=3)
    return figure
