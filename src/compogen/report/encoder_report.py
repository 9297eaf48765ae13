"""Audits of encoders, as text for the terminal and side by side on one offline HTML page."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from compogen.report import figures
from compogen.report.figures import SEEN, SPLIT_TITLES, UNSEEN
from compogen.report.page import panel, write_page
from compogen.report.tables import aligned
from compogen.runs.encoder_record import Audit, AuditConfig, Method, audit_file
from compogen.runs.folder import Run
from compogen.support.errors import CompogenError, counted

METHODS: tuple[Method, ...] = ("encoder", "untrained", "chance")
HEADLINE = ("accuracy", "accuracy/objects", "accuracy/worst-group", "group-gap", "separability")
PRINTED_FAILURES = 5


def score_lines(audit: Audit) -> list[tuple[str, str, int, list[str]]]:
    """A line for each metric and split: those, the number scored, and a cell for each method."""
    counts = {(score.metric, score.split): score.n for score in audit.scores}
    metrics = list(dict.fromkeys(metric for metric, _ in counts))
    lines = []
    for metric, split in sorted(counts, key=lambda key: metrics.index(key[0])):
        scores = (audit.score(split, metric, method) for method in METHODS)
        cells = [f"{score.value:.3f} ({score.low:.3f}-{score.high:.3f})" if score else "" for score in scores]
        lines.append((metric, split, counts[metric, split], cells))
    return lines


def protocol(audit: Audit) -> str:
    fit, blank = audit.fits["encoder"], audit.fits["untrained"]
    shape = (
        f"one vector of {fit.dim:,}" if audit.features == "flat" else f"{fit.tokens} {audit.features} of {fit.dim:,}"
    )
    heads = fit.head if fit.head == blank.head else f"{fit.head}, and {blank.head} for untrained"
    return (
        f"Features: {shape} values. Head: {heads}, fitted on {counted(audit.config.train_images, 'image')} of train "
        f"and chosen on val. Untrained is {audit.untrained}."
    )


def audit_text(audit: Audit) -> str:
    table = [["", "", "n", *METHODS]]
    table += [[metric, split, f"{n:,}", *cells] for metric, split, n, cells in score_lines(audit) if metric in HEADLINE]
    lines = [audit.encoder, audit.verdict, "", *aligned(table)]
    lines += ["", f"Brackets hold 95% intervals. {protocol(audit)}", *audit.notes]
    if audit.failures:
        lines.append("Combinations that fail most:")
    for failure in audit.failures[:PRINTED_FAILURES]:
        instead = f", most often for {failure.instead}" if failure.instead else ""
        lines.append(f"  {failure.combination}: missed in {failure.missed} of {failure.images}{instead}")
    return "\n".join(lines)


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


PANELS = {
    "accuracy": ("Accuracy", "Objects and backgrounds named correctly, over the true ones plus any extra objects."),
    "accuracy/objects": ("Objects alone", "An encoder that binds objects names them as well in any context."),
    "separability": (
        "Object separability",
        "One of two objects takes a step. A linear probe reads which object it was from the change in the features.",
    ),
}
SAME_FOR_A_FAIR_COMPARISON = {"train_images", "val_images", "test_images", "steps"}


def read_audits(run: Run) -> list[Audit]:
    if run.kind != "audit":
        raise CompogenError(
            f"{run.path} is not an audit of encoders, which alone go side by side. Report it on its own."
        )
    files = [audit_file(run.path, number) for number in range(len(run.config_as(AuditConfig).encoders))]
    if not all(file.exists() for file in files):
        raise CompogenError(f"The audit in {run.path} has not finished. Run the same `compogen audit` again.")
    return [Audit.read(file) for file in files]


def _labelled(runs: Sequence[Run]) -> dict[str, tuple[Run, Audit]]:
    """By the encoder's name, with its run's where that is needed to tell two apart."""
    distinct = {run.path.resolve(): run for run in runs}
    found = [(path, run, audit) for path, run in distinct.items() for audit in read_audits(run)]
    names, folders = [audit.encoder for _, _, audit in found], [path.name for path in distinct]
    labelled = {}
    for path, run, audit in found:
        where = path.name if folders.count(path.name) == 1 else run.path
        labelled[audit.encoder if names.count(audit.encoder) == 1 else f"{audit.encoder} in {where}"] = run, audit
    return labelled


def write_audit_report(runs: Sequence[Run], page: Path) -> Path:
    labelled = _labelled(runs)
    audits = {label: audit for label, (_, audit) in labelled.items()}
    warnings = []
    if len({run.data.hash for run in runs}) > 1:
        warnings.append("These audits used different data or splits, so their scores do not rank the encoders.")
    elif len({audit.config.model_dump_json(include=SAME_FOR_A_FAIR_COMPARISON) for audit in audits.values()}) > 1:
        warnings.append("These audits used different numbers of images or steps, which also moves their scores.")
    metrics = {score.metric for audit in audits.values() for score in audit.scores}
    with figures.style():
        panels = [panel(*PANELS[metric], audit_figure(audits, metric)) for metric in PANELS if metric in metrics]
    parts = {"methods": METHODS, "protocol": protocol, "score_lines": score_lines}
    return write_page(page, "audit.html", audits=labelled, warnings=warnings, panels=panels, **parts)
