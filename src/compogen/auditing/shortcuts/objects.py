"""Another object comes with some classes, as a ball may with a dog."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from compogen.auditing.shortcuts.association import associate
from compogen.auditing.shortcuts.interface import Candidate, NotTested
from compogen.auditing.shortcuts.overlays import Overlay, overlay
from compogen.auditing.shortcuts.survey import Survey
from compogen.data.store.annotations import resized

LEAST_AREA, MOST_AREA = 0.004, 0.3
ALIKE = 0.6  # the cosine of two objects of one sort, such as a second cat, or a cat and its tail
SEEDS, MOST = 400, 2
SCENES = "The images show scenes or textures, in which no object can be told from what comes with it."


def _others(survey: Survey, index: int) -> tuple[np.ndarray, Tensor]:
    """The slots of the objects that are neither the meant one, nor like it, nor found already, and their features."""
    part, meant = survey.parts[index], survey.meant(index)
    slots, taken = functional.normalize(part.slots), np.zeros(part.labels.shape, dtype=bool)
    regions = [one.masks[index] for one in survey.found if isinstance(one, Overlay) and one.shown[index]]
    for region in regions + [survey.subjects[index]] * (survey.cutter.config.masks == "own"):
        taken |= resized(region, part.labels.shape)
    areas, covered = (np.bincount(part.labels.ravel(), weights, len(slots)) for weights in (None, taken.ravel()))
    is_other = (slots @ slots[meant] < ALIKE).numpy() & (covered < 0.3 * areas)
    is_other &= (areas > LEAST_AREA * taken.size) & (areas < MOST_AREA * taken.size)
    is_other[0] = False
    return np.flatnonzero(is_other), slots[is_other]


def find(survey: Survey) -> list[Candidate] | NotTested:
    if survey.shows_scenes:
        return NotTested(SCENES)
    others = {index: _others(survey, index) for index in survey.parts}
    searched = survey.searched.tolist()
    known = torch.cat([others[index][1] for index in searched])
    meant = functional.normalize(torch.stack([survey.parts[index].slots[survey.meant(index)] for index in searched]))
    owners = torch.from_numpy(np.arange(len(searched)).repeat([len(others[index][0]) for index in searched]))
    seeds, found = known[:: 1 + len(known) // SEEDS], list[Candidate]()
    while len(found) < MOST and len(seeds):
        likeness = seeds @ known.T
        matches = ((likeness > ALIKE) & (likeness < 0.999)).float()  # a seed does not count as its own match
        presence = torch.zeros(len(seeds), len(searched)).index_add_(1, owners, matches)
        is_shown, members = (presence > 0).numpy(), survey.labels[:, None] == np.unique(survey.labels)
        shares = is_shown @ (members / members.sum(axis=0))
        # What is the meant object in most images that show it is the class itself, seen twice.
        is_class = (seeds @ meant.T > ALIKE).sum(dim=1).numpy() > is_shown.sum(axis=1)
        best = int((np.ptp(shares, axis=1) * ~is_class).argmax())
        sort = functional.normalize(known[likeness[best] > ALIKE].mean(dim=0), dim=0)
        slots = {index: numbers[(features @ sort > ALIKE).numpy()] for index, (numbers, features) in others.items()}
        association = associate(np.array([float(len(slots[index]) > 0) for index in searched]), survey.labels)
        if is_class[best] or not association:
            break
        masks = {index: np.isin(survey.parts[index].labels, some) for index, some in slots.items() if len(some)}
        if made := overlay(survey, "object", "another object", association.classes, masks, may_show_through=False):
            found.append(made)
        seeds = seeds[(seeds @ sort < ALIKE) & (torch.arange(len(seeds)) != best)]
    return found
