"""The audit of a classifier: its accuracy in each group, and how far it leans on the background."""

import numpy as np

from compogen.auditing.classifiers.galleries import conditions_gallery, shortcut_galleries
from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.swaps import Swaps, find_clusters, find_shortcuts, usual_backgrounds
from compogen.auditing.classifiers.viewer import Viewer, logits_of, real
from compogen.compositing.scenes import Recipe
from compogen.data.store.dataset import even_sample
from compogen.runs import classifier_record as record
from compogen.runs.classifier_record import ClassifierAudit, ContextConfig, Measure

MOST_UNUSABLE = 0.3


def audit_answers(
    answers: np.ndarray, top_1: list[Measure], data: Labelled, config: ContextConfig, notes: list[str]
) -> ClassifierAudit:
    """What the classes given to `data.test` can show."""
    scores = data.scores("classifier", answers) + top_1 + data.scores("majority", data.commonest())
    scores = [score for score in scores if (score.method, score.metric) != ("majority", record.GROUP_GAP)]
    if (data.backgrounds < 0).all():
        notes = [*notes, "The data has no background labels, so there are no groups."]
    return ClassifierAudit(config=config, scores=scores, notes=notes, galleries=[], leanings=[])


def audit_context(viewer: Viewer, data: Labelled, config: ContextConfig, notes: list[str]) -> ClassifierAudit:
    logits = logits_of(viewer.classifier, data.dataset, "test images", real(data.test))
    answers = viewer.classes(logits)
    audit = audit_answers(answers, data.top_1("classifier", logits, viewer.members), data, config, notes)
    if not config.swapped_images:
        return audit
    cutter, chosen = viewer.cutter, even_sample(data.test, data.classes, config.swapped_images)
    backgrounds, usable = usual_backgrounds(cutter, data.classes, chosen), cutter.cut(chosen)
    swaps = Swaps.draw(usable, backgrounds, data.classes, config.seed)
    if swaps is None:
        cause = "two classes need an object and a background, in images of train and of test"
        return audit.model_copy(update={"notes": [*audit.notes, f"No backgrounds were swapped: {cause}."]})

    swapped, objects = viewer.answers("swapped backgrounds", swaps.scenes()), swaps.objects.tolist()
    given = dict(zip(data.test.tolist(), answers.tolist(), strict=True))
    unedited = np.array([given[index] for index in objects])
    alone = viewer.answers("objects alone", [Recipe("object", index) for index in objects])
    empty = viewer.answers("backgrounds alone", [Recipe("background", index) for index in objects])
    own, other = swaps.hits(swapped)
    hits = {
        record.UNEDITED: unedited == swaps.classes,
        record.OWN: own,
        record.OTHER: other,
        record.OBJECT_ALONE: alone == swaps.classes,
        record.BACKGROUND_ALONE: empty == swaps.classes,
    }
    found = {metric: swaps.accuracy(part) for metric, part in hits.items()} | {record.CONTEXT_GAP: swaps.gap(swapped)}
    scores = [Measure.of("classifier", "test", metric, estimate, len(objects)) for metric, estimate in found.items()]
    guessed = swaps.accuracy(swaps.classes == data.commonest()[0])
    scores += [Measure.of("majority", "test", metric, guessed, len(objects)) for metric in hits]

    clusters = find_clusters(backgrounds, cutter.surroundings(backgrounds), len(data.names))
    shortcuts = find_shortcuts(swaps, swapped, clusters, data.names)
    by_kind = {"real": unedited, "swapped": swapped, "object": alone, "background": empty}
    galleries = [conditions_gallery(viewer, data, swaps, by_kind)]
    galleries += shortcut_galleries(viewer, data, swaps, by_kind, clusters, shortcuts)
    pasting = found[record.UNEDITED].value - found[record.OWN].value
    notes = audit.notes + _mask_notes(1 - len(usable) / len(chosen), pasting)
    more = {"scores": audit.scores + scores, "galleries": galleries, "leanings": shortcuts, "notes": notes}
    return audit.model_copy(update=more)


def _mask_notes(unusable: float, pasting: float) -> list[str]:
    doubts = {
        f"In {unusable:.0%} of the images, no object was told from a background.": unusable > MOST_UNUSABLE,
        f"Pasting alone costs {100 * pasting:.0f} points.": pasting > record.UNSURE,
    }
    advice = "The masks may not suit these images: look at the report's, and use --masks own if you have any."
    return [f"{doubt} {advice}" for doubt, applies in doubts.items() if applies]
