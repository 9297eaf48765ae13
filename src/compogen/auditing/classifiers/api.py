"""From a user's request to the audit or the repair of a classifier."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from compogen.auditing.classifiers.context import audit_answers, audit_context
from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.viewer import Viewer, by_class
from compogen.auditing.models.classes import ClassMapping, Match, match_classes
from compogen.auditing.models.interface import Classifier
from compogen.auditing.models.lora import adapted
from compogen.auditing.models.opening import open_classifier
from compogen.auditing.models.predictions import Predictions
from compogen.auditing.recombining.cutting import Cutter, backbone_name
from compogen.auditing.repair.repairing import check_repairable, run_repair
from compogen.data.store.content import warn_of_damage
from compogen.data.store.dataset import Dataset, as_dataset
from compogen.report.classifier_report import write_classifier_report
from compogen.runs.classifier_config import ClassifierConfig, ContextConfig, RepairConfig
from compogen.runs.classifier_record import FILE, MODEL, ClassifierAudit, Findings, Repair
from compogen.runs.folder import Run, refuse_foreign, start_run
from compogen.runs.settings import override
from compogen.support.arguments import plain_arguments
from compogen.support.cache import cache_key
from compogen.support.errors import CompogenError
from compogen.support.files import PathLike
from compogen.support.progress import say
from compogen.training.devices import choose_device

ConfigT = TypeVar("ConfigT", bound=ClassifierConfig)
NO_PICTURES = "A table cannot be shown new pictures, so no backgrounds were swapped. Give the model itself for that."


def audit_classifier(
    model: Any,
    dataset: Dataset,
    out: PathLike,
    classes: ClassMapping | None,
    settings: Mapping[str, Any],
    device: torch.device,
) -> ClassifierAudit:
    config = _config(ContextConfig, settings)
    data, classifier, match = _open(model, dataset, out, classes, config, device)
    config, notes = config.model_copy(update={"classifier": classifier.name}), [classifier.preprocessing, match.note]
    if isinstance(classifier, Predictions):
        audit = audit_answers(_table_answers(classifier, match, data.test), data, config, [match.note, NO_PICTURES])
    else:
        viewer = Viewer(classifier, match.members, Cutter(dataset, config.masks, config.backbone, device))
    with start_run(out, config, dataset) as run:
        if not isinstance(classifier, Predictions):
            audit = audit_context(viewer, data, config, notes)
        _store(audit, run)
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
    """Refit a classifier on its training pictures with their backgrounds swapped, and write it to `out`/model.

    It needs class labels alone. The model that it is given, and its files, are never changed.

    Args:
        model: Any name that `compogen repair` takes, a torch module, `(module, transform)`, or
            `(module, transform, class names)`.
        data: A dataset with one class a picture, or its folder.
        out: The run folder. The same call resumes it.
        classes: The class of each of the model's outputs, by its name or number, where the names differ. Or its file.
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
    dataset = as_dataset(data)
    labelled, classifier, match = _open(model, dataset, out, classes, config, chosen)
    if isinstance(classifier, Predictions):
        raise CompogenError(f"{classifier.name} is a table of predictions, and a repair needs the model itself.")
    if (layer := classifier.layer) is None:
        raise CompogenError(classifier.why_no_layer)
    if config.lora:
        adapted(classifier, layer)  # fails now if it cannot be tuned, before any work is done
    check_repairable(labelled, layer)
    weights = cache_key(classifier.fingerprint, *(part.numpy().tobytes() for part in (*layer, match.members)))
    config = config.model_copy(update={"classifier": classifier.name, "weights": weights[:16]})
    viewer = Viewer(classifier, match.members, Cutter(dataset, config.masks, config.backbone, chosen))
    with start_run(out, config, dataset) as run:
        if (run.path / FILE).exists() and (run.path / MODEL).exists():  # the user may have added to that folder
            done = Repair.read(run.path)
        else:
            done = run_repair(viewer, labelled, config, run, [classifier.preprocessing, match.note])
        _store(done, run)
    return done


def _config(schema: type[ConfigT], settings: Mapping[str, Any]) -> ConfigT:
    config = override(schema.model_validate({"backbone": backbone_name(None)}), settings)
    return config.model_copy(update={"backbone": backbone_name(config.backbone)})


def _open(
    model: Any,
    dataset: Dataset,
    out: PathLike,
    classes: ClassMapping | None,
    config: ClassifierConfig,
    device: torch.device,
) -> tuple[Labelled, Classifier | Predictions, Match]:
    data = Labelled(dataset, config.test_images)
    refuse_foreign(Path(out))
    warn_of_damage(dataset)
    classifier = open_classifier(model, dataset, device, size=config.size, normalisation=config.normalisation)
    try:
        match = match_classes(classifier.output_names, classifier.outputs, data.names, classes)
    except CompogenError as error:
        hint = " That is --classes FILE. `audit --role encoder` fits a new head on its features instead."
        raise CompogenError(f"{error}{hint * (classes is None)}") from error
    say(f"{classifier.name}: {classifier.preprocessing} {match.note}")
    return data, classifier, match


def _table_answers(table: Predictions, match: Match, indices: np.ndarray) -> np.ndarray:
    """A row that names only an output of no class leaves the classes tied, and is wrong for every one."""
    logits = table.logits(indices)
    matched = logits[:, match.members.any(dim=0)]
    is_tied = (matched.amax(dim=1) == matched.amin(dim=1)) & (logits.amax(dim=1) > matched.amax(dim=1))
    return torch.where(is_tied, -1, by_class(logits, match.members).argmax(dim=1)).numpy()


def _store(findings: Findings, run: Run) -> None:
    findings.write(run.path)
    run.write_results(findings.rows())
    write_classifier_report(run)
