"""What programs really pass either works, or is refused by name."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

import compogen
from compogen import CompogenError, metrics, theory
from compogen.data.store.dataset import write_splits
from compogen.inversion import EntropySearch, PriorSearch, RoleReplay, SlotPrior, replay, search

IMAGES = torch.rand(4, 1, 2, 3, generator=torch.Generator().manual_seed(0))
WHITE = np.ones((1, 3, 32, 32))


def encode(images):
    return images[:, 0] / 2


def decode(latents):
    return latents[:, None]


def trainable():
    return nn.Sequential(nn.Flatten(), nn.Linear(6, 6), nn.Unflatten(1, (2, 3)))


@pytest.fixture(scope="module")
def run(scenes, tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("ordinary") / "run"
    settings = tiny | {"dim": np.int64(12), "resolution": 16.0, "training.learning_rate": torch.tensor(0.5)}
    compogen.train(np.str_("supervised"), scenes, out, seed=np.int64(3), steps=1.0, settings=settings)
    return out


def test_numpy_numbers_and_whole_floats_are_stored_as_plain_ones(run):
    config = compogen.load(run).config
    assert (config.seed, config.training.steps, config.dim, config.training.learning_rate) == (3, 1, 12, 0.5)


def test_they_make_the_same_data(tmp_path):
    plain = compogen.worlds.make("creatures", tmp_path / "plain", size=100, seed=1, resolution=8)
    other = compogen.worlds.make(
        "creatures", tmp_path / "other", size=torch.tensor(100), seed=np.int64(1), resolution=8.0
    )
    assert other.manifest == plain.manifest
    assert (
        compogen.data.split(other, "texture", seed=np.uint8(2)).hash
        == compogen.data.split(plain, "texture", seed=2).hash
    )


def test_one_column_needs_no_list(snapshots, tmp_path):
    data = compogen.data.import_dataset(snapshots, tmp_path, objects="object1", resolution=16.0, seed=np.int64(0))
    assert (sorted(data.labels.object_names), data.resolution) == (["blue", "red"], (16, 16))


def test_a_float_tensor_is_an_image(run, scenes):
    model, frames = compogen.load(run), scenes.frames[:2]
    floats = torch.tensor(frames).permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(model.encode(floats), model.encode(frames))
    assert np.array_equal(compogen.data.prepare_image(floats[0], scenes.resolution), frames[0])


def test_a_dataset_stands_for_its_folder(run, scenes, tmp_path):
    assert compogen.data.describe(scenes.path) == compogen.data.describe(scenes)
    compogen.export(run, tmp_path, split="val", data=scenes)
    assert np.load(tmp_path / "indices.npy").tolist() == scenes.splits["val"].tolist()
    assert np.load(tmp_path / "slots.npy").shape == (len(scenes.splits["val"]), 3, 12)


def test_measures_and_search_take_tensors_arrays_and_lists():
    labels = torch.tensor([[[0, 1, 1, 2, 2]]])
    assert (
        metrics.foreground_ari(labels, labels).tolist()
        == metrics.foreground_ari(*2 * [labels.tolist()]).tolist()
        == [1]
    )
    codes = IMAGES.bfloat16().requires_grad_()
    assert metrics.cka(codes, list(codes)) == pytest.approx(1)
    assert metrics.psnr(WHITE * 1.1, WHITE) == pytest.approx(20)  # a decoder may overshoot
    found = search(encode, decode, IMAGES.double().numpy(), PriorSearch(steps=20.0, proposals=np.int64(0)))
    torch.testing.assert_close(found.latents, search(encode, decode, IMAGES, PriorSearch(steps=20)).latents)


def test_an_empty_val_is_never_passed_over_in_silence(scenes, tiny, tmp_path, capsys):
    data = shutil.copytree(scenes.path, tmp_path / "data")
    write_splits(data, scenes.splits | {"val": []}, scenes.split_rule)
    compogen.train("supervised", data, tmp_path / "run", steps=1, settings=tiny)
    assert "nothing in `val`" in capsys.readouterr().err
    with pytest.raises(CompogenError, match="in `val`"):
        compogen.audit_encoder(nn.Flatten(), data)
    with pytest.raises(CompogenError, match=r"'val' .* is empty"):
        compogen.export(tmp_path / "run", tmp_path / "slots", split="val")


MISTAKES = {
    "An image must be .* not NoneType": lambda run, _: compogen.load(run).encode(None),
    "no stage 'typo'": lambda run, _: compogen.load(run, stage="typo"),
    "no stage 1": lambda run, _: compogen.load(run, stage=1),
    "device None": lambda run, _: compogen.load(run, device=None),
    "`run` must be a path, and is None": lambda *_: compogen.evaluate(None),
    "`path` must be a path": lambda *_: compogen.data.Dataset(3),
    "`seed` must be a whole number, and is 0.5": lambda run, data: compogen.learn(data, run, seed=0.5),
    "`settings` must be a dictionary": lambda run, data: compogen.learn(data, run, settings=["slots=3"]),
    "`resolution` must be a whole number": lambda run, _: compogen.worlds.make("cubes", run, resolution=(8, 8)),
    "`objects` must be a name": lambda run, _: compogen.data.import_dataset(run, run, objects=1),
    "decoded images have values from 255": lambda *_: metrics.psnr(255 * WHITE, WHITE),
    "true images have values from -1": lambda *_: metrics.ssim(WHITE, -WHITE),
    "true images have values from 2": lambda *_: metrics.lpips(WHITE, 2 * WHITE, torch.sub),
    "must be numbers": lambda *_: metrics.rsa(["a", "b", "c"], [1, 2, 3]),
    "differ in their shapes": lambda *_: metrics.cka([[1], [2, 3], [4]], [1, 2, 3]),
    "labels as integers": lambda *_: metrics.foreground_ari(WHITE[0], WHITE[0]),
    "`encoder` must be a module or a function": lambda *_: search(None, decode, IMAGES),
    "encoder failed on images .*TypeError": lambda *_: search(lambda: 1, decode, IMAGES),
    r"encoder must return a float tensor \[4, slots, dim\]": lambda *_: search(nn.Flatten(), decode, IMAGES),
    r"decoder must return images \[1, 1, 2, 3\]": lambda *_: search(encode, lambda z: z, IMAGES),
    "decoder must return .* not NoneType": lambda *_: replay(trainable(), lambda z: None, IMAGES),
    "gradients through the decoder": lambda *_: search(encode, lambda z: decode(z).detach(), IMAGES),
    "images must be floats": lambda *_: search(encode, decode, None),
    "`method` must be PriorSearch": lambda *_: search(encode, decode, IMAGES, RoleReplay()),
    "`readout` must be callable": lambda *_: search(encode, decode, IMAGES, EntropySearch(20)),
    "steps is -1": lambda *_: search(encode, decode, IMAGES, PriorSearch(steps=-1)),
    "must be a torch module": lambda *_: replay(encode, decode, IMAGES),
    "`decoder` must be a module": lambda *_: replay(trainable(), "decoder", IMAGES),
    "batch is 1000000016": lambda *_: replay(trainable(), decode, IMAGES, RoleReplay(batch=1e9)),
    "`latents` must be a float tensor": lambda *_: SlotPrior.fit(IMAGES[:0, 0], decode),
    "must be a tensor .* is list": lambda *_: theory.decoder_overlap(decode, [1]),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_names_its_cause(run, scenes, cause):
    with pytest.raises(CompogenError, match=cause):
        MISTAKES[cause](run, scenes)
