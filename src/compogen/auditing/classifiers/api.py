"""From a user's request to the audit of a classifier, with the steps that a repair shares."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from compogen.auditing.classifiers.auditor import audit_answers, audit_data, audit_model, list_duplicates
from compogen.auditing.classifiers.evidence import write_images
from compogen.auditing.classifiers.inputs import Given, keep_in
from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.undeclared import with_best_order, with_best_preprocessing
from compogen.auditing.classifiers.viewer import Viewer, by_class, logits_of
from compogen.auditing.models.classes import ClassMapping, Match, match_classes
from compogen.auditing.models.interface import Classifier
from compogen.auditing.models.opening import open_classifier
from compogen.auditing.models.predictions import Predictions
from compogen.auditing.models.zero_shot import Prompts
from compogen.auditing.shortcuts.kinds import KINDS
from compogen.backbones.hub_files import at_revisions
from compogen.data.importers.listing import first_few
from compogen.data.io.pictures import image_files
from compogen.report.classifier_report import write_classifier_report
from compogen.runs.classifier_record import (
    FILE,
    IMAGES,
    THRESHOLD,
    ClassifierAudit,
    ClassifierConfig,
    ContextConfig,
    Findings,
)
from compogen.runs.folder import Run, refuse_foreign, start_run
from compogen.runs.settings import flatten, override, with_folder_resolved
from compogen.segmentation.cutting import Cutter
from compogen.segmentation.encoder import resolved
from compogen.support.cache import cache_key
from compogen.support.errors import CompogenError, unknown_name
from compogen.support.files import PathLike
from compogen.support.progress import say
from compogen.support.registry import SHORTCUTS

ConfigT = TypeVar("ConfigT", bound=ClassifierConfig)
FindingsT = TypeVar("FindingsT", bound=Findings)
NO_IMAGES = "A table cannot be shown edited images. Give the model itself."
PATCHES = 400  # of each image, at which a date stamp still covers a few
RUNS = Path("runs")


class Gate(NamedTuple):
    """What the user lets pass. It is no setting of the run, so a second command may judge the same evidence anew."""

    threshold: float
    accepted: tuple[str, ...]

    @classmethod
    def of(cls, max_gap: float | None, accept: str | Sequence[str]) -> "Gate":
        if max_gap is not None and not 0 <= max_gap < 1:
            raise CompogenError(f"--max-gap is a share from 0 to 1, such as 0.1 for 10 points, and not {max_gap}.")
        names, kinds = (accept,) if isinstance(accept, str) else tuple(accept), [*KINDS.keys() - {"own"}, *SHORTCUTS]
        for name in names:
            if name not in kinds and name.rpartition("-")[0] not in kinds:
                raise unknown_name("shortcut", name, [f"{kind}-1" for kind in sorted(kinds)])
        return cls(THRESHOLD if max_gap is None else max_gap, names)

    def accepts(self, name: str) -> bool:
        return name in self.accepted or name.rpartition("-")[0] in self.accepted

    def applied(self, findings: FindingsT, notes: list[str]) -> FindingsT:
        shortcuts = [one.model_copy(update={"accepted": self.accepts(one.id)}) for one in findings.shortcuts]
        known = {name for one in shortcuts for name in (one.id, one.kind)}
        unused = [
            f"{name} was accepted, and is not among the shortcuts." for name in self.accepted if name not in known
        ]
        every = list(dict.fromkeys(filter(None, [*notes, *findings.notes, *unused])))
        return findings.model_copy(update={"shortcuts": shortcuts, "notes": every})


class Opened(NamedTuple):
    classifier: Classifier | Predictions
    match: Match
    notes: list[str]

    def named(self, config: ConfigT) -> ConfigT:
        """A run stores a hash of the weights, so that another model never takes its folder."""
        layer = () if isinstance(self.classifier, Predictions) else self.classifier.layer or ()
        parts = (part.numpy().tobytes() for part in (*layer, self.match.members))
        weights = cache_key(self.classifier.fingerprint, *parts)[:16]
        return config.model_copy(update={"classifier": self.classifier.name, "weights": weights})


def audit_classifier(
    model: Any,
    given: Given,
    out: PathLike | None,
    classes: ClassMapping | None,
    prompts: Prompts | None,
    gate: Gate,
    settings: Mapping[str, Any],
    device: torch.device,
) -> ClassifierAudit:
    """Without a `model`, of the data alone."""
    config = configured(ContextConfig, settings, out)
    data, opened = Labelled(given.dataset, config.test_images), None
    with at_revisions(revisions := dict[str, str]()):
        if model is not None:
            if not len(data.test):
                raise CompogenError("The data has no test images. Add some, or leave out the model to audit the data.")
            config = (opened := open_model(model, data, classes, prompts, config, device)).named(config)
        if opened and isinstance(opened.classifier, Predictions):
            audit = _audit_table(opened.classifier, opened.match, data, config, gate.threshold, classes is not None)
        else:
            cutter = Cutter(data.dataset, config, device)
    with start_run(out := run_folder(out, "audit", config, given), config, kept(given, data, out)) as run:
        with at_revisions(revisions):
            if opened is None:
                audit = audit_data(data, cutter, config, gate.threshold, run.path)
            elif isinstance(opened.classifier, Classifier):
                _refuse_other_answers(viewer := Viewer(opened.classifier, opened.match.members), data, run)
                audit = audit_model(viewer, data, cutter, config, gate.threshold, run.path)
            else:
                write_images(run.path / IMAGES, data, {})
        notes = [*given.notes, *(opened.notes if opened else ()), given.dataset.note, *list_duplicates(data, run.path)]
        store(audit := gate.applied(audit, notes), run, revisions)
    return audit


def _refuse_other_answers(viewer: Viewer, data: Labelled, run: Run) -> None:
    """The user's code may have changed in a way that shows only in what it answers."""
    if (run.path / FILE).exists():
        now = data.scores(
            "classifier", viewer.classes(logits_of(viewer.classifier, None, data.dataset.picture, data.test))
        )
        earlier = ClassifierAudit.read(run.path)
        if any((old := earlier.find(one.split, one.metric)) and old.value != one.value for one in now):
            raise CompogenError(
                f"{run.path} holds an earlier audit, in which the model answered otherwise. Choose another --out."
            )


