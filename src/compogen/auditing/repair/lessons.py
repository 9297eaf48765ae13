"""The edited images of one repair, and their features."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from PIL import Image

from compogen.auditing.classifiers.viewer import look
from compogen.auditing.models.interface import Classifier
from compogen.auditing.repair.choosing import Seen, Training
from compogen.auditing.repair.edits import Edits
from compogen.auditing.shortcuts.background import Background, widened
from compogen.auditing.shortcuts.interface import Candidate
from compogen.auditing.shortcuts.survey import Survey
from compogen.compositing.scenes import Recipe

Render = Callable[[Recipe], Image.Image]


def seen_scenes(classifier: Classifier, title: str, render: Render, recipes: list[Recipe], classes: np.ndarray) -> Seen:
    origins = np.array([recipe.source for recipe in recipes])
    return Seen(look(classifier, title, render, recipes), classes[origins], origins)


class Lessons:
    """Images whose objects stay in place count as real, since no pasting can be learned from them."""

    def __init__(self, mended: list[Candidate], survey: Survey, sources: np.ndarray, most: int, seed: int) -> None:
        self._mended, self._survey, self._sources, self._most, self._seed = mended, survey, sources, most, seed
        others = [one for one in mended if not isinstance(one, Background)]
        self._in_place, self._moved = (Edits.of(part, sources, survey.classes, seed) for part in (others, mended))
        pastes = len(others) < len(mended)
        edited = min(len(sources) if pastes else most, self._in_place.most) * bool(others)
        self._edited = [*map(self._in_place.recipe, range(edited))]
        self._pasted = [*map(self._moved.recipe, range(min(most, self._moved.most) * pastes))]
        self.recipes = self._pasted + self._edited

    def render(self, recipe: Recipe) -> Image.Image:
        return (self._in_place if recipe.kind == "real" else self._moved).scene(recipe, self._survey.picture).image

    def training(self, classifier: Classifier, unedited: Seen) -> Training:
        edited = self._seen(classifier, "edited images", self._edited)
        pasted = self._seen(classifier, "replayed scenes", self._pasted)
        # Where only the user's photographs were tried, the data's own backgrounds are alike, and none is unusual.
        has_own = any(isinstance(one, Background) and not one.photographs for one in self._moved.mended)
        unusual = self._survey.unusual(self._sources) if has_own else self._sources[:0]

        @cache
        def wider() -> Seen | None:
            return self.widened._seen(classifier, "wider scenes", self.widened._pasted)

        return Training(unedited, edited, pasted, unusual, wider if self._survey.cutter.can_widen else None)

    @cached_property
    def widened(self) -> "Lessons":
        mended = widened(self._mended, self._survey.cutter.foregrounds(self._sources))
        return Lessons(mended, self._survey, self._sources, self._most, self._seed)

    def val(self, classifier: Classifier, images: np.ndarray) -> Seen | None:
        """With the mended patterns scattered, or the original would be rewarded for reading them."""
        return self._seen(classifier, "val", [Recipe("real", at, at, self._seed + at) for at in images.tolist()])

    def example(self, train: np.ndarray) -> Callable[[int], Image.Image]:
        """By its place in `Training.examples`."""
        recipes = (self._edited or [Recipe("real", index) for index in train.tolist()]) + self._pasted
        return lambda place: self.render(recipes[place])

    def _seen(self, classifier: Classifier, title: str, recipes: list[Recipe]) -> Seen | None:
        return seen_scenes(classifier, title, self.render, recipes, self._survey.classes) if recipes else None
