"""The repair of a classifier: an audit, a refit against what it found, and an audit of the result on other images."""

from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.classifiers.api import Gate
from compogen.auditing.classifiers.auditor import described, guessing, too_few
from compogen.auditing.classifiers.evidence import EXAMPLES, plain_example, thumbnail, write_images
from compogen.auditing.classifiers.examination import Examination
from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.undeclared import require_any_rival_to_suit
from compogen.auditing.classifiers.viewer import Viewer, look
from compogen.auditing.models.interface import Layer
from compogen.auditing.models.networks import Network
from compogen.auditing.models.onnx_files import FILE as ONNX_FILE
from compogen.auditing.repair.augmenting import augmented
from compogen.auditing.repair.baselines import on_balanced_groups, reweighted, with_every_group
from compogen.auditing.repair.checks import Check, leak_notes
from compogen.auditing.repair.choosing import STRENGTHS, Choice, Seen, Training, between, choose
from compogen.auditing.repair.lessons import Lessons, Render, seen_scenes
from compogen.auditing.repair.refitting import Refitter
from compogen.auditing.repair.tuning import tune, with_tuning
from compogen.auditing.shortcuts.background import Background
from compogen.auditing.shortcuts.interface import Candidate
from compogen.auditing.shortcuts.kinds import find_candidates
from compogen.auditing.shortcuts.survey import Survey
from compogen.compositing.scenes import Compositor, Recipe, draw_recipes
from compogen.data.importers.listing import first_few
from compogen.data.store.dataset import even_sample
from compogen.metrics.intervals import Estimate, balancing
from compogen.runs.classifier_record import EDITED, FILE, IMAGES, MODEL, Repair, RepairConfig, Trade, group_shortcuts
from compogen.runs.folder import Run
from compogen.runs.shortcut_record import Example, Shortcut, Shown, in_order
from compogen.segmentation.cutting import Cutter
from compogen.support.errors import CompogenError
from compogen.support.progress import say
from compogen.training.state import read_tensors, write_tensors

WIDEST_LAYER = 8192  # its covariance is decomposed
FEWEST_SCENES = 12  # of a class, so that it meets enough other classes' patterns
RETESTED = EDITED // 3  # test images in the audit of the result
LAYER = "layer.safetensors"
Named = dict[str, Candidate]


def check_repairable(data: Labelled, layer: Layer) -> None:
    if (width := layer.weight.shape[1]) > WIDEST_LAYER:
        raise CompogenError(
            f"The last layer takes {width:,} values, and a repair can refit one of up to {WIDEST_LAYER:,}. Train on "
            "the images of `compogen data replay` instead."
        )
    train = data.classes[data.dataset.splits["train"]]
    if missing := [name for kind, name in enumerate(data.names) if not (train == kind).any()]:
        raise CompogenError(f"The data has no image of {missing[0]!r} in train. Add some.")
    if not len(data.test):
        raise CompogenError("The data has too few images to keep any out of the repair. Add some as val or test.")


