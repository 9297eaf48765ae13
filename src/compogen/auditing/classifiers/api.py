"""From a user's request to the audit or the repair of a classifier."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from compogen.auditing.classifiers.context import audit_answers, audit_context
from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.undeclared import with_best_order, with_best_preprocessing
from compogen.auditing.classifiers.viewer import Viewer, by_class, logits_of, real
from compogen.auditing.models.classes import ClassMapping, Match, match_classes
from compogen.auditing.models.interface import Classifier
from compogen.auditing.models.lora import adapted
from compogen.auditing.models.opening import open_classifier
from compogen.auditing.models.predictions import Predictions
from compogen.auditing.repair.repairing import check_repairable, run_repair
from compogen.backbones.hub_files import at_revisions
from compogen.data.importers.listing import first_few
from compogen.data.splits.scorable import for_audit
from compogen.data.store.dataset import Dataset
from compogen.report.classifier_report import write_classifier_report
from compogen.runs.classifier_record import (
    FILE,
    MODEL,
    ClassifierAudit,
    ClassifierConfig,
    ContextConfig,
    Findings,
    Repair,
    RepairConfig,
)
from compogen.runs.folder import Run, refuse_foreign, start_run
from compogen.runs.settings import override
from compogen.segmentation.cutting import Cutter
from compogen.segmentation.encoder import resolved
from compogen.support.cache import cache_key
from compogen.support.devices import choose_device
from compogen.support.errors import CompogenError, plain_arguments
from compogen.support.files import PathLike
from compogen.support.progress import say

ConfigT = TypeVar("ConfigT", bound=ClassifierConfig)
NO_IMAGES = "A table cannot be shown new images, so no backgrounds were swapped. Give the model itself for that."


def audit_classifier(
    model: Any,
    dataset: Dataset,
    out: PathLike,
    classes: ClassMapping | None,
    settings: Mapping[str, Any],
    device: torch.device,
) -> ClassifierAudit:
    config = _config(ContextConfig, settings)
    with at_revisions(revisions := dict[str, str]()):
        data, classifier, match, notes = _open(model, dataset, out, classes, config, device)
        config = config.model_copy(update={"classifier": classifier.name, "weights": _weights(classifier, match)})
        if isinstance(classifier, Predictions):
            audit = _audit_table(classifier, match, data, config, notes, is_mapped=classes is not None)
        else:
            viewer = Viewer(classifier, match.members, Cutter(data.dataset, config, device))
    with start_run(out, config, dataset) as run:
        if not isinstance(classifier, Predictions):
            audit = audit_context(viewer, data, config, notes)
        # The user's code may have changed in a way that shows only now.
        if (run.path / FILE).exists() and ClassifierAudit.read(run.path).scores != audit.scores:
            raise CompogenError(
                f"{out} holds an earlier audit, in which the model answered otherwise. Choose another --out."
            )
        _store(audit, run, revisions)
    return audit


@plain_arguments
def repair(
    model: Any,
    data: PathLike | Dataset,
    out: PathLike,
    *,
    classes: ClassMapping | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Repair:
    """Refit a classifier on its training images with their backgrounds swapped, and write it to `out`/model.

    It needs class labels alone. The model that it is given, and its files, are never changed.

    Args:
        model: Any name that `compogen repair` takes, a torch module, `(module, transform)`, or
            `(module, transform, class names)`.
        data: A dataset with one class an image, or its folder.
        out: The run folder. The same call resumes it.
        classes: A list of the names of the model's outputs, or a dictionary of each output's class, or their file.
        seed: Seeds the replayed scenes.
        settings: Changes to that command's options, such as `{"lora": True, "masks": "own"}`.
        device: auto, cpu, cuda or mps.

    Returns:
        The `verdict`, whether the model was `changed`, the Python for `loading` it, and `score(split, metric, method)`.

    Example:
        >>> done = compogen.repair("my-org/bird-classifier", "data/birds", "runs/repair")
        >>> done.score("test", "accuracy/worst-group", "repaired").value
    """
    config, chosen = _config(RepairConfig, {"seed": seed, **(settings or {})}), choose_device(device)
    dataset = for_audit(data)
    with at_revisions(revisions := dict[str, str]()):
        labelled, classifier, match, notes = _open(model, dataset, out, classes, config, chosen)
    if isinstance(classifier, Predictions):
        raise CompogenError(f"{classifier.name} is a table of predictions, and a repair needs the model itself.")
    layer = classifier.reading.required_layer()
    if config.lora:
        adapted(classifier, layer)  # fails now if it cannot be tuned, before any work is done
    check_repairable(labelled, layer)
    config = config.model_copy(update={"classifier": classifier.name, "weights": _weights(classifier, match)})
    with at_revisions(revisions):
        viewer = Viewer(classifier, match.members, Cutter(labelled.dataset, config, chosen))
    with start_run(out, config, dataset) as run:
        if (run.path / FILE).exists() and (run.path / MODEL).exists():  # the user may have added to that folder
            done = Repair.read(run.path)
        else:
            done = run_repair(viewer, labelled, config, run, notes)
        _store(done, run, revisions)
    return done


def _config(schema: type[ConfigT], settings: Mapping[str, Any]) -> ConfigT:
    config = override(schema.model_validate({"segmenter": "auto"}), settings)
    named = {"normalisation": "none"} if settings.get("normalisation") in ("none", "None") else {}  # a name, here
    return resolved(config.model_copy(update=named))


def _open(
    model: Any,
    dataset: Dataset,
    out: PathLike,
    classes: ClassMapping | None,
    config: ClassifierConfig,
    device: torch.device,
) -> tuple[Labelled, Classifier | Predictions, Match, list[str]]:
    data = Labelled(dataset, config.test_images)
    refuse_foreign(Path(out))
    given = config.model_dump(include={"size", "normalisation", "channels", "crop"})
    classifier = open_classifier(model, data.dataset, device, **given)
    is_whole = not isinstance(classifier, Predictions) or classifier.has_scores
    try:
        match = match_classes(classifier.output_names, classifier.outputs, data.names, classes, is_whole)
    except CompogenError as error:
        hint = " That is --classes FILE. `audit --role encoder` fits a new head on its features instead."
        raise CompogenError(f"{error}{hint * (classes is None)}") from error
    if isinstance(classifier, Predictions):
        match, note = with_best_order(match, data, classifier.logits, classifier.covered), NO_IMAGES
    else:
        network, note = with_best_preprocessing(classifier, data, match)
        match = with_best_order(match, data, lambda some: logits_of(network, data.dataset, "outputs", real(some)))
        classifier = network
    say(f"{classifier.name}: {note} {match.note}")
    return data, classifier, match, [note, match.note]


def _weights(classifier: Classifier | Predictions, match: Match) -> str:
    """A run stores it, so that another model never takes its folder."""
    layer = () if isinstance(classifier, Predictions) else classifier.layer or ()
    return cache_key(classifier.fingerprint, *(part.numpy().tobytes() for part in (*layer, match.members)))[:16]


def _audit_table(
    table: Predictions, match: Match, data: Labelled, config: ContextConfig, notes: list[str], is_mapped: bool
) -> ClassifierAudit:
    logits = table.logits(data.test)
    answers = by_class(logits, match.members).argmax(dim=1).numpy()
    if table.has_scores:
        return audit_answers(answers, data.top_1("classifier", logits, match.members), data, config, notes)
    winners = logits.argmax(dim=1)
    is_stray = ~match.members.any(dim=0)[winners].numpy()
    if strays := Counter(winners[is_stray].tolist()).most_common():
        names = table.output_names or range(table.outputs)
        listed = first_few([f"{names[output]!r} ({count:,} times)" for output, count in strays])
        absent = [repr(data.names[kind]) for kind in np.setdiff1d(data.classes[data.test], answers[~is_stray])]
        if absent and not is_mapped:
            raise CompogenError(
                f"{table.name} never predicts {first_few(absent)}, and predicts labels that match no class: {listed}. "
                "Correct them, or give --classes a mapping from the table's labels to the data's classes."
            )
        notes = [*notes, f"These predicted labels match no class, and count as mistakes: {listed}."]
    return audit_answers(np.where(is_stray, -1, answers), [], data, config, notes)


def _store(findings: Findings, run: Run, revisions: dict[str, str]) -> None:
    run.revisions = revisions | run.revisions
    run.write_revisions()
    findings.write(run.path)
    run.write_results(findings.rows())
    write_classifier_report(run)
