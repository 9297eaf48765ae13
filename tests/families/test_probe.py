import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import compogen
from compogen.backbones.kernels import bfloat16, plain
from compogen.backbones.pretrained import HALF, IMAGENET, SIDE, Embedder
from compogen.data import import_dataset
from compogen.segmentation.encoder import SceneEncoder

CPU = torch.device("cpu")
PIXELS = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    """Saved as a classifier, as microsoft/resnet-50 is."""
    torch.manual_seed(0)
    config, folder = (
        transformers.ResNetConfig(embedding_size=64, hidden_sizes=[256], depths=[1]),
        tmp_path_factory.mktemp("r"),
    )
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    return str(folder)


def normalised(normalisation):
    mean, deviation = map(torch.tensor, normalisation)
    return ((torch.from_numpy(PIXELS) / 255 - mean) / deviation).permute(2, 0, 1)[None]


@torch.no_grad()
def test_an_embedding_is_what_the_models_own_head_would_read(resnet, checkpoint):
    vit, siglip, free = checkpoint("ViT"), checkpoint("Siglip"), {"interpolate_pos_encoding": True}
    expected = {
        resnet: transformers.ResNetModel.from_pretrained(resnet)(normalised(IMAGENET)).pooler_output,
        vit: transformers.ViTModel.from_pretrained(vit)(normalised(IMAGENET), **free).last_hidden_state[:, 0],
        siglip: transformers.SiglipModel.from_pretrained(siglip).vision_model(normalised(HALF), **free).pooler_output,
    }
    for name, vector in expected.items():
        found = Embedder(name, CPU, (plain,))(Image.fromarray(PIXELS))
        torch.testing.assert_close(found, vector.flatten(), atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="this processor has no bfloat16")
def test_bfloat16_is_close_to_float32_and_cached_apart_from_it(resnet, tmp_path):
    exact, rough = (Embedder(resnet, CPU, (kernel,))(Image.fromarray(PIXELS), tmp_path) for kernel in (plain, bfloat16))
    assert 0 < (exact - rough).norm() < 0.01 * exact.norm()


def test_replay_mends_a_probe_that_reads_the_ground(snapshots, resnet, small_photo, tmp_path, no_report, monkeypatch):
    monkeypatch.setattr(SceneEncoder, "subject", lambda _, picture: np.asarray(picture)[..., 1] < 80)
    data, settings = import_dataset(snapshots, tmp_path / "data"), {"base": resnet, "backbone": small_photo["backbone"]}
    rows = compogen.learn(data, tmp_path / "run", preset="probe", settings=settings)
    scores = {row["method"]: row["value"] for row in rows if (row["split"], row["metric"]) == ("ood", "accuracy")}
    assert scores["encoder"] < 0.5 < scores["replay"]
    assert set(scores) == {"encoder", "replay", "majority"}

    (found,) = compogen.load(tmp_path / "run").predict(data.picture(0))
    assert [thing.name for thing in found.objects] == ["red"] and found.mask is None


def test_unlabelled_pictures_and_unknown_bases_are_refused_before_a_run_begins(snapshots, tmp_path):
    (tmp_path / "loose").mkdir()
    for number in range(10):
        Image.fromarray(np.roll(PIXELS, number, axis=0)).save(tmp_path / "loose" / f"{'abcdefghij'[number]}.png")
    with pytest.raises(compogen.CompogenError, match="A probe learns classes"):
        compogen.train("probe", import_dataset(tmp_path / "loose", tmp_path / "a"), tmp_path / "run")
    with pytest.raises(compogen.CompogenError, match="is not a folder, a Hub name"):
        compogen.train("probe", import_dataset(snapshots, tmp_path / "b"), tmp_path / "run", settings={"base": "no no"})
    assert not (tmp_path / "run").exists()
