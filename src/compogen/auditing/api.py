"""The public functions of the audit."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from compogen.auditing.classifiers.api import audit_classifier
from compogen.auditing.encoders.adapters import Encoder, name_of, open_encoder
from compogen.auditing.encoders.auditor import Auditor
from compogen.auditing.models.classes import ClassMapping
from compogen.auditing.models.opening import is_classifier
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
    encoders: Encoder | Sequence[Encoder],
    data: PathLike | Dataset,
    out: PathLike,
    *,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    role: Literal["auto", "classifier", "encoder"] = "auto",
    classes: ClassMapping | None = None,
) -> list[Any]:
    """Audit a classifier, or one or several encoders, with `results.json` and a report in the run folder `out`.

    Args:
        encoders: Encoders as `audit_encoder` takes them, or one classifier as `repair` takes it, or its predictions.
            `(module, transform)` needs the `role`.
        data: A labelled dataset, or its folder.
        out: The run folder. The same call resumes it, and one with other weights is refused.
        seed: Seeds the samples, and the heads or the swapped backgrounds.
        settings: Changes to that command's options, such as `{"test_images": 500}`.
        device: auto, cpu, cuda or mps.
        role: "classifier" to test the model's own outputs, or "encoder" to fit a head on its features. By default it
            is a classifier if it plainly is one of this data.
        classes: A list of the names of a classifier's outputs, or a dictionary of each output's class, or their file.

    Returns:
        For each model: the `verdict`, the `gap`, and `score(split, metric, method)`. A classifier's also says whether
            it `leans` on the background, and lists its `leanings`.

    Example:
        >>> (found,) = compogen.audit("my-org/bird-classifier", "data/birds", "runs/audit")
        >>> small, base = compogen.audit(["facebook/dinov2-small", "facebook/dinov2-base"], "data/birds", "runs/both")
    """
    listed = _listed(encoders, role == "classifier" or classes is not None)
    if not listed:
        raise CompogenError("Name at least one encoder, such as facebook/dinov2-small.")
    dataset, chosen = for_audit(data), choose_device(device)
    if role == "auto" and (Path(out) / "config.yaml").exists() and Run(out).kind == "audit":
        role = "encoder"  # as it was when the run was begun
    if _is_classifier(listed, dataset, role, classes is not None, set(settings or ())):
        return [audit_classifier(listed[0], dataset, out, classes, {"seed": seed, **(settings or {})}, chosen)]
    config = _config([name_of(encoder) for encoder in listed], seed, settings)
    auditor = Auditor(dataset, config, chosen)
    refuse_foreign(Path(out))
    # All are opened first: a mistyped name must not cost an hour, or leave a run that refuses the right one.
    sources = [open_encoder(encoder, dataset, config, chosen) for encoder in listed]
    for source in sources:
        auditor.check(source)
    with start_run(out, config, dataset) as run:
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
