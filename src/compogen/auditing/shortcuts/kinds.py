"""The kinds of shortcut, in the order in which they are searched: each before those that it could be mistaken for."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from compogen.auditing.shortcuts import (
    background,
    border,
    colour,
    compression,
    mark,
    noise,
    objects,
    own,
    sharpness,
    size,
)
from compogen.auditing.shortcuts.interface import Candidate, NotTested
from compogen.auditing.shortcuts.survey import Survey
from compogen.support.progress import with_progress


class Kind(NamedTuple):
    find: Callable[[Survey], list[Candidate] | NotTested]
    advice: str  # on the data


KINDS = {
    "border": Kind(border.find, "Crop it from every image, before training and in use."),
    "mark": Kind(mark.find, "Export the images again without it, or add it to those of every class."),
    "size": Kind(size.find, "Bring every image to one size and shape, no larger than the smallest."),
    "compression": Kind(compression.find, "Save every class at one quality, or vary the quality in training."),
    "noise": Kind(noise.find, "Photograph every class with each camera, or add noise in training."),
    "sharpness": Kind(sharpness.find, "Photograph every class with each camera, or blur images in training."),
    "colour": Kind(colour.find, "Photograph every class in the same light, or vary the colours in training."),
    "object": Kind(objects.find, "Collect images of that class without the object, and of others with it."),
    "background": Kind(background.find, "Collect images of each class in other surroundings."),
    "own": Kind(own.find, "Vary it evenly over the classes."),
}
NO_PATTERN = "No class stands out by it, so there was nothing to edit."


def find_candidates(survey: Survey) -> tuple[dict[str, Candidate], dict[str, str]]:
    """The candidates by their ids, and for each kind that has none, why."""
    candidates, untested, counts = {}, {}, Counter[str]()
    for name, kind in with_progress("looking for patterns", KINDS.items(), len(KINDS)):
        found = kind.find(survey)
        if isinstance(found, NotTested) or (not found and name != "own"):
            untested[name] = found.why if isinstance(found, NotTested) else NO_PATTERN
            continue
        survey.found += found
        for candidate in found:
            counts[candidate.kind] += 1
            candidates[f"{candidate.kind}-{counts[candidate.kind]}"] = candidate
    return candidates, untested
