"""A user's few labelled images from where the model will be used."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.classifiers.inputs import Given, labelled_data
from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.viewer import look
from compogen.auditing.models.interface import Classifier
from compogen.auditing.repair.choosing import Seen
from compogen.data.importers.listing import first_few
from compogen.data.store.dataset import kinds_of, unpadded
from compogen.support.errors import CompogenError, counted

SAME = 1e-3  # the distance of two copies' features, as a share of their length


class Check(NamedTuple):
    given: Given
    classes: np.ndarray  # as the training data numbers them

    @classmethod
    def read(cls, folder: str, data: Labelled) -> Self:
        dataset = (given := labelled_data(folder, False, 0)).dataset
        names = Labelled(dataset, 2).names
        if unknown := [repr(name) for name in names if name not in data.names]:
            raise CompogenError(f"{folder} has classes that the data lacks: {first_few(unknown)}. Rename them.")
        return cls(given, np.array([data.names.index(name) for name in names])[kinds_of(dataset)])

    def seen_by(self, classifier: Classifier) -> Seen:
        images = np.arange(len(self.classes))
        return Seen(
            look(classifier, "check images", unpadded(self.given.dataset).picture, images), self.classes, images
        )


def leak_notes(check: Seen, test: Tensor) -> list[str]:
    nearest = torch.cdist(check.features.double(), test.double()).amin(dim=1)
    copies = int((nearest <= SAME * check.features.norm(dim=1)).sum())
    note = f"The test images include {counted(copies, 'check image')}, so the repaired model's scores are too high."
    return [note] * bool(copies)
