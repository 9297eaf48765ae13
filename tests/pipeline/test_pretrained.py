import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import compogen
from compogen import CompogenError
from compogen.backbones.pretrained import PretrainedBackbone
from compogen.pipeline.stages import configure
from compogen.support.cache import cache_files, cache_folder
from compogen.training.frames import CachedFeatures, to_tensor
from tests.damage import flip


@pytest.fixture(scope="module")
def dino(checkpoint):
    return checkpoint("Dinov2")


@pytest.mark.parametrize(
    ("family", "prefix", "mean"),
    [
        ("ViT", 1, 0.485),
        ("IJepa", 0, 0.485),
        ("Dinov2", 1, 0.485),
        ("Dinov2WithRegisters", 5, 0.485),
        ("CLIP", 1, 0.48145),
        ("Siglip", 0, 0.5),
    ],
)
def test_each_family_gives_its_own_patch_tokens_and_takes_lora(checkpoint, family, prefix, mean):
    folder, images = checkpoint(family), torch.rand(2, 3, 32, 32)
    backbone = PretrainedBackbone(folder, (8, 8))
    whole = getattr(pytest.importorskip("transformers"), f"{family}Model").from_pretrained(folder)
    tokens = getattr(whole, "vision_model", whole)((images - backbone.mean) / backbone.deviation).last_hidden_state
    expected = torch.nn.functional.layer_norm(tokens[:, prefix:], (16,))
    assert backbone.mean[0].item() == pytest.approx(mean, abs=1e-5)
    torch.testing.assert_close(backbone(images).flatten(2).mT, expected, atol=3e-3, rtol=0)

    adapted = PretrainedBackbone(folder, (3, 5), lora=True)
    assert adapted(images).shape == (2, 16, 3, 5)
    assert sum(weight.numel() for weight in adapted.parameters() if weight.requires_grad) == 3 * 2 * 16 * 16


def test_new_work_refuses_a_vit_that_does_not_declare_its_normalisation(checkpoint, scenes):
    settings = {"encoder.base": (folder := checkpoint("ViT"))}
    with pytest.raises(CompogenError, match="does not declare how its images are normalised"):
        configure("pretrained", scenes, 0, None, settings)
    Path(folder, "preprocessor_config.json").write_text('{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]}')
    assert PretrainedBackbone(configure("pretrained", scenes, 0, None, settings).encoder.base, (2, 2)).mean[0] == 0.5


def test_missing_weights_are_an_error(dino, tmp_path):
    folder = shutil.copytree(dino, tmp_path / "copy")
    stored = load_file(folder / "model.safetensors")
    save_file({name: part.clone() for name, part in stored.items() if "fc1" not in name}, folder / "model.safetensors")
    with pytest.raises(CompogenError, match="lacks 2 weights"):
        PretrainedBackbone(str(folder), (4, 4))
    (folder / "model.safetensors").unlink()
    with pytest.raises(CompogenError, match="could not be loaded"):
        PretrainedBackbone(str(folder), (4, 4))


def test_cached_features_equal_fresh_ones_and_are_computed_once(dino, checkpoint, scenes):
    backbone, seen = PretrainedBackbone(dino, (4, 4)), []
    frames = np.array([7, 2, 250])
    fresh = backbone(to_tensor(scenes.frames[frames], (16, 16), torch.device("cpu")))
    backbone.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    CachedFeatures(backbone, scenes, frames[:2])
    torch.testing.assert_close(CachedFeatures(backbone, scenes, frames)[frames], fresh, atol=2e-3, rtol=0)
    CachedFeatures(backbone, scenes, frames)
    assert seen == [2, 1]
    (rows,) = cache_folder().rglob("rows.float16")
    flip(rows, 7 * 2 * fresh[0].numel() + 1, 6)
    torch.testing.assert_close(CachedFeatures(backbone, scenes, frames)[frames], fresh, atol=2e-3, rtol=0)
    assert seen == [2, 1, 1]
    torch.manual_seed(1)
    other = CachedFeatures(PretrainedBackbone(checkpoint("Dinov2"), (4, 4)), scenes, frames)
    assert not torch.allclose(other[frames], fresh, atol=0.1)
    assert set(cache_files()) == set(cache_folder().glob("features/*/*"))


