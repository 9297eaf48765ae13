"""One offline HTML page for any number of audits."""

from collections.abc import Sequence
from pathlib import Path

from compogen.report import figures
from compogen.report.audit_figures import audit_figure
from compogen.report.audit_tables import METHODS, protocol, score_lines
from compogen.report.page import panel, write_page
from compogen.runs.audit_config import AuditConfig
from compogen.runs.audit_record import Audit, audit_file
from compogen.runs.folder import Run
from compogen.support.errors import CompogenError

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
