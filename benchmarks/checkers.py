"""What cleanlab and Giskard find in the cases that `benchmarks.shortcuts audit` wrote.

python benchmarks/checkers.py OUT

Giskard needs NumPy 1, so give it an environment of its own with "giskard<3", giskard-vision, "cleanlab[datalab,image]",
importlib_metadata, torch and transformers. Both tools run with their defaults.
"""

import contextlib
import io
import json
import os
import sys
import tempfile
from functools import lru_cache
from pathlib import Path

os.environ["GSK_DISABLE_ANALYTICS"] = "True"  # read when it is imported

import datasets
import numpy as np
import transformers
from cleanlab import Datalab
from giskard_vision import scan
from giskard_vision.core.dataloaders.base import DataIteratorBase
from giskard_vision.core.models.base import ModelBase
from giskard_vision.image_classification.types import Types
from PIL import Image


class Photographs(DataIteratorBase):
    def __init__(self, files: list[Path]) -> None:
        super().__init__("photographs")
        self.files = files

    @property
    def idx_sampler(self) -> list[int]:
        return list(range(len(self.files)))

    def get_image(self, idx: int) -> np.ndarray:
        return np.array(Image.open(self.files[idx]).convert("RGB"))

    def get_label(self, idx: int) -> str:
        return self.files[idx].parent.name


class Classifier(ModelBase):
    model_type, prediction_result_cls, name = "image_classification", Types.prediction_result, "classifier"

    def __init__(self, folder: Path) -> None:
        pipeline = transformers.pipeline("image-classification", str(folder))
        self.classification_labels = list(pipeline.model.config.id2label.values())
        self.answer = lru_cache(None)(lambda size, pixels: pipeline(Image.frombytes("RGB", size, pixels))[0]["label"])

    def predict_image(self, image: np.ndarray) -> str:
        shown = Image.fromarray(image.squeeze().astype(np.uint8)).convert("RGB")
        return self.answer(shown.size, shown.tobytes())


def by_cleanlab(files: list[Path]) -> list[str]:
    """The properties of the images that it calls spuriously correlated with the labels."""
    table = {"image": [*map(str, files)], "label": [file.parent.name for file in files]}
    lab = Datalab(
        datasets.Dataset.from_dict(table).cast_column("image", datasets.Image()), label_name="label", image_key="image"
    )
    lab.find_issues()
    found = lab.get_info("spurious_correlations")
    return found["correlations_df"].query(f"score < {found['threshold']}")["property"].tolist()


def by_giskard(model: Path, files: list[Path]) -> list[str]:
    report = scan(Classifier(model), Photographs(files), verbose=False, raise_exceptions=True)
    return [str(one.slicing_fn or one.transformation_fn) for one in report.issues if one.level.value == "major"]


def main(out: Path) -> None:
    for case in (truth.parent for truth in sorted(out.resolve().glob("*/truth.json"))):
        if not (stored := case / "checkers.json").exists():
            train, test = (sorted(case.glob(f"photos/{split}/*/*.jpg")) for split in ("train", "test"))
            # Giskard writes example images to the working folder.
            with (
                tempfile.TemporaryDirectory() as work,
                contextlib.chdir(work),
                contextlib.redirect_stdout(io.StringIO()),
            ):
                found = {"cleanlab": by_cleanlab(train), "giskard": by_giskard(case / "model", test)}
            stored.write_text(json.dumps(found))
        print(f"{case.name}: {stored.read_text()}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
