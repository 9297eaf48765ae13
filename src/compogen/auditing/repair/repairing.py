"""The repair of a classifier: its last layer refitted on real and replayed pictures, beside the baselines."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.classifiers.galleries import change_galleries, replay_gallery
from compogen.auditing.classifiers.labelled import Labelled, balancing
from compogen.auditing.classifiers.viewer import Viewer, real
from compogen.auditing.models.interface import Layer
from compogen.auditing.repair.baselines import on_balanced_groups, reweighted, with_every_group
from compogen.auditing.repair.refitting import Examples, Refitter
from compogen.auditing.repair.tuning import tuned
from compogen.auditing.repair.validation import Judge, Judgement
from compogen.compositing.scenes import Recipe, draw_recipes
from compogen.data.importers.spellings import first_few
from compogen.data.store.sampling import even_sample
from compogen.runs.classifier_config import RepairConfig
from compogen.runs.classifier_record import MODEL, Repair
from compogen.runs.folder import Run
from compogen.support.errors import CompogenError
from compogen.support.progress import say

REAL_SHARE = 0.1  # of the loss, and small since the real pictures hold the shortcut
DECAYS = 10.0, 3.0, 1.0, 0.3, 0.1
WIDEST_LAYER = 8192  # its covariance is decomposed
FEWEST_SCENES = 12  # of a class, so that it meets enough other classes' backgrounds
STEADYING = 1.0  # the weight of the variance that moving an object gives the logits


def check_repairable(data: Labelled, layer: Layer) -> None:
    if (width := layer.weight.shape[1]) > WIDEST_LAYER:
        raise CompogenError(
            f"The last layer takes {width:,} values, and a repair can refit one of up to {WIDEST_LAYER:,}. Train on "
            "the pictures of `compogen data replay` instead."
        )
    splits = data.dataset.splits
    if missing := [name for kind, name in enumerate(data.names) if not (data.classes[splits["train"]] == kind).any()]:
        raise CompogenError(f"{data.dataset.path} has no picture of {missing[0]!r} in train. Add some.")
    if len(np.unique(data.classes[splits["val"]])) < 2:
        raise CompogenError(
            f"A repair is judged on val, where {data.dataset.path} needs pictures of two classes, and better "
            "a hundred of them. Add some, or run `compogen data split`."
        )


@dataclass(frozen=True)
class Lessons:
    """The real pictures of train, followed by scenes that were made from them."""

    scenes: list[Recipe]
    examples: Examples
    nuisance: Tensor  # the covariance of what moving an object does to its features


def _lessons(
    title: str, viewer: Viewer, data: Labelled, train: np.ndarray, seen: Tensor, made: list[Recipe]
) -> Lessons:
    sources, features = np.array([scene.source for scene in made]), viewer.features(title, made)
    changes = features - seen[np.searchsorted(train, sources)]
    classes = data.classes[train], data.classes[sources]
    weights = np.r_[REAL_SHARE * balancing(classes[0]), (1 - REAL_SHARE) * balancing(classes[1])]
    both = np.concatenate(classes)
    weights /= np.bincount(both, weights)[both] * len(data.names)  # a class may have no scene
    examples = Examples(torch.cat([seen, features]), both, weights, np.r_[train, sources])
    return Lessons(real(train) + made, examples, changes.T @ changes / len(changes))


def _best(refitter: Refitter, lessons: Lessons, judge: Judge) -> tuple[Layer, Judgement]:
    layers = refitter.layers(lessons.examples, DECAYS, STEADYING * lessons.nuisance)
    return min(((layer, judge(layer)) for layer in layers), key=lambda judged: judged[1].loss)


def run_repair(viewer: Viewer, data: Labelled, config: RepairConfig, run: Run, notes: list[str]) -> Repair:
    original, splits = viewer.classifier.layer, data.dataset.splits
    assert original is not None
    train = even_sample(splits["train"], data.classes, max(config.train_images, len(data.names)))
    val = even_sample(splits["val"], data.classes, config.val_images)
    refitter, judge = Refitter(original, viewer.members, viewer.classifier.is_multi_label), Judge(viewer, data, val)
    replayed = draw_recipes("varied", _objects(viewer, data, train, config), data.classes, config.scenes, config.seed)
    seen = viewer.features("train", real(train))
    lessons = _lessons("replay", viewer, data, train, seen, replayed)
    notes = [*notes, *_doubts(viewer, data, replayed)]

    say("Refitting the last layer")
    (layer, after), before = _best(refitter, lessons, judge), judge(original)
    repaired, done = viewer, "The last layer was refitted"
    if config.lora:
        lora = viewer._replace(classifier=tuned(viewer, layer, lessons.scenes, lessons.examples, config, run))
        judged = Judge(lora, data, val)(layer)
        notes.append(f"On val, LoRA reached {judged}, and the last layer alone {after}.")
        if judged.loss < after.loss:
            repaired, after, done = lora, judged, "The last layer was refitted, and the end of the network tuned,"
    choice = f"{done} on {len(train):,} real and {len(replayed):,} replayed pictures, with class labels alone."
    if reason := before.why_keep(after):
        repaired, layer, choice = viewer, original, f"The original was kept: {reason}"
    notes.append(f"On val, the original reached {before}, and the best repair {after}.")

    layers = {"classifier": original}
    if config.baselines:
        pasted = draw_recipes("rectangle", train, data.classes, config.scenes, config.seed)
        layers["random-paste"], _ = _best(refitter, _lessons("random paste", viewer, data, train, seen, pasted), judge)
        layers["reweighted"] = reweighted(refitter, data, (train, seen), (val, judge.unedited))
        if len(grouped := with_every_group(data, config.train_images)):
            layers["dfr"] = on_balanced_groups(
                refitter, data, (train, seen), (grouped, viewer.features("val for DFR", real(grouped)))
            )
        else:
            notes.append("There is no DFR: it needs val to show each class on every labelled background.")
    test = viewer.features("test pictures", real(data.test))
    logits = {method: one.logits(test) for method, one in layers.items()}
    test = test if repaired is viewer else repaired.features("test pictures, after LoRA", real(data.test))
    logits["repaired"] = layer.logits(test)
    answers = {method: viewer.classes(one) for method, one in logits.items()} | {"majority": data.commonest()}
    scores = [score for method, given in answers.items() for score in data.scores(method, given)]
    scores += [score for method, one in logits.items() for score in data.top_1(method, one, viewer.members)]
    changes = change_galleries(viewer, data, answers["classifier"], answers["repaired"])

    return Repair(
        config=config,
        scores=scores,
        notes=notes,
        galleries=[replay_gallery(viewer, replayed), *changes],
        changed=not reason,
        choice=choice,
        loading=repaired.classifier.save(run.path / MODEL, layer),
    )


def _objects(viewer: Viewer, data: Labelled, train: np.ndarray, config: RepairConfig) -> np.ndarray:
    objects = viewer.cutter.cut(even_sample(train, data.classes, config.scenes))
    if len(np.unique(data.classes[objects])) < 2:
        raise CompogenError(
            "Fewer than two classes of train have a picture in which an object was told from a background, so nothing "
            "can be replayed. If you have masks, import them and add --masks own."
        )
    return objects


def _doubts(viewer: Viewer, data: Labelled, replayed: list[Recipe]) -> list[str]:
    shown = set(data.classes[[scene.source for scene in replayed]].tolist())
    missing = [repr(name) for kind, name in enumerate(data.names) if kind not in shown]
    wanted = FEWEST_SCENES * len(data.names)
    doubts = {
        f"No object was replayed for {first_few(missing)}.": bool(missing),
        f"Each class met few backgrounds. Try --scenes {wanted}.": len(replayed) < wanted,
        "The model is multi-label, so each class was refitted against the rest.": viewer.classifier.is_multi_label,
    }
    return [doubt for doubt, applies in doubts.items() if applies]
