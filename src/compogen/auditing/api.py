"""The public functions of the audit."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from compogen.auditing.classifiers.api import Gate, audit_classifier
from compogen.auditing.classifiers.inputs import keep_in, labelled_data
from compogen.auditing.encoders.adapters import Encoder, name_of, open_encoder
from compogen.auditing.encoders.auditor import Auditor
from compogen.auditing.models.classes import ClassMapping
from compogen.auditing.models.opening import is_classifier
from compogen.auditing.models.zero_shot import Prompts
from compogen.data.splits.scorable import for_audit
from compogen.data.store.dataset import Dataset
from compogen.report.encoder_report import read_audits, write_audit_report
from compogen.runs.classifier_record import ContextConfig
from compogen.runs.encoder_record import Audit, AuditConfig, audit_file
from compogen.runs.folder import Run, refuse_foreign, start_run
from compogen.runs.settings import override
from compogen.support.devices import choose_device
from compogen.support.errors import CompogenError, plain_arguments
from compogen.support.files import PathLike
from compogen.support.progress import say

COMPARISON = "comparison.html"


@plain_arguments
def audit_encoder(
    encoder: Encoder,
    data: PathLike | Dataset,
    *,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Audit:
    """Whether an encoder names objects as well in unseen combinations as in seen ones. No run folder is written.

    Args:
        encoder: Maps floats [batch, 3, H, W] from 0 to 1 to features, or is any name that `compogen audit` takes.
        data: A labelled dataset, or its folder.
        seed: Seeds the heads and the samples.
        settings: Changes to that command's options, such as `{"features": "slots", "train_images": 8000}`.
        device: auto, cpu, cuda or mps.

    Returns:
        The `verdict`, the `gap` from seen to unseen, the `failures`, and `score(split, metric, method)`.

    Example:
        >>> compogen.audit_encoder("facebook/dinov2-small", "data/creatures").verdict
    """
    config, chosen = _config((), seed, settings), choose_device(device)
    dataset = for_audit(data)
    auditor, source = Auditor(dataset, config, chosen), open_encoder(encoder, dataset, config, chosen)
    auditor.check(source)
    return auditor.audit(source)


@plain_arguments
def audit(
    encoders: Encoder | Sequence[Encoder] | None,
    data: Any,
    out: PathLike | None = None,
    *,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    role: Literal["auto", "classifier", "encoder"] = "auto",
    classes: ClassMapping | None = None,
    prompts: Prompts | None = None,
    max_gap: float | None = None,
    accept: str | Sequence[str] = (),
) -> list[Any]:
    """Audit a classifier, the data alone, or one or several encoders, with a report in the run folder `out`.

    Args:
        encoders: One classifier as `repair` takes it, or its predictions. Or None, for the patterns that a model could
            learn from the data. Or encoders as `audit_encoder` takes them. `(module, transform)` needs the `role`.
        data: A labelled dataset, a folder of images as it lies, a torch dataset of (image, label), or a dictionary of
            those under "train", "val" and "test".
        out: The run folder, by default under `runs`. The same call resumes it, and one with other weights is refused.
        seed: Seeds the edits, or an encoder's samples and heads.
        settings: Changes to that command's options, such as `{"test_images": 500}` or `{"backgrounds": "desks"}`.
        device: auto, cpu, cuda or mps.
        role: "classifier" to test the model's own outputs, or "encoder" to fit a head on its features. By default it
            is a classifier if it plainly is one of this data.
        classes: A list of the names of a classifier's outputs, or a dictionary of each output's class, or their file.
        prompts: For a CLIP or SigLIP: templates with `{}` for the class, or each class's prompts, or their file.
        max_gap: The share of accuracy that a classifier's shortcut may cost. By default 0.1.
        accept: The ids or kinds of shortcuts that a classifier may use. They do not count in the verdict.

    Returns:
        For each model: the `verdict`, the `gap`, and `score(split, metric, method)`. A classifier's also has the
            `status` (pass, fail or inconclusive), its `shortcuts`, and the path of its `report`.

    Example:
        >>> (found,) = compogen.audit("my-org/bird-classifier", "photos/birds")
        >>> small, base = compogen.audit(["facebook/dinov2-small", "facebook/dinov2-base"], "data/birds", "runs/both")
    """
    is_mapped = classes is not None or prompts is not None or bool(accept)
    listed = [] if encoders is None else _listed(encoders, role == "classifier" or is_mapped)
    if not listed and (role == "encoder" or encoders is not None):
        raise CompogenError("Name at least one encoder, such as facebook/dinov2-small.")
    gate, chosen = Gate.of(max_gap, accept), choose_device(device)
    given = labelled_data(data, False, seed, out)
    if role == "auto" and out is not None and (Path(out) / "config.yaml").exists() and Run(out).kind == "audit":
        role = "encoder"  # as it was when the run was begun
    if not listed or _is_classifier(listed, given.dataset, role, is_mapped, set(settings or ())):
        model, settings = listed[0] if listed else None, {"seed": seed, **(settings or {})}
        return [audit_classifier(model, given, out, classes, prompts, gate, settings, chosen)]
    if out is None:
        raise CompogenError("An audit of encoders needs a run folder. Give --out.")
    dataset = given.dataset
    config = _config([name_of(encoder) for encoder in listed], seed, settings)
    auditor = Auditor(dataset, config, chosen)
    refuse_foreign(Path(out))
    # All are opened first: a mistyped name must not cost an hour, or leave a run that refuses the right one.
    sources = [open_encoder(encoder, dataset, config, chosen) for encoder in listed]
    for source in sources:
        auditor.check(source)
    with start_run(out, config, keep_in(given, out)) as run:
        audits = []
        for number, (source, name) in enumerate(zip(sources, config.encoders, strict=True)):
            file = audit_file(run.path, number)
            found = auditor.audit(source, Audit.read(file) if file.exists() else None)
            audits.append(found.model_copy(update={"encoder": name}))
            audits[-1].write(file)
        run.write_results([row for found in audits for row in found.rows()])
        write_audit_report([run], run.path / "report.html")
    return audits


@plain_arguments
def compare_audits(runs: Sequence[PathLike], out: PathLike | None = None) -> Path:
    """Write finished audits side by side to the page `out`, by default `comparison.html` in the first run.

    Example:
        >>> compogen.compare_audits(["runs/dinov2", "runs/clip"], "both.html")
    """
    opened = [Run(run) for run in runs]
    if not opened:
        raise CompogenError("Name at least one run.")
    for run in opened:
        read_audits(run)
    page = opened[0].path / COMPARISON if out is None else Path(out)
    if page.suffix.lower() not in (".html", ".htm"):
        raise CompogenError(f"{page} is to be a web page. End its name with .html.")
    if page.exists() and not (page.is_file() and "· compogen</title>".encode() in page.read_bytes()):
        raise CompogenError(f"{page} already exists, and compogen did not write it. Choose another --out.")
    page.parent.mkdir(parents=True, exist_ok=True)
    return write_audit_report(opened, page)


def _listed(models: Any, is_classifier: bool) -> list[Any]:
    """A pair is two encoders, unless it is known to be a classifier and its transform."""
    if not isinstance(models, list | tuple):
        return [models]
    is_pair = isinstance(models, tuple) and len(models) in (2, 3) and callable(models[0])
    if is_pair and (is_classifier or (len(models) == 3 and isinstance(models[2], list | tuple | Mapping))):
        return [models]
    return list(models)


def _is_classifier(models: list[Any], dataset: Dataset, role: str, is_mapped: bool, settings: set[str]) -> bool:
    own = {"encoder": set(AuditConfig.model_fields), "classifier": {"classes", *ContextConfig.model_fields}}
    given = {name.replace("-", "_") for name in settings} | ({"classes"} if is_mapped else set())
    only = {
        "encoder": given & own["encoder"] - own["classifier"],
        "classifier": given & own["classifier"] - own["encoder"],
    }
    if role == "auto":
        is_plain = not only["encoder"] and len(models) == 1 and is_classifier(models[0], dataset)
        role = "classifier" if only["classifier"] or is_plain else "encoder"
        say(f"This is an audit of {role}s. --role chooses otherwise.")
    other = "encoder" if role == "classifier" else "classifier"
    if only[other]:
        raise CompogenError(
            f"{min(only[other])} is a setting for {other}s, and this audit is of {role}s. Leave it out."
        )
    if role == "classifier" and len(models) > 1:
        raise CompogenError("Classifiers are audited one at a time. Give each its own --out.")
    return role == "classifier"


def _config(names: Sequence[str], seed: int, settings: Mapping[str, Any] | None) -> AuditConfig:
    """Encoders of one name, as two `Sequential`s are, get their number after it."""
    distinct = [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, start=1)]
    return override(AuditConfig(), {"seed": seed, **(settings or {}), "encoders": tuple(distinct)})
