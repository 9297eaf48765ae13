import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from compogen.data import import_dataset

CLASSES = "<b>red</b>", "=blue"
COLOURS = np.array([(220, 30, 30), (30, 30, 220), (60, 140, 60), (200, 190, 130)])  # those two, grass and sand


class Palette(nn.Module):
    """Its features are the shares of the four colours, and its answer is the two weighted differences' sum."""

    def __init__(self, on_object, on_ground):
        super().__init__()
        self.classes, self.detect, self.fc = CLASSES, nn.Conv2d(3, 4, 1), nn.Linear(4, 2)
        colours = torch.tensor(COLOURS).float() / 255
        self.detect.weight.data, self.detect.bias.data = 40 * colours[..., None, None], -20 * colours.square().sum(1)
        row = torch.tensor([on_object, -on_object, on_ground, -on_ground]).float()
        self.fc.weight.data, self.fc.bias.data = torch.stack([row, -row]), torch.zeros(2)

    def forward(self, images):
        return self.fc(self.detect(images).softmax(dim=1).mean(dim=(2, 3)))


def as_tensor(picture):
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 255


@pytest.fixture(scope="session")
def palette():
    """Makes (model, transform, names) of a classifier that weighs the object and the ground so."""
    return lambda on_object, on_ground: (Palette(on_object, on_ground), as_tensor, CLASSES)


@pytest.fixture(scope="session")
def squares_table(tmp_path_factory):
    """Red squares on grass and blue ones on sand, with masks. Only the test split also has them the other way round."""
    folder, rng = tmp_path_factory.mktemp("squares"), np.random.default_rng(0)
    lines = ["filename,mask,object1,background,split"]
    # No two images of one kind share a place, or they would be near-duplicates and go unscored.
    places = {kind: iter(rng.permutation(36)) for kind in np.ndindex(2, 2)}
    for number, split in enumerate(["train"] * 24 + ["val"] * 16 + ["test"] * 40):
        thing, ground = number % 2, number // 2 % 2 if split == "test" else number % 2
        mask, (top, left) = np.zeros((24, 24), dtype=np.uint8), 4 + np.array(divmod(next(places[thing, ground]), 6))
        mask[top : top + 10, left : left + 10] = 1
        pixels = np.where(mask[..., None], COLOURS[thing], COLOURS[2 + ground]) + rng.integers(-9, 9, (24, 24, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        Image.fromarray(mask).save(folder / f"mask{number}.png")
        lines.append(f"{number}.png,mask{number}.png,{CLASSES[thing]},{('grass', 'sand')[ground]},{split}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


@pytest.fixture(scope="session")
def imported(squares_table, tmp_path_factory):
    """Imports that table after a change to the cells of each of its rows."""

    def run(change=lambda *cells: cells):
        folder = tmp_path_factory.mktemp("imported")
        header, *rows = (line.split(",") for line in squares_table.read_text().splitlines())
        rows = [cells for row in rows if (cells := change(*row))]
        header = header if len(rows[0]) == len(header) else [*header[:3], header[-1]]
        table = squares_table.with_name(f"{folder.name}.csv")
        table.write_text("\n".join(map(",".join, [header, *rows])))
        return import_dataset(table, folder / "data")

    return run


@pytest.fixture(scope="session")
def biased(imported):
    return imported()


@pytest.fixture(scope="session")
def without_groups(imported):
    return imported(lambda file, mask, thing, ground, split: (file, mask, thing, split))


@pytest.fixture
def own_masks(small_photo):
    small = {"patches.fewest": 16, "patches.most": 16, "search.edge_steps": 0}
    return {"masks": "own", "backbone": small_photo["backbone"]} | small
