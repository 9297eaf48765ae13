"""What the report and `images.csv` show of each shortcut."""

import base64
import io
from collections.abc import Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from compogen.auditing.classifiers.examination import Outcome
from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.shortcuts.interface import Candidate
from compogen.auditing.shortcuts.kinds import KINDS
from compogen.auditing.shortcuts.survey import Survey
from compogen.data.io.tables import write_table
from compogen.runs.shortcut_record import ClassEvidence, Example, Shortcut, Shown

THUMBNAIL, HEAT = 320, 48  # pixels
EXAMPLES, CLEARED_EXAMPLES, MOST_CLASSES = 8, 2, 12
STAGES = "before", "after", "control"
COLUMNS = [
    *("filename", "label", "shortcut", "edit", "edit_from"),
    *(f"{part}_{stage}" for stage in STAGES for part in ("answer", "confidence")),
    "flipped",
]


def thumbnail(image: Image.Image) -> str:
    (small := image.copy()).thumbnail((THUMBNAIL, THUMBNAIL))
    small.save(file := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()


def _heat(candidate: Candidate, images: np.ndarray) -> str:
    """Where the pattern lies in those images, on average."""
    places = [cv2.resize(candidate.where(at), (HEAT, HEAT), interpolation=cv2.INTER_AREA) for at in images.tolist()]
    shades = np.rint(255 * np.sqrt(np.mean(places, axis=0).clip(0, 1))).astype(np.uint8)  # a thin line stays visible
    return thumbnail(Image.fromarray(cv2.applyColorMap(shades, cv2.COLORMAP_INFERNO)[..., ::-1]))


def _donor(data: Labelled, candidate: Candidate, donor: int) -> str:
    photographs = getattr(candidate, "photographs", ())
    return "" if donor == -1 else data.files[donor] if donor >= 0 else str(photographs[-2 - donor])


def _flips(outcome: Outcome) -> np.ndarray:
    """The tries in which the edit changed the answer, and its control did not."""
    (before, after, control), (is_edited, is_controlled) = outcome.answers.T, outcome.trials.has.T
    if outcome.editor.candidate.is_pasted:
        before = control
    return np.asarray(is_edited & (after != before) & (~is_controlled | (control == before)))


def _examples(data: Labelled, outcome: Outcome, most: int) -> Iterator[Example]:
    """Flips first, and the classes in turn. No image is shown twice."""
    trials, flips = outcome.trials, _flips(outcome) & (outcome.hits[:, 1] != outcome.trials.is_against)
    rows = np.flatnonzero(trials.has[:, 0])
    rows = rows[np.argsort(~flips[rows], kind="stable")]
    rows = rows[np.sort(np.unique(trials.images[rows], return_index=True)[1])]
    kinds = outcome.truth[rows]
    turns = [(kinds[:place] == kind).sum() for place, kind in enumerate(kinds)]
    for row in rows[np.lexsort((turns, ~flips[rows]))][:most]:
        index = int(trials.images[row])
        edit = outcome.editor(index, int(trials.turns[row]))
        images = data.dataset.picture(index), *(edit[:2] if edit else (None, None))
        shown = [
            Shown(stage=stage, jpeg=thumbnail(image), answer=data.names[chances.argmax()], confidence=chances.max())
            for stage, image, chances in zip(STAGES, images, outcome.chances[row].astype(float), strict=True)
            if image is not None
        ]
        donor = _donor(data, outcome.editor.candidate, int(trials.donors[row]))
        yield Example(file=data.files[index], label=data.names[outcome.truth[row]], donor=donor, images=shown)


def _by_class(survey: Survey, data: Labelled, candidate: Candidate, outcome: Outcome | None) -> list[ClassEvidence]:
    found, own = {}, outcome.classes if outcome else candidate.classes
    for kind in np.unique(survey.labels).tolist():
        is_tried = outcome is not None and (outcome.truth == kind).any()
        found[kind] = outcome.effect_within(outcome.truth == kind, (), 1) if outcome and is_tried else None
    order = sorted(found, key=lambda kind: -(one.value if (one := found[kind]) else 0))
    order = [kind for kind in order if kind in own][: MOST_CLASSES - 4] + [kind for kind in order if kind not in own]
    evidence = []
    for kind in order[:MOST_CLASSES]:
        images, one = survey.searched[survey.labels == kind], found[kind]
        share = float(np.mean([candidate.shown[at] for at in images.tolist()])) if candidate.classes else None
        heat = _heat(candidate, images) if candidate.shown else ""
        evidence.append(ClassEvidence(name=data.names[kind], share=share, effect=one and one.value, heat=heat))
    return evidence


def describe(
    name: str, candidate: Candidate, outcome: Outcome | None, survey: Survey, data: Labelled, threshold: float
) -> Shortcut:
    """Without an `outcome`, it is a pattern of the data, and its examples are images that show it."""
    shortcut = Shortcut.judged(
        outcome and outcome.effect,
        threshold,
        id=name,
        kind=candidate.kind,
        pattern=candidate.pattern,
        classes=tuple(data.names[kind] for kind in (outcome.classes if outcome else candidate.classes)),
        n=outcome.edited_images if outcome else 0,
        advice=KINDS.get(candidate.kind, KINDS["own"]).advice,
        by_class=_by_class(survey, data, candidate, outcome),
    )
    if outcome:
        examples = list(_examples(data, outcome, CLEARED_EXAMPLES if shortcut.status == "pass" else EXAMPLES))
    else:
        is_own = np.isin(survey.labels, candidate.classes or survey.labels)
        showing = [
            at for at in np.random.default_rng(0).permutation(survey.searched[is_own]) if candidate.shown.get(at)
        ]
        examples = [plain_example(data, int(index)) for index in showing[:EXAMPLES]]
    return shortcut.model_copy(update={"examples": examples})


def plain_example(data: Labelled, index: int, **answers: str) -> Example:
    """The image, once for each of the `answers` that it got."""
    jpeg = thumbnail(data.dataset.picture(index))
    shown = [Shown(stage=stage, jpeg=jpeg, answer=answer) for stage, answer in (answers or {"": ""}).items()]
    return Example(file=data.files[index], label=data.names[data.classes[index]], images=shown)


def write_images(path: Path, data: Labelled, outcomes: Mapping[str, Outcome]) -> None:
    rows = []
    for name, outcome in outcomes.items():
        trials, flips = outcome.trials, _flips(outcome)
        for row in np.flatnonzero(trials.has.any(axis=1)):
            index, is_edited = trials.images[row], trials.has[row, 0]
            edit = ("against" if trials.is_against[row] else "towards") if is_edited else "control"
            donor = _donor(data, outcome.editor.candidate, int(trials.donors[row]))
            cells = [data.files[index], data.names[data.classes[index]], name, edit, donor]
            for chances, is_there in zip(outcome.chances[row], [True, *trials.has[row]], strict=True):
                cells += [data.names[chances.argmax()], f"{chances.max():.4f}"] if is_there else ["", ""]
            rows.append([*cells, str(int(flips[row]))])
    write_table(path, COLUMNS, rows)
