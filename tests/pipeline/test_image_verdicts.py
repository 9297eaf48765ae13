"""The scores, baselines and flags by which an image run says that it has failed."""

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

import compogen
from compogen.cli.main import main
from compogen.data.io.images import fitted_place
from compogen.data.store.dataset import Dataset, Labels
from compogen.data.store.writer import create_dataset
from compogen.metrics.accuracy import tally
from compogen.metrics.segmentation import fixed_blocks
from compogen.pipeline.scoring.measures import Measured, group_metrics, majority, pooled
from compogen.pipeline.scoring.small_images import background_first, fixed_masks, mask_scores
from compogen.runs.report_content import ReportContent

SPLITS = {"train": range(12), "val": range(12, 16), "id": range(16, 22), "ood": [22, 23]}


@pytest.fixture(scope="module")
def birds(scenes, tmp_path_factory):
    """Mostly landbirds, each on its own ground but for the last two, and in the left half of the image."""
    kinds = np.array([0, 0, 1] * 7 + [0, 0, 1])
    places = np.concatenate([kinds[:22], 1 - kinds[22:]])
    names = ("landbird", "waterbird"), (), ("land", "water")
    out = tmp_path_factory.mktemp("birds") / "data"
    with create_dataset(out, {}) as writer:
        for frame in scenes.frames[:24]:
            writer.add_image(frame, np.tile(np.arange(16) < 8, (16, 1)).astype(np.uint8))
        writer.set_labels(Labels(kinds[:, None], np.full((24, 1), -1), places, *names))
        writer.set_splits(SPLITS, {"has_test": True})
    return Dataset(out)


def answered(birds, indices, objects):
    truth = birds.labels.objects[indices], birds.labels.background[indices]
    counts = tally(np.array(objects)[:, None], truth[1], *truth)
    return Measured(np.array(indices), {}, counts)


def test_groups_and_the_worst_of_them(birds):
    measured = {"id": answered(birds, [16, 17, 18], [0, 1, 1]), "ood": answered(birds, [22, 23], [0, 0])}
    assert group_metrics(birds, measured) == {
        "accuracy/group/landbird on land": (0.5, 2),
        "accuracy/group/landbird on water": (1, 1),
        "accuracy/group/waterbird on land": (0, 1),
        "accuracy/group/waterbird on water": (1, 1),
        "accuracy/worst-group": (0, 1),
    }


def test_a_sampled_split_counts_by_its_whole_size(birds):
    measured = {"id": answered(birds, [16, 17], [0, 1]), "ood": answered(birds, [22, 23], [1, 0])}
    assert pooled(birds, measured) == {"accuracy": (7 / 8, 4)}


def test_the_baselines_have_known_scores(birds):
    assert majority(birds, birds.splits["id"]).metrics() == {"accuracy": (4 / 6, 6)}
    assert fixed_masks(birds, lambda size: fixed_blocks(size, 4), birds.splits["id"]).metrics()["mbo"] == (0.5, 6)


def test_a_slot_without_a_role_is_background_where_it_holds_the_border():
    mask = np.pad([[0, 1]], 1, constant_values=2)
    np.testing.assert_array_equal(background_first(mask[None])[0], np.pad([[2, 1]], 1))


@pytest.mark.usefixtures("blank_figures")
def test_a_run_on_data_with_its_own_test_split(birds, tiny, tmp_path):
    rows = compogen.learn(birds, tmp_path, steps=2, settings=tiny)
    found = {(row["method"], row["split"], row["metric"]): row for row in rows}
    assert len(found) == len(rows)
    for method, metric in ("supervised", "accuracy/scene"), ("search", "mbo"), ("majority", "accuracy"):
        seen, unseen, both = (found[method, split, metric] for split in ("id", "ood", "test"))
        assert (both["value"], both["n"]) == (pytest.approx((6 * seen["value"] + 2 * unseen["value"]) / 8), 8)
    assert found["replay", "test", "accuracy/group/landbird on water"]["n"] == 1
    assert {row["metric"] for row in rows if row.get("protocol") == "whole"} == {"mbo", "miou", "corloc"}
    assert any(
        "for `disc`" in warning or "for `blocks`" in warning for warning in ReportContent.read(tmp_path).warnings
    )


def test_masks_are_scored_without_their_padding(tmp_path):
    sizes = [(150, 300), (300, 100)] * 6
    for folder in ("images", "masks"):
        (tmp_path / "in" / folder).mkdir(parents=True)
    for number, size in enumerate(sizes):
        pixels = np.random.default_rng(number).integers(256, size=(*size, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "in" / "images" / f"{number}.jpg")
        Image.fromarray(np.indices(size)[0] < size[0] // 2).convert("L").save(
            tmp_path / "in" / "masks" / f"{number}.png"
        )
    lines = [f"images/{number}.jpg,masks/{number}.png" for number in range(len(sizes))]
    (tmp_path / "in" / "labels.csv").write_text("\n".join(["filename,mask", *lines]))
    main(["data", "import", str(tmp_path / "in"), "--out", str(tmp_path / "data")])
    data = Dataset(tmp_path / "data")
    masks = np.ones((2, *data.resolution), dtype=np.uint8)
    for mask, size in zip(masks, sizes, strict=False):
        inside = mask[fitted_place(size, data.resolution)]
        inside[len(inside) // 2 :] = 0
    scores = mask_scores(data, np.arange(2), masks, overlaps=True)
    assert [scores[name].tolist() for name in ("mbo", "miou", "corloc")] == [[1, 1]] * 3


@pytest.mark.usefixtures("no_report")
def test_a_run_without_labels_or_masks_is_warned_of_its_masks_first(tiny, tmp_path):
    with create_dataset(tmp_path / "data", {}) as writer:
        for frame in np.random.default_rng(0).integers(256, size=(24, 16, 16, 3), dtype=np.uint8):
            writer.add_image(frame)
        writer.set_splits(SPLITS, {})
    compogen.learn(tmp_path / "data", tmp_path / "run", preset="layered", steps=2, settings=tiny)
    assert ReportContent.read(tmp_path / "run").warnings[0].startswith("The masks")


@pytest.mark.parametrize("preset", ["layered", "supervised", "unstructured"])
def test_noise_and_blank_frames_are_flagged(scenes, tiny, tmp_path, preset):
    compogen.train(preset, scenes, tmp_path, steps=2, settings=tiny)
    random = np.random.default_rng(0)
    odd = [random.integers(256, size=(*size, 3), dtype=np.uint8) for size in [(16, 16), (90, 120)]]
    odd += [np.full((16, 16, 3), level, dtype=np.uint8) for level in (0, 128, 255)]
    model = compogen.load(tmp_path)
    assert [found.unexplained for found in model.predict(odd)] == [True] * 5
    assert np.mean([found.unexplained for found in model.predict(scenes.frames[scenes.splits["id"]])]) < 0.1


def test_weights_without_the_statistics_flag_as_before_and_damaged_ones_get_a_message(scenes, tiny, tmp_path):
    compogen.train("supervised", scenes, tmp_path, steps=1, settings=tiny)
    path = tmp_path / "train.safetensors"
    tensors = {name: part.clone() for name, part in load_file(path).items()}  # the file is about to change
    save_file({name: part for name, part in tensors.items() if not name.startswith("familiarity/")}, path)
    assert not compogen.load(tmp_path).predict(np.zeros((16, 16, 3), dtype=np.uint8))[0].unexplained
    save_file(tensors | {"familiarity/mean": tensors["familiarity/mean"][:2].clone()}, path)
    with pytest.raises(compogen.CompogenError, match="does not fit"):
        compogen.load(tmp_path)
