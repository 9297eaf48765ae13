"""The audit or the repair of a classifier, as text for the terminal and as one offline HTML page."""

from pathlib import Path

from matplotlib.figure import Figure

from compogen.report import figures
from compogen.report.figures import SEEN, UNSEEN
from compogen.report.page import panel, write_page
from compogen.report.tables import aligned
from compogen.runs import classifier_record as record
from compogen.runs.classifier_record import AUDIT, REPAIR, ClassifierAudit, Findings, Measure, Repair
from compogen.runs.folder import Run
from compogen.runs.shortcut_record import Shortcut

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
    "augmented": "the last layer refitted on as many strongly augmented images",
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


def status_word(shortcut: Shortcut) -> str:
    """A pattern that the data has, and that no model was seen to use, is a risk."""
    if shortcut.accepted:
        return "accepted"
    is_risk = not shortcut.estimate or (shortcut.status == "pass" and shortcut.classes)
    return "risk" if is_risk else shortcut.status


def _by_reason(not_tested: dict[str, str]) -> dict[str, list[str]]:
    return {why: [kind for kind in not_tested if not_tested[kind] == why] for why in not_tested.values()}


def findings_text(findings: ClassifierAudit | Repair) -> str:
    lines = [findings.verdict, ""]
    if isinstance(findings, Repair):
        lines = [
            *findings.lines,
            *[f"The audit of the result: {findings.conclusion}"] * bool(findings.before),
            "",
        ]
    else:
        lines += [f"{one.id} ({status_word(one)}). {one.sentence}" for one in findings.shortcuts]
    lines += [f"Not tested: {', '.join(kinds)}. {why}" for why, kinds in _by_reason(findings.not_tested).items()]
    if findings.scores:
        table = score_lines(findings, intervals=isinstance(findings, ClassifierAudit))
        details = [line for line in table[1:] if line[0] not in TITLES.values()]
        left_out = sorted(details, key=lambda line: line[2])[MOST_PRINTED:]
        lines += ["", *aligned([line for line in table if line not in left_out])]
        lines += [f"The report has {len(left_out):,} more lines."] * bool(left_out)
    lines += ["", *findings.notes]
    return "\n".join(lines + (["", "To load the model:", findings.loading] if isinstance(findings, Repair) else []))


RECORDS: dict[str, type[ClassifierAudit | Repair]] = {AUDIT: ClassifierAudit, REPAIR: Repair}


def _trade(repair: Repair) -> Figure:
    figure = Figure(figsize=(5, 2.8))
    axes, strengths = figure.subplots(), [one.strength for one in repair.trade]
    axes.plot(strengths, [one.unedited for one in repair.trade], "o-", color=SEEN, label="unedited images")
    axes.plot(strengths, [one.edited for one in repair.trade], "o-", color=UNSEEN, label="with the shortcuts moved")
    axes.axvline(repair.strength, color="grey", linestyle=":")
    axes.set(xlabel="strength", ylabel="accuracy, as a mean over classes")
    axes.legend()
    return figure


def write_classifier_report(run: Run) -> Path:
    findings, charts = RECORDS[run.kind].read(run.path), []
    with figures.style():
        if isinstance(findings, Repair) and findings.trade:
            text = "On held-out images, from the original at 0 to the full repair at 1. The dotted one was saved."
            charts = [panel("What each strength gains and costs", text, _trade(findings))]
        galleries = [panel(one.title, one.text, figures.gallery_figure(one)) for one in findings.galleries]
    names = {part.name for one in findings.shortcuts for part in one.by_class}
    examples = [*(one.examples for one in findings.shortcuts), *getattr(findings, "examples", {}).values()]
    names |= {example.label for some in examples for example in some}
    return write_page(
        run.path / "report.html",
        "classifier.html",
        findings=findings,
        data=run.data,
        table=score_lines(findings),
        methods={name: METHODS[name] for name in methods_of(findings)},
        classes={name: number for number, name in enumerate(sorted(names), start=1)},
        not_tested=_by_reason(findings.not_tested),
        word=status_word,
        charts=charts,
        galleries=galleries,
    )
