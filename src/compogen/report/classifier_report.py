"""The audit or the repair of a classifier, as text for the terminal and as one offline HTML page."""

from pathlib import Path

from matplotlib.figure import Figure

from compogen.report import figures
from compogen.report.figures import SEEN, UNSEEN
from compogen.report.page import Panel, panel, write_page
from compogen.report.tables import aligned
from compogen.runs import classifier_record as record
from compogen.runs.classifier_record import AUDIT, REPAIR, ClassifierAudit, Findings, Measure, Repair
from compogen.runs.folder import Run

TITLES = {
    ("accuracy", "test"): "accuracy",
    ("accuracy", "id"): "  on seen combinations",
    ("accuracy", "ood"): "  on unseen or rare ones",
    (record.TOP_1, "test"): "top-1 over all outputs",
    (record.BALANCED, "test"): "mean over classes",
    (record.WORST_GROUP, "test"): "worst group",
    (record.GROUP_GAP, "test"): "gap between a class's groups",
    (record.UNEDITED, "test"): "objects as photographed",
    (record.OWN, "test"): "  moved to their own class's background",
    (record.OTHER, "test"): "  moved to another class's",
    (record.CONTEXT_GAP, "test"): "  gap between those two",
    (record.OBJECT_ALONE, "test"): "  alone",
    (record.BACKGROUND_ALONE, "test"): "their backgrounds alone",
}
METHODS = {
    "classifier": "the model as it was given",
    "repaired": "the model that the repair wrote",
    "majority": "always the commonest class of train",
    "reweighted": "the last layer refitted with every class weighted alike",
    "random-paste": "the same repair, with random rectangles in the place of objects",
    "dfr": "the last layer refitted on balanced groups of train and val, which needs their group labels",
}
MOST_PRINTED = 24  # lines of groups or classes


def methods_of(findings: Findings) -> list[str]:
    return [method for method in METHODS if any(score.method == method for score in findings.scores)]


def score_lines(findings: Findings, intervals: bool = True) -> list[list[str]]:
    """A header, and then each line's title, its count of images, and a cell for each method."""
    methods, found = methods_of(findings), {(s.metric, s.split, s.method): s for s in findings.scores}
    own = {(metric, split): score for (metric, split, method), score in found.items() if method == "classifier"}
    detail = record.GROUP if (record.WORST_GROUP, "test") in own else record.CLASS
    parts = {key: f"  {key[0].removeprefix(detail)}" for key in own if key[0].startswith(detail)}
    titles = list(TITLES.items())
    place = list(TITLES).index((record.WORST_GROUP, "test")) + 1
    titles[place:place] = parts.items()

    def cell(score: Measure | None) -> str:
        if score is None:
            return ""
        return f"{score.value:.3f}" + f" ({score.low:.3f} to {score.high:.3f})" * intervals

    lines = [
        [title, f"{own[key].n:,}", *(cell(found.get((*key, method))) for method in methods)]
        for key, title in titles
        if key in own
    ]
    for line in lines:
        line[1] *= line[0] != TITLES[record.WORST_GROUP, "test"]  # each method has a worst group of its own
    return [["", "n", *methods], *lines]


def findings_text(findings: ClassifierAudit | Repair) -> str:
    table = score_lines(findings, intervals=isinstance(findings, ClassifierAudit))
    details = [line for line in table[1:] if line[0] not in TITLES.values()]
    left_out = sorted(details, key=lambda line: line[2])[MOST_PRINTED:]
    table = [line for line in table if line not in left_out]
    lines = [findings.config.classifier, findings.verdict, "", *aligned(table)]
    lines += ["", *[f"The report has {len(left_out):,} more lines."] * bool(left_out), *filter(None, findings.notes)]
    if isinstance(findings, Repair):
        return "\n".join([*lines, "", "To load the model:", findings.loading])
    shortcuts = (
        f"{one.name} leans on backgrounds of cluster {one.kind}: {one.rise.points}" for one in findings.leanings
    )
    return "\n".join([*lines, *shortcuts])


RECORDS: dict[str, type[ClassifierAudit | Repair]] = {AUDIT: ClassifierAudit, REPAIR: Repair}
CONDITIONS = record.UNEDITED, record.OWN, record.OTHER, record.OBJECT_ALONE, record.BACKGROUND_ALONE


def _bars(scores: dict[str, Measure], stressed: str, axis: str, chance: float | None = None) -> Figure:
    figure = Figure(figsize=(5, 0.4 * len(scores) + 0.4))
    axes, values = figure.subplots(), [score.value for score in scores.values()]
    errors = [[one.value - one.low for one in scores.values()], [one.high - one.value for one in scores.values()]]
    axes.barh(list(scores), values, xerr=errors, color=[UNSEEN if name == stressed else SEEN for name in scores])
    for place, score in enumerate(scores.values()):
        axes.text(score.high + 0.01, place, f"{score.value:.3f}", va="center", fontsize=9)
    if chance is not None:
        axes.axvline(chance, color="grey", linestyle=":")
    axes.set(xlim=(0, 1.12), xlabel=axis, ylim=(len(scores) - 0.5, -0.5))
    return figure


def _chart(findings: ClassifierAudit | Repair) -> list[Panel]:
    if isinstance(findings, Repair):
        metric = record.WORST_GROUP if findings.score("test", record.WORST_GROUP) else "accuracy"
        scores = {name: score for name in methods_of(findings) if (score := findings.score("test", metric, name))}
        figure = _bars(scores, "repaired", TITLES[metric, "test"])
        return [panel("Before and after", "On the test images, with 95% intervals.", figure)]
    if not (guess := findings.score("test", record.OWN, "majority")):
        return []
    scores = {TITLES[name, "test"].strip(): score for name in CONDITIONS if (score := findings.score("test", name))}
    figure = _bars(scores, TITLES[record.OTHER, "test"].strip(), "accuracy, as a mean over classes", guess.value)
    text = "Both moved rows are pasted, so their gap is the background's doing. The dotted line is chance."
    return [panel("Accuracy with the context changed", text, figure)]


def write_classifier_report(run: Run) -> Path:
    findings = RECORDS[run.kind].read(run.path)
    with figures.style():
        charts = _chart(findings)
        galleries = [panel(one.title, one.text, figures.gallery_figure(one)) for one in findings.galleries]
    return write_page(
        run.path / "report.html",
        "classifier.html",
        findings=findings,
        data=run.data,
        table=score_lines(findings),
        methods={name: METHODS[name] for name in methods_of(findings)},
        charts=charts,
        galleries=galleries,
    )