class Repairer:
    def __init__(self, viewer: Viewer, data: Labelled, config: RepairConfig, gate: Gate, run: Run) -> None:
        self.viewer, self.data, self.config, self.gate, self.run = viewer, data, config, gate, run
        self.original, splits = viewer.classifier.reading.required_layer(), data.dataset.splits
        self.refitter = Refitter(self.original, viewer.members, viewer.classifier.is_multi_label)
        self.train = even_sample(splits["train"], data.classes, max(config.train_images, len(data.names)))
        self.val = even_sample(np.setdiff1d(splits["val"], data.test), data.classes, config.val_images)
        self.notes: list[str] = []

    def finish(self, cutter: Cutter, check: Check | None) -> Repair:
        path = self.run.path
        is_done = all((path / name).exists() for name in (FILE, MODEL, LAYER))  # the user may have added to `model`
        done = Repair.read(path) if is_done else self._repair(cutter, check)
        stored, classifier = read_tensors(path / LAYER)[0], self.viewer.classifier
        layer = Layer(stored["weight"], stored["bias"])
        classifier = with_tuning(classifier, layer, self.run) if stored["is_tuned"] else classifier
        done._model = classifier.changed(layer).module if isinstance(classifier, Network) else path / MODEL / ONNX_FILE
        return done

    def _repair(self, cutter: Cutter, check: Check | None) -> Repair:
        data, config, viewer = self.data, self.config, self.viewer
        sources = even_sample(self.train, data.classes, config.scenes // 2)
        audited = np.r_[self.val, even_sample(sources, data.classes, config.val_images - len(self.val))].astype(int)
        tested = even_sample(data.test, data.classes, RETESTED)
        survey = Survey(cutter, np.r_[sources, audited, tested], config.backgrounds)
        candidates, not_tested = find_candidates(survey)
        examination = Examination(viewer, data, candidates, audited, config.threshold, config.seed)
        mended = self._worth_mending(survey, examination, None)

        repaired, examples, scenes = viewer, {}, 0
        checked = check.seen_by(viewer.classifier) if check else None
        reason = "it leans on no shortcut that was tested" + ", but for those that you accepted" * bool(config.accepted)
        choice = Choice(self.original, 0, f"On {len(audited):,} images of train and val, {reason}.")
        if mended:
            mended, lessons, training, choice = self._refit(survey, examination, sources, mended, checked)
            scenes = len(lessons.recipes)
            if config.lora and choice.strength:
                repaired = self._deeper(choice, training, lessons, check)
            examples["Some of the images that it was trained on"] = self._shown(lessons.render, lessons.recipes)
        layer = choice.layer(self.original)
        if choice.strength:
            require_any_rival_to_suit(repaired, layer, data)

        before = Examination(viewer, data, candidates, tested, config.threshold, config.seed, layer)
        after = before
        if repaired is not viewer:
            after = Examination(repaired, data, candidates, tested, config.threshold, config.seed)
        outcomes, logits = after.outcomes(layer), self._logits(repaired, layer, scenes)
        write_images(self.run.path / IMAGES, data, outcomes)
        answers = {method: viewer.classes(one) for method, one in logits.items()} | {"majority": data.commonest()}
        scores = [score for method, given in answers.items() for score in data.scores(method, given)]
        scores += [score for method, one in logits.items() for score in data.top_1(method, one, viewer.members)]
        shortcuts = described(candidates, outcomes, survey, data, config.threshold)
        write_tensors(self.run.path / LAYER, layer._asdict() | {"is_tuned": torch.tensor(repaired is not viewer)})
        return Repair(
            config=config,
            scores=scores,
            notes=self.notes + (leak_notes(checked, self._test) if checked else []),
            threshold=config.threshold,
            shortcuts=in_order(shortcuts + group_shortcuts(scores, "repaired", config.threshold)),
            not_tested=not_tested,
            doubts=guessing(scores, "repaired") + too_few(survey, tested, not_tested),
            before=self._as_it_was(before, shortcuts),
            mended=tuple(mended),
            changed=choice.strength > 0,
            choice=self._said(choice, mended, scenes, repaired is not viewer),
            strength=choice.strength,
            is_wide=choice.is_wide,
            trade=self._trade(before, choice, list(mended)),
            examples=examples | self._changed_answers(answers["classifier"], answers["repaired"]),
            loading=repaired.classifier.save(self.run.path / MODEL, layer),
        )

    def _refit(
        self, survey: Survey, examination: Examination, sources: np.ndarray, mended: Named, checked: Seen | None
    ) -> tuple[Named, Lessons, Training, Choice]:
        """Mending one shortcut can make a model lean on another (Li et al. 2023), which is then mended too."""
        config, classifier = self.config, self.viewer.classifier
        lessons = Lessons(list(mended.values()), survey, sources, config.scenes, config.seed)
        training, val = lessons.training(classifier, self._real), lessons.val(classifier, self.val)
        say("Refitting the last layer")
        choice = choose(self.refitter, training, val, checked, config.strength)
        wanted = mended | self._worth_mending(survey, examination, choice.layer(self.original))
        if len(wanted) > len(mended):
            as_found = {name: wanted[name] for name in examination.names if name in wanted}
            return self._refit(survey, examination, sources, as_found, checked)
        if choice.is_wide:
            lessons, training = lessons.widened, training._replace(pasted=training.wider and training.wider())
        return mended, lessons, training, choice

    def _worth_mending(self, survey: Survey, examination: Examination, layer: Layer | None) -> Named:
        """In the model, or in the model with that last layer."""

        def is_worth_it(candidate: Candidate, found: Estimate | None) -> bool:
            is_background, threshold = isinstance(candidate, Background), self.config.threshold
            if isinstance(candidate, Background) and candidate.photographs:  # the model will be used on their like
                return True
            if found is None:
                return False
            # A cut-out keeps its light and its camera, so a swap shows only a part of what a new place costs.
            is_likely = is_background and found.value > max(threshold / 4, -found.low)
            # A refit rightly leans more on the object, and so on any part of it that was taken for a pattern.
            if layer is not None and candidate.kind in ("mark", "object"):
                return False
            # A forest is grainier than the sea, so in scenes a pattern may be the class, and must fail outright.
            least = 0 if is_background or (layer is None and not survey.shows_scenes) else threshold
            return (found.value > threshold and found.low > least) or (is_likely and survey.has_telling_backgrounds)

        return {
            name: one.editor.candidate
            for name, one in examination.outcomes(layer).items()
            if is_worth_it(one.editor.candidate, one.effect) and not self.gate.accepts(name)
        }

    def _features(self, title: str, images: np.ndarray) -> Tensor:
        return look(self.viewer.classifier, title, self.data.dataset.picture, images)

    def _seen(self, title: str, images: np.ndarray) -> Seen:
        return Seen(self._features(title, images), self.data.classes[images], images)

    @cached_property
    def _real(self) -> Seen:
        return self._seen("training images", self.train)

    @cached_property
    def _test(self) -> Tensor:
        return self._features("test images", self.data.test)

    def _deeper(self, choice: Choice, training: Training, lessons: Lessons, check: Check | None) -> Viewer:
        """The tuned network, if it does no worse on the user's check images or else on val."""
        layer, plain = choice.layer(self.original), self.viewer
        tune(plain, layer, training.examples(choice.real), lessons.example(self.train), self.config, self.run)
        tuned, scores = plain._replace(classifier=with_tuning(plain.classifier, layer, self.run)), []
        for classifier in plain.classifier, tuned.classifier:
            if (seen := check.seen_by(classifier) if check else lessons.val(classifier, self.val)) is None:
                return tuned
            scores.append(seen.accuracy(layer, plain.members))
        where = "your check images" if check else "val"
        self.notes.append(f"On {where}, LoRA reached {scores[1]:.1%}, and the last layer alone {scores[0]:.1%}.")
        return tuned if scores[1] >= scores[0] else plain

    def _logits(self, repaired: Viewer, layer: Layer, scenes: int) -> dict[str, Tensor]:
        """Of the test images, by each method."""
        layers = {"classifier": self.original} | (self._baselines(scenes) if self.config.baselines else {})
        logits, test = {method: one.logits(self._test) for method, one in layers.items()}, self._test
        if repaired is not self.viewer:
            test = look(repaired.classifier, "test images, after LoRA", self.data.dataset.picture, self.data.test)
        return logits | {"repaired": layer.logits(test)}

    def _baselines(self, scenes: int) -> dict[str, Layer]:
        """Those that make images get as many as the repair, and are chosen as it is."""
        data, layers = self.data, {}
        val = self._seen("val", self.val) if len(self.val) else None
        if recipes := draw_recipes("rectangle", self.train, data.classes, scenes, self.config.seed):
            paste = Compositor(data.dataset.picture, dict[int, np.ndarray]().__getitem__, self.config.compositing)
            renders: dict[str, Render] = {
                "random-paste": lambda recipe: paste(recipe).image,
                "augmented": lambda recipe: augmented(data.dataset.picture(recipe.source), recipe.seed),
            }
            for method, render in renders.items():
                made = seen_scenes(self.viewer.classifier, f"{method} baseline", render, recipes, data.classes)
                training = Training(self._real, None, made, self.train, partial(Seen, *made))
                layers[method] = choose(self.refitter, training, val, None, None).layer(self.original)
        if val:
            layers["reweighted"] = reweighted(self.refitter, self._real, val)
        if len(grouped := np.setdiff1d(with_every_group(data, self.config.train_images), data.test)):
            balanced = self._seen("val for DFR", grouped)
            return layers | {"dfr": on_balanced_groups(self.refitter, data, self._real, balanced)}
        self.notes.append("There is no DFR: it needs val to show each class on every labelled background.")
        return layers

    def _as_it_was(self, examination: Examination, shortcuts: list[Shortcut]) -> list[Shortcut]:
        outcomes, kept = examination.outcomes(), {"id", "kind", "pattern", "n", "classes"}
        return [
            Shortcut.judged(outcomes[one.id].effect, self.config.threshold, **one.model_dump(include=kept))
            for one in shortcuts
        ]

    def _trade(self, examination: Examination, choice: Choice, mended: list[str]) -> list[Trade]:
        def accuracy(hits: np.ndarray, truth: np.ndarray) -> float:
            return float(balancing(truth) @ hits)

        trade, truth = [], self.data.classes[self.data.test]
        for strength in STRENGTHS * bool(mended):
            outcomes = examination.outcomes(layer := between(self.original, choice.full, strength))
            moved = [(one, one.trials.has[:, 0] & one.trials.is_against) for one in map(outcomes.__getitem__, mended)]
            edited = [accuracy(one.hits[rows, 1], one.truth[rows]) for one, rows in moved if rows.any()]
            unedited = accuracy(self.viewer.classes(layer.logits(self._test)) == truth, truth)
            trade += [Trade(strength=strength, unedited=unedited, edited=float(np.mean(edited)))] if edited else []
        return trade

    def _said(self, choice: Choice, mended: Named, scenes: int, is_tuned: bool) -> str:
        if not choice.strength:
            return f"The original was kept. {choice.why}"
        done = "The last layer was refitted" + ", and the end of the network tuned," * is_tuned
        images = f"on {len(self.train):,} real and {scenes:,} edited images, with class labels alone"
        return f"{done} against {', '.join(mended)}, {images}. {choice.why}"

    def _shown(self, render: Render, recipes: list[Recipe]) -> list[Example]:
        data, shown = self.data, {int(self.data.classes[one.source]) for one in recipes}
        missing = [repr(name) for kind, name in enumerate(data.names) if kind not in shown]
        wanted = FEWEST_SCENES * len(data.names)
        doubts = {
            f"No object was replayed for {first_few(missing)}.": bool(missing),
            f"Each class had few edited images. Try --scenes {wanted}.": self.config.scenes < wanted,
            "The model is multi-label, so each class was refitted against the rest.": self.refitter.is_multi_label,
        }
        self.notes += [doubt for doubt, applies in doubts.items() if applies]
        return [
            plain_example(data, one.source).model_copy(
                update={"images": [Shown(stage="", jpeg=thumbnail(render(one)))]}
            )
            for one in recipes[: 2 * EXAMPLES]
        ]

    def _changed_answers(self, before: np.ndarray, after: np.ndarray) -> dict[str, list[Example]]:
        data, truth, galleries = self.data, self.data.classes[self.data.test], {}
        for title, right in ("gets right", after), ("gets wrong", before):
            places = np.random.default_rng(0).permutation(np.flatnonzero((right == truth) & (before != after)))
            galleries[f"Test images that it now {title}: {len(places):,}"] = [
                plain_example(data, data.test[at], before=data.names[before[at]], after=data.names[after[at]])
                for at in places[:EXAMPLES]
            ]
        return {title: examples for title, examples in galleries.items() if examples}