def test_lora_changes_and_the_base_does_not_and_is_not_stored(dino, scenes, tiny, tmp_path, monkeypatch):
    bases = []
    monkeypatch.setattr(
        PretrainedBackbone,
        "train",
        lambda self, mode=True, train=PretrainedBackbone.train: bases.append(self) or train(self, mode),
    )
    settings = tiny | {"encoder.base": dino, "encoder.lora": True}
    compogen.train("supervised", scenes, tmp_path, steps=3, settings=settings)
    trained = {name.replace(".base_layer", ""): part for name, part in bases[-1].model.state_dict().items()}
    for name, part in PretrainedBackbone(dino, (4, 4)).model.state_dict().items():
        assert torch.equal(trained[name], part)
    assert all(part.abs().max() > 0 for name, part in trained.items() if "lora_B" in name)

    stored = [name for name in load_file(tmp_path / "train.safetensors") if ".base.model." in name]
    assert len(stored) == 6
    assert all("lora_" in name for name in stored)
    torch.testing.assert_close(compogen.load(tmp_path).base.model.state_dict(), bases[0].model.state_dict())


@pytest.mark.parametrize(
    ("preset", "kind", "lora", "error"),
    [
        ("features", "groups", False, "mse/features"),
        ("features", "transformer", False, "mse/features"),
        ("features", "slot-attention", False, "mse/features"),
        ("pretrained", "groups", False, "mse"),
        ("pretrained", "slot-attention", False, "mse"),
        ("pretrained", "transformer", True, "mse"),
    ],
)
@pytest.mark.usefixtures("no_report")
def test_the_whole_job_runs_on_a_pretrained_base(dino, scenes, tiny, tmp_path, preset, kind, lora, error):
    settings = tiny | {"encoder.base": dino, "encoder.kind": kind, "encoder.lora": lora, "search.left_alone": 0}
    rows = compogen.learn(scenes, tmp_path / "run", preset=preset, steps=3, settings=settings | {"test_images": 8})
    errors = {row["method"]: row["value"] for row in rows if (row["metric"], row["split"]) == (error, "ood")}
    assert errors["replay"] != errors["encoder"] != errors["search"]
    assert {(row["base"], row["lora"]) for row in rows} == {(dino, lora)}

    compogen.export(tmp_path / "run", tmp_path / "arrays", split="val")
    from_files = compogen.load(tmp_path / "run").encode(scenes.frames[scenes.splits["val"]])
    np.testing.assert_allclose(from_files, np.load(tmp_path / "arrays" / "slots.npy"), atol=2e-3)


@pytest.mark.parametrize("settings", [{"encoder.lora": True}, {"encoder.base": None}])
def test_the_groups_encoder_needs_a_frozen_base(scenes, tmp_path, settings):
    with pytest.raises(CompogenError, match=r"needs a frozen encoder\.base.*--encoder\.kind transformer"):
        compogen.train("pretrained", scenes, tmp_path, settings=settings)


@pytest.mark.parametrize(
    ("family", "settings", "expected"),
    [
        ("IJepa", {}, 4),
        ("IJepa", {"micro-batch": 16}, 16),
        ("IJepa", {"encoder.lora": False}, 8),
        ("IJepa", {"training.batch": 6}, 2),
        ("Siglip", {}, 8),
        ("CLIP", {}, 4),
    ],
)
def test_the_default_micro_batch_shrinks_for_lora_on_a_huge_base(scenes, tmp_path, family, settings, expected):
    huge = {"hidden_size": 1280, "num_hidden_layers": 32, "num_attention_heads": 16, "patch_size": 16}
    sizes = {"IJepa": huge, "Siglip": {}, "CLIP": {"vision_config": huge}}[family]
    getattr(pytest.importorskip("transformers"), f"{family}Config")(**sizes).save_pretrained(tmp_path)
    settings = {"encoder.base": str(tmp_path), "encoder.lora": True} | settings
    assert configure("paper-g-vae", scenes, 0, None, settings).images_at_once == expected


def test_a_run_refuses_a_base_whose_weights_have_changed(checkpoint, scenes, tiny, tmp_path):
    folder = checkpoint("Dinov2")
    compogen.train("supervised", scenes, tmp_path, steps=1, settings=tiny | {"encoder.base": folder})
    (Path(checkpoint("Dinov2")) / "model.safetensors").replace(Path(folder) / "model.safetensors")
    with pytest.raises(CompogenError, match="not those that this run was trained on"):
        compogen.load(tmp_path)


@pytest.mark.parametrize("preset", ["paper-g-vae", "paper-g-supervised"])
@pytest.mark.parametrize("patch", [14, 16])
def test_a_paper_size_preset_shows_any_base_224_pixels(preset, patch, scenes, tmp_path):
    (tmp_path / "config.json").write_text(f'{{"model_type": "dinov2", "patch_size": {patch}}}')
    assert configure(preset, scenes, 0, None, {"encoder.base": str(tmp_path)}).encoder.grid * patch == 224
