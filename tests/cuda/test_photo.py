import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data as photographs

import compogen
from compogen.data import import_dataset
from compogen.runs.segmentation_config import SegmentationConfig
from compogen.segmentation.encoder import SceneEncoder


def test_a_photo_run_on_the_card_predicts_as_on_the_cpu(snapshots, small_photo, tmp_path, float32):
    data = import_dataset(snapshots, tmp_path / "data")
    compogen.learn(data, tmp_path / "run", settings=small_photo, device="cuda")
    card, host = (compogen.load(tmp_path / "run", device=name).predict(data.picture(30))[0] for name in ("cuda", "cpu"))
    assert card.objects[0].name == host.objects[0].name and np.mean(card.mask == host.mask) > 0.95


@pytest.mark.parametrize("segmenter", ["replay", "attention"])
def test_dinov2_in_half_precision_sees_what_the_cpu_sees(segmenter):
    names = "astronaut", "coffee", "chelsea", "rocket", "hubble_deep_field"
    pictures = [Image.fromarray(getattr(photographs, name)()) for name in names]
    card, host = (
        SceneEncoder.of(SegmentationConfig(segmenter=segmenter), torch.device(name)) for name in ("cuda", "cpu")
    )
    alike = []
    for picture, (patches, scene) in zip(
        pictures, card.map(lambda one: (card.patches(one), card(one, True)), pictures), strict=True
    ):
        plain, plain_scene = host.patches(picture), host(picture, True)
        assert torch.cosine_similarity(patches.features.float(), plain.features.float(), dim=2).min() > 0.995
        assert (patches.distances - plain.distances).abs().mean() < 1e-3
        assert (scene.subject == plain_scene.subject).float().mean() > 0.99
        alike.append(float((scene.labels == plain_scene.labels).float().mean()))
    assert np.median(alike) > 0.99  # a near tie between two regions may fall either way


def test_segment_writes_each_pictures_own_mask_whatever_shares_its_batch(snapshots, small_photo, tmp_path):
    files = [snapshots / f"{number % 32}.png" for number in range(320)]
    options = {"backbone": small_photo["backbone"], "device": "cuda"}
    found = compogen.segment(files, tmp_path / "masks", **options)
    alike = [np.mean(compogen.segment(files[one], **options)[0].mask == found[one + 288].mask) for one in range(8)]
    assert np.median(alike) > 0.99 and len(list((tmp_path / "masks").glob("*.png"))) == 320
    assert all(np.array_equal(Image.open(tmp_path / "masks" / f"{one}.png"), found[one].mask) for one in range(32))


def test_a_segmenter_that_is_trained_on_the_card_finds_on_the_cpu_what_it_finds_there(tmp_path):
    for name in "astronaut", "coffee", "chelsea", "rocket", "camera":
        Image.fromarray(getattr(photographs, name)()).save(tmp_path / f"{name}.png")
    settings = {"scenes": 24, "steps": 100, "rounds": 1, "labels.most_border": 1, "labels.cut": 0.5}
    trained = compogen.train_segmenter(tmp_path, tmp_path / "head", settings=settings, device="cuda")
    card, host = (compogen.segment(tmp_path / "coffee.png", segmenter=trained, device=on)[0] for on in ("cuda", "cpu"))
    assert card.count and np.mean(card.mask == host.mask) > 0.9


def test_pictures_of_odd_sizes_get_masks_of_their_own_size(small_photo):
    sizes = [(1, 1), (1, 900), (9000, 30), (20, 20), (3000, 2000)]
    pictures = [Image.fromarray(photographs.coffee()).resize(size) for size in sizes]
    found = compogen.segment(pictures, backbone=small_photo["backbone"], device="cuda")
    assert [one.mask.shape[::-1] for one in found] == sizes


def test_a_backbone_that_overflows_half_precision_is_refused(small_photo, monkeypatch):
    encoder = SceneEncoder.of(SegmentationConfig(backbone=small_photo["backbone"]), torch.device("cuda"))
    encoder.backbone.base.blocks[0].widen.weight.mul_(1e8)
    picture = Image.fromarray(photographs.coffee())
    with pytest.raises(compogen.CompogenError, match="COMPOGEN_FLOAT32"):
        encoder.patches(picture)
    monkeypatch.setenv("COMPOGEN_FLOAT32", "1")
    assert encoder.patches(picture).features.isfinite().all()
