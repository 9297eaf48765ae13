"""The audit of a classifier, of its saved predictions, or of the data alone."""

from pathlib import Path

import numpy as np

from compogen.auditing.classifiers.evidence import describe, write_images
from compogen.auditing.classifiers.examination import Examination, Outcome
from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.viewer import Viewer, logits_of
from compogen.auditing.shortcuts.background import TOO_FEW
from compogen.auditing.shortcuts.interface import Candidate
from compogen.auditing.shortcuts.kinds import KINDS, find_candidates
from compogen.auditing.shortcuts.survey import Survey
from compogen.data.io.tables import write_table
from compogen.data.splits.twins import twins_of
from compogen.data.store.dataset import Dataset, even_sample
from compogen.runs import classifier_record as record
from compogen.runs.classifier_record import ClassifierAudit, ContextConfig, Measure, group_shortcuts
from compogen.runs.shortcut_record import Shortcut, in_order
from compogen.segmentation.cutting import Cutter
from compogen.support.errors import counted

FEWEST_SEARCHED, FEWEST_TESTED = 40, 20  # with fewer, finding nothing means nothing
MOST_UNUSABLE, MOST_PASTING = 0.3, 0.2
DUPLICATES = "duplicates.csv"
GUESSES = "It is not clearly better than guessing on these images. Check how its outputs match the classes."


def audit_answers(
    answers: np.ndarray, top_1: list[Measure], data: Labelled, config: ContextConfig, threshold: float, why: str
) -> ClassifierAudit:
    """What the classes given to `data.test` can show. `why` says why no image was edited."""
    scores = data.scores("classifier", answers) + top_1 + data.scores("majority", data.commonest())
    scores = [score for score in scores if (score.method, score.metric) != ("majority", record.GROUP_GAP)]
    groups = group_shortcuts(scores, "classifier", threshold)
    return ClassifierAudit(
        config=config,
        scores=scores,
        notes=[],
        threshold=threshold,
        shortcuts=groups,
        not_tested={kind: why for kind in KINDS if kind != "own" and not (groups and kind == "background")},
        doubts=guessing(scores, "classifier") + [f"{why} No background labels say more."] * (not groups),
    )


def guessing(scores: list[Measure], method: str) -> list[str]:
    """A constant answer leans on nothing, and must not pass for sound."""
    balanced = {score.method: score for score in scores if score.metric == record.BALANCED}
    return [GUESSES] * (method in balanced and balanced[method].low <= balanced["majority"].value)


def audit_model(
    viewer: Viewer, data: Labelled, cutter: Cutter, config: ContextConfig, threshold: float, run: Path
) -> ClassifierAudit:
    logits = logits_of(viewer.classifier, "test images", data.dataset.picture, data.test)
    top_1, why = data.top_1("classifier", logits, viewer.members), "No image was edited, as --swapped-images is 0."
    audit = audit_answers(viewer.classes(logits), top_1, data, config, threshold, why)
    if not config.swapped_images:
        write_images(run / record.IMAGES, data, {})
        return audit
    images = even_sample(data.held_out, data.classes, config.swapped_images)
    survey = Survey(cutter, images, config.backgrounds)
    candidates, not_tested = find_candidates(survey)
    examination = Examination(viewer, data, candidates, images, threshold, config.seed)
    outcomes = examination.outcomes()
    context = examination.context_scores(outcomes["background-1"]) if "background-1" in outcomes else []
    write_images(run / record.IMAGES, data, outcomes)
    more = {
        "scores": audit.scores + context,
        "shortcuts": in_order(audit.shortcuts + described(candidates, outcomes, survey, data, threshold)),
        "not_tested": not_tested,
        "doubts": guessing(audit.scores, "classifier") + too_few(survey, images, not_tested),
        "notes": [sampling_note(survey, data, images), *_mask_notes(candidates, context)],
    }
    return audit.model_copy(update=more)


