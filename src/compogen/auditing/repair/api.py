"""The public function of the repair."""

from collections.abc import Mapping, Sequence
from typing import Any

from compogen.auditing.classifiers.api import Gate, configured, kept, open_model, run_folder, store
from compogen.auditing.classifiers.inputs import labelled_data
from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.viewer import Viewer
from compogen.auditing.models.classes import ClassMapping
from compogen.auditing.models.lora import adapted
from compogen.auditing.models.predictions import Predictions
from compogen.auditing.models.zero_shot import Prompts
from compogen.auditing.repair.checks import Check
from compogen.auditing.repair.repairing import Repairer, check_repairable
from compogen.backbones.hub_files import at_revisions
from compogen.runs.classifier_record import Repair, RepairConfig
from compogen.runs.folder import start_run
from compogen.runs.settings import with_folder_resolved
from compogen.segmentation.cutting import Cutter
from compogen.support.devices import choose_device
from compogen.support.errors import CompogenError, plain_arguments
from compogen.support.files import PathLike


@plain_arguments
def repair(
    model: Any,
    data: Any,
    out: PathLike | None = None,
    *,
    classes: ClassMapping | None = None,
    prompts: Prompts | None = None,
    max_gap: float | None = None,
    accept: str | Sequence[str] = (),
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Repair:
    """Audit a classifier, train it against the shortcuts that it leans on, and write it to `out`/model.

    It needs class labels alone. The model that it is given, and its files, are never changed.

    Args:
        model: Any name that `compogen repair` takes, a torch module, `(module, transform)`, or
            `(module, transform, class names)`.
        data: Images with one class each, in any form that `audit` takes.
        out: The run folder, by default under `runs`. The same call resumes it.
        classes: A list of the names of the model's outputs, or a dictionary of each output's class, or their file.
        prompts: For a CLIP or SigLIP, as in `audit`.
        max_gap: The share of accuracy that a shortcut may cost. By default 0.1.
        accept: The ids or kinds of shortcuts that the model may use. They are not mended.
        seed: Seeds the edits.
        settings: Changes to that command's options, such as `{"backgrounds": "desks", "strength": 0.5}`.
        device: auto, cpu, cuda or mps.

    Returns:
        The repaired `model`, the `verdict`, whether it was `changed`, the Python for `loading` it, its `status` and
            `shortcuts` as in an audit, and `score(split, metric, method)`.

    Example:
        >>> done = compogen.repair("my-org/bird-classifier", "photos/birds")
        >>> done.score("test", "accuracy/worst-group", "repaired").value
    """
    gate, chosen = Gate.of(max_gap, accept), choose_device(device)
    asked = {"seed": seed, **(settings or {}), "threshold": gate.threshold, "accepted": gate.accepted}
    config = with_folder_resolved(configured(RepairConfig, asked, out), "check")
    given = labelled_data(data, True, seed, out)
    labelled = Labelled(given.dataset, config.test_images, needs_test=True)
    check = Check.read(config.check, labelled) if config.check else None
    with at_revisions(revisions := dict[str, str]()):
        opened = open_model(model, labelled, classes, prompts, config, chosen)
        if isinstance(classifier := opened.classifier, Predictions):
            raise CompogenError(f"{classifier.name} is a table of predictions, and a repair needs the model itself.")
        layer = classifier.reading.required_layer()
        if config.lora:
            adapted(classifier, layer)  # fails now if it cannot be tuned, before any work is done
        check_repairable(labelled, layer)
        cutter = Cutter(labelled.dataset, config := opened.named(config), chosen)
    with start_run(out := run_folder(out, "repair", config, given), config, kept(given, labelled, out)) as run:
        with at_revisions(revisions):
            done = Repairer(Viewer(classifier, opened.match.members), labelled, config, gate, run).finish(cutter, check)
        store(done := gate.applied(done, [*given.notes, *opened.notes, given.dataset.note]), run, revisions)
    return done
