"""The repair of a classifier: its last layer refitted on real and replayed images, and optionally its end tuned.

It is validated on val and on replayed val, since a val without the rare groups ranks no repairs.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.classifiers.galleries import change_galleries, replay_gallery
from compogen.auditing.classifiers.labelled import Labelled, balancing
from compogen.auditing.classifiers.swaps import Swaps, usual_backgrounds
from compogen.auditing.classifiers.undeclared import require_any_rival_to_suit
from compogen.auditing.classifiers.viewer import Viewer, by_class, real
from compogen.auditing.models.interface import Classifier, Layer
from compogen.auditing.models.lora import adapted
from compogen.auditing.repair.refitting import (
    Refitter,
    WeightedFeatures,
    misfits,
    on_balanced_groups,
    reweighted,
    with_every_group,
)
from compogen.compositing.scenes import Recipe, draw_recipes
from compogen.data.importers.listing import first_few
from compogen.data.store.dataset import even_sample
from compogen.metrics.intervals import Estimate
from compogen.runs.classifier_record import MODEL, TOLERANCE, UNSURE, Repair, RepairConfig
from compogen.runs.folder import Run
from compogen.support.errors import CompogenError
from compogen.support.progress import say
from compogen.training.loop import Loss, Schedule, fit
from compogen.training.state import Checkpoint, read_tensors, seeded, write_tensors


class ValidationScore(NamedTuple):
    """Accuracies are means over the classes."""

    unedited: float
    moved: float  # to other classes' backgrounds
    gap: Estimate  # between those and their own class's
    loss: float

    def __str__(self) -> str:
        return f"{self.unedited:.1%} as photographed and {self.moved:.1%} on other classes' backgrounds"

    def why_keep(self, repaired: "ValidationScore") -> str | None:
        """A layer that was fitted on pasted scenes does better on them anyway, so a gain there is not enough."""
        if self.gap.low <= TOLERANCE:
            doubt = " A larger val could show more." if self.gap.high > UNSURE else ""
            return f"on val, other classes' backgrounds cost it {self.gap.points}, which is no clear shortcut.{doubt}"
        if repaired.unedited + repaired.moved <= self.unedited + self.moved:
            return "it leans on the background, but on val no repair gained more than it cost."
        return None


class Validator:
    def __init__(self, viewer: Viewer, data: Labelled, val: np.ndarray) -> None:
        """Replayed val is the same for every seed, as val is."""
        backgrounds = usual_backgrounds(viewer.cutter, data.classes, val)
        if (swaps := Swaps.draw(viewer.cutter.cut(val), backgrounds, data.classes, seed=0)) is None:
            raise CompogenError(
                "Fewer than two classes have an object that was told from its background, in both train and val. Add "
                "images, or if you have masks, import them and add --masks own."
            )
        self._members, self._swaps, self._classes = viewer.members, swaps, data.classes[val]
        self.unedited = viewer.features("val", real(val))
        self._swapped = viewer.features("replayed val", swaps.scenes())

    def __call__(self, layer: Layer) -> ValidationScore:
        swaps = self._swaps
        unedited, swapped = (by_class(layer.logits(part), self._members) for part in (self.unedited, self._swapped))
        answers, truth = swapped.argmax(dim=1).numpy(), swaps.classes.repeat(swaps.backgrounds[0].size)
        loss = sum(
            float(balancing(classes) @ -logits.log_softmax(dim=1)[torch.arange(len(classes)), classes].numpy())
            for logits, classes in ((unedited, self._classes), (swapped, truth))
        )
        right = float(balancing(self._classes) @ (unedited.argmax(dim=1).numpy() == self._classes))
        return ValidationScore(right, swaps.accuracy(swaps.hits(answers)[1]).value, swaps.gap(answers), loss)


class TrainingSet(NamedTuple):
    """The real images of train, followed by scenes that were made from them."""

    scenes: list[Recipe]
    examples: WeightedFeatures
    nuisance: Tensor  # the covariance of what moving an object does to its features


BATCH = 16  # of LoRA
LEARNING_RATE = 3e-4


def tuned(viewer: Viewer, start: Layer, training: TrainingSet, config: RepairConfig, run: Run) -> Classifier:
    """The last layer stays at `start`: from a good one, gradients do not distort the features."""
    with seeded(config.seed):
        model = adapted(viewer.classifier, start)
    model.weight.requires_grad_(False)
    model.bias.requires_grad_(False)
    chances, targets = torch.from_numpy(training.examples.weights), torch.from_numpy(training.examples.classes)

    def loss(_: Tensor) -> Loss:
        drawn = torch.multinomial(chances, BATCH, replacement=True)
        logits = model(model.prepare([viewer.image(training.scenes[place]) for place in drawn.tolist()]))
        truth = targets[drawn].to(logits.device)
        return Loss(misfits(by_class(logits, viewer.members), truth, viewer.classifier.is_multi_label).mean(), {})

    def work(checkpoint: Checkpoint) -> None:
        schedule = Schedule(config.steps, LEARNING_RATE, clip=1.0)
        with torch.enable_grad():
            fit(model, loss, schedule, seed=config.seed, title="LoRA", checkpoint=checkpoint)
        write_tensors(run.weights("replay"), model.state_dict())

    run.once("replay", work)
    model.load_state_dict(read_tensors(run.weights("replay"))[0])
    return model.merged()


REAL_SHARE = 0.1  # of the loss, and small since the real images hold the shortcut
DECAYS = 10.0, 3.0, 1.0, 0.3, 0.1
WIDEST_LAYER = 8192  # its covariance is decomposed
FEWEST_SCENES = 12  # of a class, so that it meets enough other classes' backgrounds
INVARIANCE = 1.0  # the weight of the variance that moving an object gives the logits


def check_repairable(data: Labelled, layer: Layer) -> None:
    if (width := layer.weight.shape[1]) > WIDEST_LAYER:
        raise CompogenError(
            f"The last layer takes {width:,} values, and a repair can refit one of up to {WIDEST_LAYER:,}. Train on "
            "the images of `compogen data replay` instead."
        )
    splits = data.dataset.splits
    if missing := [name for kind, name in enumerate(data.names) if not (data.classes[splits["train"]] == kind).any()]:
        raise CompogenError(f"{data.dataset.path} has no image of {missing[0]!r} in train. Add some.")
    if len(np.unique(data.classes[splits["val"]])) < 2:
        raise CompogenError(
            f"A repair is validated on val, where {data.dataset.path} needs images of two classes, and better "
            "a hundred of them. Add some, or run `compogen data split`."
        )


def _training_set(
    title: str, viewer: Viewer, data: Labelled, train: np.ndarray, seen: Tensor, made: list[Recipe]
) -> TrainingSet:
    sources, features = np.array([scene.source for scene in made]), viewer.features(title, made)
    changes = features - seen[np.searchsorted(train, sources)]
    classes = data.classes[train], data.classes[sources]
    weights = np.r_[REAL_SHARE * balancing(classes[0]), (1 - REAL_SHARE) * balancing(classes[1])]
    both = np.concatenate(classes)
    weights /= np.bincount(both, weights)[both] * len(data.names)  # a class may have no scene
    examples = WeightedFeatures(torch.cat([seen, features]), both, weights, np.r_[train, sources])
    return TrainingSet(real(train) + made, examples, changes.T @ changes / len(changes))


def _best(refitter: Refitter, training: TrainingSet, validate: Validator) -> tuple[Layer, ValidationScore]:
    layers = refitter.layers(training.examples, DECAYS, INVARIANCE * training.nuisance)
    return min(((layer, validate(layer)) for layer in layers), key=lambda validated: validated[1].loss)


def run_repair(viewer: Viewer, data: Labelled, config: RepairConfig, run: Run, notes: list[str]) -> Repair:
    original, splits = viewer.classifier.reading.required_layer(), data.dataset.splits
    train = even_sample(splits["train"], data.classes, max(config.train_images, len(data.names)))
    val = even_sample(splits["val"], data.classes, config.val_images)
    refitter = Refitter(original, viewer.members, viewer.classifier.is_multi_label)
    validate = Validator(viewer, data, val)
    replayed = draw_recipes("varied", _objects(viewer, data, train, config), data.classes, config.scenes, config.seed)
    seen = viewer.features("train", real(train))
    training = _training_set("replay", viewer, data, train, seen, replayed)
    notes = [*notes, *_doubts(viewer, data, replayed)]

    say("Refitting the last layer")
    (layer, after), before = _best(refitter, training, validate), validate(original)
    repaired, done = viewer, "The last layer was refitted"
    if config.lora:
        lora = viewer._replace(classifier=tuned(viewer, layer, training, config, run))
        validated = Validator(lora, data, val)(layer)
        notes.append(f"On val, LoRA reached {validated}, and the last layer alone {after}.")
        if validated.loss < after.loss:
            repaired, after, done = lora, validated, "The last layer was refitted, and the end of the network tuned,"
    choice = f"{done} on {len(train):,} real and {len(replayed):,} replayed images, with class labels alone."
    if reason := before.why_keep(after):
        repaired, layer, choice = viewer, original, f"The original was kept: {reason}"
    else:
        require_any_rival_to_suit(repaired, layer, data)
    notes.append(f"On val, the original reached {before}, and the best repair {after}.")

    layers = {"classifier": original}
    if config.baselines:
        pasted = draw_recipes("rectangle", train, data.classes, config.scenes, config.seed)
        with_rectangles = _training_set("random paste", viewer, data, train, seen, pasted)
        layers["random-paste"], _ = _best(refitter, with_rectangles, validate)
        layers["reweighted"] = reweighted(refitter, data, (train, seen), (val, validate.unedited))
        if len(grouped := with_every_group(data, config.train_images)):
            balanced = grouped, viewer.features("val for DFR", real(grouped))
            layers["dfr"] = on_balanced_groups(refitter, data, (train, seen), balanced)
        else:
            notes.append("There is no DFR: it needs val to show each class on every labelled background.")
    test = viewer.features("test images", real(data.test))
    logits = {method: one.logits(test) for method, one in layers.items()}
    test = test if repaired is viewer else repaired.features("test images, after LoRA", real(data.test))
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
            "Fewer than two classes of train have an image in which an object was told from a background, so nothing "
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