def audit_data(data: Labelled, cutter: Cutter, config: ContextConfig, threshold: float, run: Path) -> ClassifierAudit:
    survey = Survey(cutter, np.zeros(0, dtype=int), config.backgrounds)
    candidates, not_tested = find_candidates(survey)
    if "background-1" in candidates and not survey.has_telling_backgrounds:
        not_tested["background"] = "The backgrounds say little about the classes."
        del candidates["background-1"]
    write_images(run / record.IMAGES, data, {})
    risks = described(candidates, {}, survey, data, threshold)
    listed = f": {'; '.join(one.subject for one in risks)}" * bool(risks)
    return ClassifierAudit(
        config=config,
        scores=[],
        notes=[f"Patterns were looked for in {counted(len(survey.searched), 'image')}."],
        threshold=threshold,
        shortcuts=risks,
        not_tested=not_tested,
        doubts=[f"No model was given. The data has {counted(len(risks), 'pattern')} that one could lean on{listed}."],
    )


def described(
    candidates: dict[str, Candidate], outcomes: dict[str, Outcome], survey: Survey, data: Labelled, threshold: float
) -> list[Shortcut]:
    return [describe(name, one, outcomes.get(name), survey, data, threshold) for name, one in candidates.items()]


def too_few(survey: Survey, tested: np.ndarray, not_tested: dict[str, str]) -> list[str]:
    searched, wanted = len(survey.searched), max(FEWEST_SEARCHED, 5 * len(np.unique(survey.classes)))
    doubts = {
        f"Finding patterns takes at least {wanted - searched} more images.": searched < wanted,
        f"A test takes at least {FEWEST_TESTED - len(tested)} more held-out images.": len(tested) < FEWEST_TESTED,
        TOO_FEW: TOO_FEW in not_tested.values(),
    }
    return [doubt for doubt, applies in doubts.items() if applies]


def sampling_note(survey: Survey, data: Labelled, tested: np.ndarray) -> str:
    splits = data.dataset.splits
    is_train, held_out = np.isin(survey.searched, splits["train"]).all(), len(splits["id"]) + len(splits["ood"])
    pool = f"{len(splits['train']):,} training" if is_train else f"{len(data.dataset):,}"
    held_out += len(data.held_out) - len(data.test)
    return (
        f"Patterns were looked for in {len(survey.searched):,} of the {pool} images, and tested on {len(tested):,} of "
        f"the {held_out:,} held-out ones. Samples are even over the classes."
    ) + " --swapped-images and --test-images let it test more." * (len(tested) < held_out)


def _mask_notes(candidates: dict[str, Candidate], context: list[Measure]) -> list[str]:
    if not context:
        return []
    values = {score.metric: score.value for score in context if score.method == "classifier"}
    unusable = 1 - np.mean(list(candidates["background-1"].shown.values()))
    doubts = {f"In {unusable:.0%} of the images, no object was told from a background.": unusable > MOST_UNUSABLE}
    if len(candidates) == 1:  # or else levelling the others may be the cause
        pasting = values[record.UNEDITED] - values[record.OWN]
        doubts[f"Pasting alone costs {100 * pasting:.0f} points."] = pasting > MOST_PASTING
    advice = "The masks may not suit these images: look at the report's, and use --masks own if you have any."
    return [f"{doubt} {advice}" for doubt, applies in doubts.items() if applies]


def list_duplicates(data: Labelled, run: Path) -> list[str]:
    """Writes every group of twins, and gives a note on them."""
    stored = Dataset(data.dataset.path)  # with the held-out twins that the scores leave out
    groups, splits = twins_of(stored).groups, {at: name for name, part in stored.splits.items() for at in part.tolist()}
    twins = np.flatnonzero(np.bincount(groups)[groups] > 1)
    if not len(twins):
        return []
    twins = twins[groups[twins].argsort(kind="stable")]
    numbers = np.unique(groups[twins], return_inverse=True)[1] + 1
    labels = [data.names[kind] for kind in data.classes[twins]]
    places = [{"id": "test", "ood": "test"}.get(split := splits.get(at, ""), split) for at in twins.tolist()]
    rows = zip(numbers, (data.files[at] for at in twins), labels, places, strict=True)
    write_table(run / DUPLICATES, ["group", "filename", "label", "split"], rows)
    mixed, leaking = (
        int((np.bincount([number for number, _ in set(zip(numbers.tolist(), cells, strict=True))]) > 1).sum())
        for cells in (labels, places)
    )
    return [
        f"{len(twins):,} images are copies of others or frames of one video, in {counted(int(numbers[-1]), 'group')}. "
        f"Of those groups, {leaking:,} span several splits and {mixed:,} have several labels. {DUPLICATES} lists them."
    ]