def configured(schema: type[ConfigT], settings: Mapping[str, Any], out: PathLike | None) -> ConfigT:
    if out is not None:
        refuse_foreign(Path(out))
    sizes = [value for name, value in flatten(settings).items() if name in ("patches.fewest", "patches.most")]
    patches = dict.fromkeys(("fewest", "most"), PATCHES) if not sizes else {}
    config = override(schema.model_validate({"segmenter": "auto", "patches": patches}), settings)
    named = {"normalisation": "none"} if settings.get("normalisation") in ("none", "None") else {}  # a name, here
    if config.backgrounds is not None:
        image_files([Path(config.backgrounds)])  # a wrong folder fails before any work
    return resolved(with_folder_resolved(config, "backgrounds").model_copy(update=named))


def run_folder(out: PathLike | None, command: str, config: ClassifierConfig, given: Given) -> Path:
    """By default it is named after the model, the data and the settings, so the same command finds it again."""
    if out is not None:
        return Path(out)
    name = "".join(letter if letter.isalnum() else "-" for letter in Path(config.classifier).name or "data")[:40]
    return RUNS / f"{command}-{name}-{cache_key(config, given.dataset.hash, sorted(SHORTCUTS))[:8]}"


def kept(given: Given, data: Labelled, out: Path) -> Any:
    dataset = keep_in(given, out)
    data.dataset.path = dataset.path
    return dataset


def open_model(
    model: Any,
    data: Labelled,
    classes: ClassMapping | None,
    prompts: Prompts | None,
    config: ClassifierConfig,
    device: torch.device,
) -> Opened:
    given = config.model_dump(include={"size", "normalisation", "channels", "crop"})
    classifier = open_classifier(model, data.dataset, device, prompts, **given)
    is_whole = not isinstance(classifier, Predictions) or classifier.has_scores
    try:
        match = match_classes(classifier.output_names, classifier.outputs, data.names, classes, is_whole)
    except CompogenError as error:
        hint = " That is --classes FILE. `audit --role encoder` fits a new head on its features instead."
        raise CompogenError(f"{error}{hint * (classes is None)}") from error
    if isinstance(classifier, Predictions):
        match, note = with_best_order(match, data, classifier.logits, classifier.covered), ""
    else:
        network, note = with_best_preprocessing(classifier, data, match)
        match = with_best_order(match, data, lambda some: logits_of(network, "outputs", data.dataset.picture, some))
        classifier = network
    say(f"{classifier.name}: {note} {match.note}")
    return Opened(classifier, match, [note, match.note])


def _audit_table(
    table: Predictions, match: Match, data: Labelled, config: ContextConfig, threshold: float, is_mapped: bool
) -> ClassifierAudit:
    logits = table.logits(data.test)
    answers = by_class(logits, match.members).argmax(dim=1).numpy()
    if table.has_scores:
        top_1 = data.top_1("classifier", logits, match.members)
        return audit_answers(answers, top_1, data, config, threshold, NO_IMAGES)
    winners, notes = logits.argmax(dim=1), []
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
        notes = [f"These predicted labels match no class, and count as mistakes: {listed}."]
    audit = audit_answers(np.where(is_stray, -1, answers), [], data, config, threshold, NO_IMAGES)
    return audit.model_copy(update={"notes": notes})


def store(findings: Findings, run: Run, revisions: dict[str, str]) -> None:
    run.revisions = revisions | run.revisions
    run.write_revisions()
    findings.write(run.path)
    run.write_results(findings.rows())
    write_classifier_report(run)
