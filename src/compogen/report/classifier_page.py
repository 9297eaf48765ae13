"""One offline HTML page for the audit or the repair of a classifier."""

from pathlib import Path

from matplotlib.figure import Figure

from compogen.report import figures
from compogen.report.classifier_tables import METHODS, TITLES, methods_of, score_lines
from compogen.report.colours import SEEN, UNSEEN
from compogen.report.page import Panel, panel, write_page
from compogen.runs import classifier_record as record
from compogen.runs.classifier_config import AUDIT, REPAIR
from compogen.runs.classifier_record import ClassifierAudit, Measure, Repair
from compogen.runs.folder import Run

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
        return [panel("Before and after", "On the test pictures, with 95% intervals.", figure)]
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
