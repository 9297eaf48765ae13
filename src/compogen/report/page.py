"""One offline HTML page for a run. Its figures are also saved as files, for slides."""

import base64
import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jinja2 import ChoiceLoader, Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image

from compogen.report import figures
from compogen.report.tables import box_metrics, results_table
from compogen.runs.folder import BASELINE, Row, Run
from compogen.runs.report_content import ReportContent
from compogen.support.files import write_atomically

PIXELS_PER_INCH = 110  # of a figure on a wide screen
WIDEST_SINGLE_CHART = 820
# By metric and split. A page starts with the first two that its run has.
HEADLINES = {
    ("accuracy", "ood"): "Accuracy on combinations never seen in training, or rare there",
    ("accuracy/worst-group", "test"): "Accuracy of the worst group",
    ("accuracy", "test"): "Test accuracy",
    ("mbo", "test"): "Mean best overlap with the true objects",
    ("recall", "test"): "True boxes found",
}
BOX_PANELS = {
    "corloc": ("CorLoc", "Pictures in which the main region's box has an IoU of at least 0.5 with a true box."),
    "recall": ("Box recall", "True boxes that have a region of their own, whose box fits with an IoU of at least 0.5."),
}
PHRASES = {
    "blocks": "with fixed blocks",
    "whole-image": "from the whole image",
    "supervised": "with supervised training",
    "encoder": "with the encoder alone",
    "replay": "after replay",
    "replay+search": "after replay and search",
}


class Panel(NamedTuple):
    title: str
    text: str
    image: bytes
    kind: str = "png"

    @property
    def source(self) -> str:
        return f"data:image/{self.kind};base64,{base64.b64encode(self.image).decode()}"

    @property
    def width(self) -> int:
        """On the page, in CSS pixels."""
        with Image.open(io.BytesIO(self.image)) as image:
            return round(image.width * PIXELS_PER_INCH / figures.DPI) if self.kind == "png" else image.width

    @property
    def is_wide(self) -> bool:
        return self.width > WIDEST_SINGLE_CHART


def panel(title: str, text: str, figure: Figure) -> Panel:
    return Panel(title, text, figures.render(figure))


def write_page(path: Path, template: str, package: str = "compogen.report", /, **values: Any) -> Path:
    """Fill one of the package's templates, which may include the report's style sheet. A user's text is escaped."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("compogen.report")])
    write_atomically(path, Environment(loader=loader, autoescape=True).get_template(template).render(values))
    return path


def _video_panels(rows: list[Row], content: ReportContent) -> list[Panel]:
    panels, metrics = [], {row["metric"] for row in rows}
    if "position-error/1" in metrics:
        text = "The mean distance from an object's forecast centre to that of its track, from every held-out frame."
        figure = figures.horizon_figure(rows, {"position-error/": "error in pixels"}, top=None)
        panels.append(panel("Position error by horizon", text, figure))
    if "video-mbo" in metrics:
        text = "Each true object's IoU with the track that fits it best, with the clip as one volume."
        panels.append(panel("Video mBO by method", text, figures.score_figure(rows, "video-mbo", "video mBO")))
    if "hits@1/1" in metrics:
        text = "How often the latent predicted in open loop is nearer to its true frame's than to any other clip's."
        panels.append(panel("Hits by horizon", text, figures.horizon_figure(rows)))
    if "separability" in metrics:
        text = "One object changes between two frames. A linear probe reads which from the change in the code."
        panels.append(panel("Object separability", text, figures.separability_figure(rows)))
    if content.heatmaps:
        text = "Each row and column is one change in the code. A bright block is a group whose changes are coded alike."
        panels.append(panel("Similarity of transitions", text, figures.similarity_figure(content.heatmaps)))
    if content.film:
        panels.append(Panel(content.film.title, content.film.text, figures.animation(content.film), "gif"))
    return panels


def _panels(run: Run, rows: list[Row], content: ReportContent) -> list[Panel]:
    panels, metrics = _video_panels(rows, content), {row["metric"] for row in rows}
    if "accuracy" in metrics:
        named = "Objects and backgrounds" if "accuracy/background" in metrics else "Objects"
        text = f"{named} named correctly, over the true ones plus any extra objects predicted."
        if any(row.get("search_uses_readout") for row in rows):
            text += " The published search also uses the readout, which was fitted on training labels."
        panels.append(panel("Accuracy by method", text, figures.score_figure(rows, "accuracy", "accuracy")))
    if "accuracy/worst-group" in metrics:
        text = "The lowest accuracy of any class on any background. The table below has every group."
        figure = figures.score_figure(rows, "accuracy/worst-group", "worst-group accuracy")
        panels.append(panel("Worst group by method", text, figure))
    if overlaps := [row for row in rows if row["metric"] == "mbo"]:
        text = f"Each true object's IoU with its best region, under the protocol {overlaps[0]['protocol']}."
        panels.append(panel("Mean best overlap by method", text, figures.score_figure(rows, "mbo", "mBO")))
    for metric in box_metrics(rows):
        title, text = BOX_PANELS[metric]
        panels.append(panel(f"{title} by method", text, figures.score_figure(rows, metric, title)))
    if content.coverage:
        text = "Training shows every single value, and only some of their combinations."
        panels.append(panel("Coverage", text, figures.coverage_figure(content.coverage)))
    galleries = [panel(gallery.title, gallery.text, figures.gallery_figure(gallery)) for gallery in content.galleries]
    panels = panels + galleries if content.film else galleries + panels
    baseline = Run(run.path / BASELINE).log() if (run.path / BASELINE / "config.yaml").exists() else []
    if log := run.log() + [line | {"stage": "supervised"} for line in baseline]:
        text = "Each stage's loss and its unweighted terms."
        panels.append(panel("Training curves", text, figures.curves_figure(log)))
    return panels


def _headline(rows: list[Row]) -> str | None:
    sentences = []
    for (metric, split), title in HEADLINES.items():
        values: dict[str, float] = {}
        for row in rows:
            if (row["metric"], row["split"]) == (metric, split):
                values.setdefault(row["method"], row["value"])
        if "replay+search" in values:
            values.pop("replay", None)
        form = ".3f" if metric == "mbo" else ".2%"
        if parts := [f"{values[method]:{form}} {phrase}" for method, phrase in PHRASES.items() if method in values]:
            sentences.append(f"{title}: {', '.join(parts)}.")
    return " ".join(sentences[:2]) or None


def _items_scored(rows: list[Row]) -> dict[str, str]:
    """By split. Metrics count different things, such as clips and pairs, so this can be a range."""
    counts: dict[str, list[int]] = {}
    for row in rows:
        counts.setdefault(row["split"], []).append(row["n"])
    return {split: " to ".join(f"{n:,}" for n in sorted({min(ns), max(ns)})) for split, ns in counts.items()}


def write_report(run: Run) -> Path:
    rows, content = run.results(), ReportContent.read(run.path)
    with figures.style():
        panels = _panels(run, rows, content)
    (run.path / "figures").mkdir(exist_ok=True)
    for shown in panels:
        name = re.sub("[^a-z0-9]+", "-", shown.title.lower())
        write_atomically(run.path / "figures" / f"{name}.{shown.kind}", shown.image)

    return write_page(
        run.path / "report.html",
        "report.html",
        name=run.path.resolve().name,
        config=run.settings,
        data=run.data,
        settings=yaml.safe_dump(run.settings, sort_keys=False),
        content=content,
        headline=_headline(rows) or figures.video_headline(rows),
        table=results_table(figures.without_inner_horizons(rows)),
        scored=_items_scored(rows),
        panels=panels,
    )
