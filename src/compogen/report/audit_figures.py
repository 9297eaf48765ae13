"""Audits side by side: a group of bars for each, with their confidence intervals."""

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from compogen.report.colours import SEEN, UNSEEN
from compogen.report.figures import SPLIT_TITLES
from compogen.runs.audit_record import Audit, Method

LONGEST_LABEL = 34
INK = "#1d2230"
DRAWN: tuple[Method, ...] = ("encoder", "untrained")


def audit_figure(audits: dict[str, Audit], metric: str) -> Figure:
    """Of those audits, by label, that have the metric."""
    scores = {label: [s for s in audit.scores if s.metric == metric] for label, audit in audits.items()}
    splits = {label: list(dict.fromkeys(score.split for score in found)) for label, found in scores.items() if found}
    colours = {split: UNSEEN if split == "ood" else SEEN for shown in splits.values() for split in shown}
    figure = Figure(figsize=(7.5, 0.5 + len(splits) * (0.55 + 0.4 * max(map(len, splits.values())))))
    axes = figure.subplots()
    ticks, top = {}, 0.0
    for label, shown in splits.items():
        for method in DRAWN:
            short = label if len(label) <= LONGEST_LABEL else "…" + label[1 - LONGEST_LABEL :]
            ticks[top + (len(shown) - 1) / 2] = short if method == "encoder" else "untrained"
            for split in shown:
                score, chance = (audits[label].score(split, metric, which) for which in (method, "chance"))
                assert score is not None and chance is not None
                axes.barh(top, score.value, 0.95, color=colours[split], alpha=1 if method == "encoder" else 0.45)
                axes.hlines(top, score.low, score.high, INK, linewidth=1.2)
                axes.vlines(chance.value, top - 0.5, top + 0.5, INK, ":", linewidth=1.2)
                axes.text(max(score.high, chance.value) + 0.01, top, f"{score.value:.3f}", va="center", fontsize=9)
                top += 1
            top += 0.3
        top += 0.8
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set(xlim=(0, 1.1), ylim=(top - 1.2, -0.9), xlabel=metric)
    axes.tick_params(axis="y", length=0)
    keys = [
        *(Patch(color=colour, label=SPLIT_TITLES.get(split, split)) for split, colour in colours.items()),
        Line2D([], [], color=INK, linewidth=1.2, label="95% interval"),
        Line2D([], [], color=INK, linewidth=1.2, linestyle=":", label="chance"),
    ]
    axes.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize=9)
    return figure
