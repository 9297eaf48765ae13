import pickle
from uuid import uuid4

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

from compogen.families.layered.decoder import LayeredDecoder, LayeredShape, Objects
from compogen.families.layered.encoder import LayeredEncoder
from compogen.inversion import familiarity
from compogen.studies.scheduling import Ended
from compogen.support.memory import keep_freed_memory
from tests.stored.cases import save_blank


def pytest_configure():
    keep_freed_memory()


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    # Tiny models gain nothing from threads, and lose much when the machine is busy.
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small labelled dataset, which tests must not change."""
    from compogen.worlds import make

    return make("creatures", tmp_path_factory.mktemp("scenes") / "data", size=300, resolution=16)


@pytest.fixture(scope="session")
def tiny():
    """Settings that shrink any image preset until a whole job takes a moment."""
    return {
        "dim": 12,
        "encoder": {"grid": 4, "width": 8, "depth": 1, "heads": 2, "slot_depth": 1, "hidden": 16, "background_dim": 3},
        "layers": {"texture_dim": 2},
        "decoder": {"hidden": 16, "width": 8, "heads": 2, "head_dim": 4},
        "training": {"batch": 8},
        "readout_steps": 10,
        "theory_images": 4,
        "replay": {"steps": 3},
        "search": {"steps": 2, "proposals": 2, "prototypes": 4},
        "published_replay": {"steps": 2},
        "published_search": {"steps": 2},
    }


@pytest.fixture(scope="session", autouse=True)
def _shared_cache(tmp_path_factory):
    # For fixtures that outlast a test, which would otherwise read and fill the user's own.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOGEN_CACHE", str(tmp_path_factory.mktemp("shared-cache")))
        yield


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    # Numbering would list the folders of all earlier tests.
    monkeypatch.setenv("COMPOGEN_CACHE", str(tmp_path_factory.mktemp(f"cache-{uuid4().hex}", numbered=False)))


@pytest.fixture(scope="session", autouse=True)
def _each_frame_described_once():
    # Every stage of every run describes the same few hundred frames, which was a tenth of a tiny job.
    describe, known = familiarity._statistics, {}

    def remembered(frame):
        key = frame.shape, frame.dtype, hash(frame.tobytes())
        if key not in known:
            known[key] = describe(frame)
        return known[key].copy()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(familiarity, "_statistics", remembered)
        yield


@pytest.fixture
def blank_figures(monkeypatch):
    """Reports are written and their figures built, but not drawn. Drawing takes longer than a tiny job."""
    monkeypatch.setattr(Figure, "savefig", save_blank)


@pytest.fixture
def no_report(monkeypatch):
    """Runs get their results and report content, but no page."""
    monkeypatch.setattr("compogen.pipeline.api.write_report", lambda run: None)


class InlinePool:
    """Does each job in this process, and keeps the list."""

    capacity = 1

    def __init__(self):
        self.performed, self.pending = [], []
        self.before_each = lambda: None

    def submit(self, jobs):
        self.pending += jobs

    def wait(self):
        self.before_each()
        job = pickle.loads(pickle.dumps(self.pending.pop()))
        self.performed.append(job.task)
        job.perform()
        return [Ended(job, "No result.", job.file("log"))]

    def close(self):
        self.pending.clear()


@pytest.fixture
def inline(monkeypatch, no_report):
    """Studies start no process, which would import torch again."""
    pool = InlinePool()
    monkeypatch.setattr("compogen.studies.api._pool", lambda *_: pool)
    return pool


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Saves a tiny random model of a family's real class, as its makers publish it, and returns the folder."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    vision = sizes | {"image_size": 32, "patch_size": 4}
    towers = {"vision_config": vision, "text_config": sizes | {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}}

    def save(family):
        config = getattr(transformers, f"{family}Config")(**(towers if family in ("CLIP", "Siglip") else vision))
        folder = tmp_path_factory.mktemp(family)
        getattr(transformers, f"{family}Model")(config).save_pretrained(folder)
        return str(folder)

    return save


class Squares:
    """A layered model with known weights: opaque squares of 6 pixels, in three colours, on plain grey."""

    COLOURS = "red", "green", "blue"

    def __init__(self):
        self.shape = LayeredShape((32, 32), slots=4, dim=12, texture_dim=2, background_dim=2, window=12, canvas=12)
        self.decoder = decoder = LayeredDecoder(self.shape, hidden=8)
        self.encoder = LayeredEncoder(self.shape, decoder.background, cell=2, width=6, hidden=8)
        decoder.outline, decoder.body = torch.nn.Linear(3, 144), torch.nn.Linear(3, 3 * 144)
        background, aligner = decoder.background, self.encoder.aligner[-1]
        for part in (decoder.outline, decoder.pattern, background.colours, background.spreads, aligner):
            for weight in part.parameters():
                weight.data.zero_()
        background.colours.bias.data.fill_(0.5)
        decoder.outline.bias.data.view(12, 12).fill_(-10)[3:9, 3:9] = 10
        decoder.body.weight.data = 5 * torch.eye(3).repeat_interleave(144, dim=0)
        decoder.body.bias.data.fill_(-4)

    def latent(self, *things):
        """Of one scene, from (colour, row, column, depth) for each object."""
        padded = [*things, *[("red", 0, 0, 0)] * (3 - len(things))]
        numbers = torch.tensor([[[self.COLOURS.index(colour), *pose] for colour, *pose in padded]])
        appearance = self.shape.appearance(torch.cat([torch.eye(3)[numbers[..., 0]], torch.ones(1, 3, 2)], dim=-1))
        presence = (torch.arange(3) < len(things)).float()[None]
        objects = Objects(numbers[..., 1:3].float(), torch.zeros(1, 3), numbers[..., 3].float(), presence, appearance)
        return self.shape.join(torch.ones(1, 2), objects)

    def names(self, latent):
        objects = self.shape.split(latent)[1]
        return [self.COLOURS[code[:3].argmax()] for code in objects.appearance[objects.presence > 0.5]]


@pytest.fixture
def squares():
    return Squares()


@pytest.fixture(scope="session")
def small_photo(checkpoint):
    """Settings that give the photo model a tiny random backbone."""
    torch.manual_seed(0)  # or its weights would depend on which test ran before
    patches = {"patches.fewest": 36, "patches.most": 64, "search.close_up": 16}
    return {"backbone": checkpoint("Dinov2WithRegisters"), "slots": 4} | patches


@pytest.fixture(scope="session")
def snapshots(tmp_path_factory):
    """Pictures of uneven shapes with masks: red and blue discs, each on its own ground in train and on both in test."""
    folder, rng = tmp_path_factory.mktemp("snapshots"), np.random.default_rng(0)
    colours = {"red": (220, 30, 30), "blue": (30, 30, 220), "grass": (60, 140, 60), "sand": (200, 190, 130)}
    lines = ["filename,mask,object1,background,split"]
    for number, split in enumerate(["train"] * 16 + ["val"] * 4 + ["test"] * 12):
        thing = ("red", "blue")[number % 2]
        ground = ("grass", "sand")[number // 2 % 2 if split == "test" else number % 2]
        height, width = rng.integers(110, 170, 2)
        row, column = rng.uniform(0.3, 0.7, 2) * (height, width)
        disc = np.hypot(np.arange(height)[:, None] - row, np.arange(width) - column) < rng.uniform(20, 30)
        pixels = np.where(disc[..., None], colours[thing], colours[ground]) + rng.integers(-9, 9, (height, width, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        Image.fromarray(disc.astype(np.uint8)).save(folder / f"mask{number}.png")
        lines.append(f"{number}.png,mask{number}.png,{thing},{ground},{split}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder
