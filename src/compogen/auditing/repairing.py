"""The repair of a classifier: its last layer refitted on real and replayed pictures, beside the baselines."""

import shutil
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.classifiers.interface import Layer
from compogen.auditing.exhibiting import change_galleries, replay_gallery
from compogen.auditing.judging import Judge, Judgement
from compogen.auditing.labelled import Labelled, balancing
from compogen.auditing.recombining.sampling import even_sample
from compogen.auditing.recombining.scenes import Scene, draw_scenes
from compogen.auditing.references import on_balanced_groups, reweighted
from compogen.auditing.refitting import Examples, Refitter
from compogen.auditing.tuning import tuned
from compogen.auditing.viewer import Viewer, real
from compogen.runs.classifier_config import RepairConfig
from compogen.runs.classifier_record import Repair
from compogen.runs.folder import Run
from compogen.support.errors import CompogenError
from compogen.support.progress import say

REAL_SHARE = 0.1  # of the loss, and small since the real pictures hold the shortcut
DECAYS = 10.0, 3.0, 1.0, 0.3, 0.1
STEADYING = 1.0  # the weight of the variance that moving an object gives the logits


def check_repairable(data: Labelled) -> None:
    splits = data.dataset.splits
    if missing := [name for kind, name in enumerate(data.names) if not (data.classes[splits["train"]] == kind).any()]:
        raise CompogenError(f"{data.dataset.path} has no picture of {missing[0]!r} in train. Add some.")
    if (np.bincount(data.classes[splits["val"]]) >= 2).sum() < 2:
        raise CompogenError(
            f"A repair is judged on val, where {data.dataset.path} needs two pictures each of two classes, and better "
            "a hundred. Add some, or run `compogen data split`."
        )


@dataclass(frozen=True)
class Lessons:
    """The real pictures of train, followed by scenes that were made from them."""

    scenes: list[Scene]
    examples: Examples
    nuisance: Tensor  # the covariance of what moving an object does to its features


def _lessons(title: str, viewer: Viewer, data: Labelled, train: np.ndarray, seen: Tensor, made: list[Scene]) -> Lessons:
    sources, features = np.array([scene.source for scene in made]), viewer.features(title, made)
    changes = features - seen[np.searchsorted(train, sources)]
    classes = data.classes[train], data.classes[sources]
    weights = np.r_[REAL_SHARE * balancing(classes[0]), (1 - REAL_SHARE) * balancing(classes[1])]
    examples = Examples(torch.cat([seen, features]), np.concatenate(classes), weights, np.r_[train, sources])
    return Lessons(real(train) + made, examples, changes.T @ changes / len(changes))


def _best(refitter: Refitter, lessons: Lessons, judge: Judge) -> tuple[Layer, Judgement]:
    layers = refitter.layers(lessons.examples, DECAYS, STEADYING * lessons.nuisance)
    return max(((layer, judge(layer)) for layer in layers), key=lambda judged: judged[1].merit)


def run_repair(viewer: Viewer, data: Labelled, config: RepairConfig, run: Run, notes: list[str]) -> Repair:
    original, splits = viewer.classifier.layer, data.dataset.splits
    assert original is not None
    refitter, train = (
        Refitter(original, viewer.members),
        even_sample(splits["train"], data.classes, config.train_images),
    )
    val = even_sample(splits["val"], data.classes, config.val_images)
    judge = Judge(viewer, data, val)
    objects = viewer.cutter.cut(even_sample(train, data.classes, config.scenes))
    if len(np.unique(data.classes[objects])) < 2:
        raise CompogenError(
            "Fewer than two classes of train have a picture in which an object was told from a background, so nothing "
            "can be replayed. If you have masks, import them and add --masks own."
        )
    seen, replayed = (
        viewer.features("train", real(train)),
        draw_scenes("varied", objects, data.classes, config.scenes, config.seed),
    )
    lessons = _lessons("replay", viewer, data, train, seen, replayed)
    say("Refitting the last layer")
    (layer, after), before, repaired = _best(refitter, lessons, judge), judge(original), viewer
    done = "The last layer was refitted"
    if config.lora:
        lora = viewer._replace(classifier=tuned(viewer, layer, lessons.scenes, lessons.examples, config, run))
        judged = Judge(lora, data, val)(layer)
        notes = [*notes, f"LoRA reached {judged} on val, and the last layer alone {after}."]
        if judged.merit > after.merit:
            repaired, after, done = lora, judged, "The last layer was refitted, and the end of the network tuned,"
    if reason := before.why_keep(after):
        repaired, layer, choice = viewer, original, f"The original was kept: {reason}"
    else:
        choice = f"{done} on {len(train):,} real and {len(replayed):,} replayed pictures, with class labels alone."
    notes = [*notes, f"On val, the original reached {before}, and the best repair {after}."]
    shutil.rmtree(run.path / "model", ignore_errors=True)  # this very repair's, from before it was stopped
    loading = repaired.classifier.save(run.path / "model", layer)

    layers = {"classifier": original}
    if config.baselines:
        pasted = draw_scenes("rectangle", train, data.classes, config.scenes, config.seed)
        layers["random-paste"], _ = _best(refitter, _lessons("random paste", viewer, data, train, seen, pasted), judge)
        layers["reweighted"] = reweighted(refitter, data, (train, seen), (val, judge.unedited))
        if dfr := on_balanced_groups(refitter, data, (train, seen), (val, judge.unedited)):
            layers["dfr"] = dfr
        else:
            notes.append("There is no DFR: it needs val to show each class on every labelled background.")
    test = viewer.features("test pictures", real(data.test))
    answers = {method: viewer.classes(one.logits(test)) for method, one in layers.items()}
    test = test if repaired is viewer else repaired.features("test pictures, after LoRA", real(data.test))
    answers |= {"repaired": viewer.classes(layer.logits(test)), "majority": data.commonest()}
    return Repair(
        config=config,
        scores=[score for method, given in answers.items() for score in data.scores(method, given)],
        notes=notes,
        galleries=[
            replay_gallery(viewer, replayed),
            *change_galleries(viewer, data, answers["classifier"], answers["repaired"]),
        ],
        changed=not reason,
        choice=choice,
        loading=loading,
    )
