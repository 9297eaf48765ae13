"""A study's figures: small dots for seeds, and a mark with a bar for the mean and its standard error."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from compogen.report.figures import SPLIT_TITLES
from compogen.studies.summary import BASELINES, Chart, Line, Panel

COLOURS = "#4477aa", "#ee7733", "#228833", "#aa3377", "#33bbee", "#ccbb44", "#cc3311", "#332288", "#777777"
MARKERS = "os^DvPX<>"
ALERT = "#cc3311"
MOST_COLUMNS = 3
MOST_NAMED = 4  # missing cells under a panel


def _wrap(text: str, width: int) -> str:
    return textwrap.fill(text, width, max_lines=4, placeholder="…")


def _by_size(panel: Panel) -> bool:
    return len({line.cell.train_size for line in panel.lines}) > 1


def _styles(chart: Chart) -> dict[str, dict[str, Any]]:
    """By label, and the same in every panel. Colour tells models apart, and shape their methods."""
    lines = [line for panel in chart.panels for line in panel.lines if line.values]
    models = list(dict.fromkeys(line.cell.model_label for line in lines))
    if len(models) > 1 and len(chart.study_models) <= len(COLOURS):
        models = chart.study_models  # so that each keeps its colour from one figure to the next
    methods = list(dict.fromkeys(line.method_label for line in lines))
    styles = {}
    for line in lines:
        model, method = models.index(line.cell.model_label), methods.index(line.method_label)
        colour = COLOURS[(model if len(models) > 1 else method) % len(COLOURS)]
        baseline = line.method in BASELINES
        styles[line.label] = {
            "color": colour,
            "marker": MARKERS[(method + model // len(COLOURS)) % len(MARKERS)],
            "markerfacecolor": "white" if baseline else colour,
            "linestyle": ":" if baseline else "-",
            "markersize": 5,
        }
    return styles


def chart_figure(chart: Chart) -> Figure:
    styles, panels = _styles(chart), chart.panels
    listed = [panel for panel in panels if not chart.spec.against and not _by_size(panel)]
    labels = list(dict.fromkeys(line.label for panel in listed for line in panel.lines))
    keyed = list(dict.fromkeys(line.label for p in panels if p not in listed for line in p.lines if line.values))
    columns = 2 if len(panels) == 4 else min(MOST_COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    # Where every panel lists models, they share one column of names.
    shared = len(listed) == len(panels)
    names_width = 0.07 * min(48, max(map(len, labels), default=0)) * (1 if shared else columns)
    width = max(5.5, 3.3 * columns + names_width)
    key_columns = max(1, min(4, int(width / (0.6 + 0.055 * min(48, max(map(len, keyed), default=0))))))
    names_height = sum(0.12 + 0.15 * len(_wrap(label, 48).splitlines()) for label in labels)
    height = rows * max(1.6 if shared else 3, 1.1 + names_height) + 0.5 + 0.25 * -(-len(keyed) // key_columns)
    figure = Figure(figsize=(width, height), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False).ravel()

    first: dict[str, Axes] = {}
    for index, (axes, panel) in enumerate(zip(grid, panels, strict=False)):
        axes.set_title(_wrap(", ".join(filter(None, [panel.data, SPLIT_TITLES.get(panel.split)])), 36), fontsize=10)
        axes.tick_params(labelsize=8)
        like = first.setdefault(f"{panel.metric} {panel in listed}", axes)
        if like is not axes:
            (axes.sharex if panel in listed else axes.sharey)(like)
        if panel in listed:
            _draw_list(axes, panel, styles, labels, named=not shared or index % columns == 0)
        elif chart.spec.against:
            _draw_against(axes, panel, styles, chart.spec.against)
        else:
            _draw_by_size(axes, panel, styles)
        if chance := next((line.chance for line in panel.lines if line.chance), None):
            (axes.axvline if panel in listed else axes.axhline)(chance, color="#999999", linestyle="--", linewidth=0.8)
    for axes in grid[len(panels) :]:
        axes.remove()

    notes = ["Small dots: seeds. Large marks: mean ± standard error."]
    notes += ["Dashed: chance."] if any(line.chance for panel in panels for line in panel.lines) else []
    notes += [f"★ {chart.best_note}"] if chart.best_note else []
    figure.suptitle(_wrap(chart.title, int(9 * width)), fontsize=12)
    unjoined: dict[str, Any] = {"linestyle": ""} if chart.spec.against else {}
    handles = [Line2D([], [], **styles[label] | unjoined) for label in keyed]
    note = _wrap(" ".join(notes), int(15 * width))
    if keyed:
        # Labels are set afterwards, since a legend drops those that start with an underscore.
        options: dict[str, Any] = {"title": note, "title_fontsize": 8, "fontsize": 8, "frameon": False}
        key = figure.legend(handles, ["."] * len(keyed), loc="outside lower center", ncols=key_columns, **options)
        for text, label in zip(key.get_texts(), keyed, strict=True):
            text.set_text(_wrap(label, 48))
    else:
        figure.supxlabel(note, fontsize=8)
    return figure


def _seeds(axes: Axes, x: list[float], y: list[float], style: dict[str, Any]) -> None:
    axes.plot(x, y, ".", color=style["color"], alpha=0.6, markersize=6, markeredgewidth=0, zorder=3)


def _star(axes: Axes, x: Any, y: Any) -> None:
    axes.annotate("★", (x, y), xytext=(4, 2), textcoords="offset points", fontsize=9)


def _draw_list(axes: Axes, panel: Panel, styles: dict[str, dict[str, Any]], labels: list[str], named: bool) -> None:
    for line in panel.lines:
        place = labels.index(line.label)
        if line.mean is not None:
            _seeds(axes, list(line.values.values()), [place + 0.28] * len(line.values), styles[line.label])
            axes.errorbar(line.mean, place, xerr=line.error, capsize=2, **styles[line.label])
        if panel.is_best(line):
            _star(axes, line.mean, place)
        if line.missing:
            text = f"{len(line.missing)} of {len(line.seeds)} missing"
            where = axes.get_yaxis_transform()
            axes.text(0.02, place - 0.08, text, transform=where, color=ALERT, fontsize=7, va="bottom")
    axes.set_yticks(range(len(labels)), [_wrap(label, 48) if named else "" for label in labels])
    axes.set(ylim=(len(labels) - 0.4, -0.6), xlabel=panel.metric)
    axes.grid(axis="y", color="#eeeeee")
    axes.locator_params(axis="x", nbins=5)


def _draw_by_size(axes: Axes, panel: Panel, styles: dict[str, dict[str, Any]]) -> None:
    for label in dict.fromkeys(line.label for line in panel.lines if line.values):
        lines = [line for line in panel.lines if line.label == label and line.values]
        lines.sort(key=lambda line: line.cell.train_size or 0)
        sizes = [line.cell.train_size or 0 for line in lines]
        means, errors = [line.mean or 0 for line in lines], [line.error or float("nan") for line in lines]
        axes.plot(sizes, means, **styles[label])
        for line, size, mean, error in zip(lines, sizes, means, errors, strict=True):
            axes.errorbar(size, mean, error, color=styles[label]["color"], capsize=2, zorder=1)
            _seeds(axes, [size * 1.04] * len(line.values), list(line.values.values()), styles[label])
            if panel.is_best(line):
                _star(axes, size, mean)
    sizes = sorted({line.cell.train_size or 0 for line in panel.lines})
    axes.set(xscale="log", xlim=(sizes[0] / 1.2, sizes[-1] * 1.2), xlabel="training size", ylabel=panel.metric)
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    _name_missing(axes, [line for line in panel.lines if line.missing])


def _draw_against(axes: Axes, panel: Panel, styles: dict[str, dict[str, Any]], against: str) -> None:
    incomplete, means = [], []
    for line, cost in zip(panel.lines, panel.costs, strict=True):
        if line.missing or cost is None or cost.missing:
            incomplete.append(line if line.missing or cost is None else cost)
        if line.mean is not None and cost is not None and cost.mean is not None:
            seeds, style = [seed for seed in line.values if seed in cost.values], styles[line.label]
            _seeds(axes, [cost.values[seed] for seed in seeds], [line.values[seed] for seed in seeds], style)
            axes.errorbar(cost.mean, line.mean, line.error, cost.error, capsize=2, **style)
            means.append(cost.mean)
            if panel.is_best(line):
                _star(axes, cost.mean, line.mean)
    if means and 0 < 10 * min(means) < max(means):
        axes.set_xscale("log")
        if max(means) < 100 * min(means):  # so short an axis may hold only one power of ten
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    else:
        axes.locator_params(axis="x", nbins=4)
    axes.set(xlabel=against, ylabel=panel.metric)
    _name_missing(axes, incomplete)


def _name_missing(axes: Axes, lines: list[Line]) -> None:
    names = {}
    for line in lines:
        size = f" at {line.cell.train_size:,}" if line.cell.train_size else ""
        count = len(line.missing or line.seeds)
        names[line.cell.group] = f"{line.cell.model_label}{size} ({count} of {len(line.seeds)})"
    if names:
        more = f", and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        text = textwrap.fill(f"Missing: {', '.join(list(names.values())[:MOST_NAMED])}{more}", 54)
        below: dict[str, Any] = {"xycoords": "axes fraction", "xytext": (0, -34), "textcoords": "offset points"}
        axes.annotate(text, (0, 0), va="top", color=ALERT, fontsize=7, **below)
