"""DAVIS, YouTube-VOS and Kubric's folders."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compogen.data import import_dataset, summarise

SAMPLES = Path(__file__).parents[4] / "shared/samples"
SHAPE = 12, 20


def palette(numbers):
    image = Image.fromarray(numbers)
    image.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    return image


def write_clip(root, name, masks, level="480p", draw=palette, annotations="Annotations"):
    """A mask of None is not saved."""
    for folder in "JPEGImages", annotations:
        (root / folder / level / name).mkdir(parents=True, exist_ok=True)
    for time, mask in enumerate(masks):
        Image.new("RGB", SHAPE[::-1], (20 * time, 0, 0)).save(root / "JPEGImages" / level / name / f"{5 * time:05}.jpg")
        if mask is not None:
            draw(mask).save(root / annotations / level / name / f"{5 * time:05}.png")


def write_list(root, name, text, encoding="utf-8"):
    (root / "ImageSets" / name).parent.mkdir(parents=True, exist_ok=True)
    (root / "ImageSets" / name).write_text(text, encoding=encoding)


def drawn(*values, length=2, seed=0):
    return list(np.random.default_rng(seed).choice(np.array(values, dtype=np.uint8), (length, *SHAPE)))


def read_back(dataset, frame):
    """The numbers of the tracks, with 255 for void."""
    annotation = dataset.annotation(frame)
    return np.tensordot(np.array(annotation.numbers, dtype=int), annotation.instances, 1) + 255 * annotation.void


def clips_by_split(dataset):
    names = [Path(source).name for source in dataset.sources]
    return {split: [names[episode] for episode in part] for split, part in dataset.splits.items() if len(part)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", ["davis", "grey", "unsupervised", "youtube-vos", "kubric"])
def test_tracks_read_back_as_they_were_written(layout, seed, tmp_path):
    rng, written, tracks = np.random.default_rng(seed), [], 0
    for name in "abc"[: rng.integers(1, 4)]:
        numbers = rng.choice(range(1, 30), rng.integers(1, 6), replace=False)
        extra = [0] if layout == "kubric" else [0, 255]
        masks = [drawn(*extra, *rng.choice(numbers, 2), seed=rng)[0] for _ in range(rng.integers(2, 6))]
        if layout == "kubric":
            (tmp_path / "in" / name).mkdir(parents=True)
            for time, mask in enumerate(masks):
                palette(mask).save(tmp_path / "in" / name / f"segmentation_{time:05}.png")
                for layer, suffix in ("rgba", "png"), ("depth", "tiff"), ("forward_flow", "png"), ("normal", "png"):
                    colour = (time, 0, 0, 255) if layer == "rgba" else "blue"
                    Image.new("RGBA", SHAPE[::-1], colour).save(tmp_path / "in" / name / f"{layer}_{time:05}.{suffix}")
        else:
            masks[1:] = [mask if rng.random() < 0.7 else None for mask in masks[1:]]
            options = {
                "grey": {"draw": Image.fromarray},
                "unsupervised": {"annotations": "Annotations_unsupervised"},
                "youtube-vos": {"level": ""},
            }
            write_clip(tmp_path / "in", name, masks, **options.get(layout, {}))
        written += [np.full(SHAPE, 255) if mask is None else mask for mask in masks]
        tracks += len(np.setdiff1d(written[-len(masks) :], [0, 255]))

    dataset = import_dataset(tmp_path / "in", tmp_path / "data")
    assert summarise(dataset)["objects"] == tracks
    assert np.array_equal(dataset.masks[:, 4:16], np.where(np.equal(written, 255), 0, written))
    if layout == "kubric":
        assert dataset.frames[:2, 10, 10].tolist() == [[0, 0, 0], [1, 0, 0]]
    else:
        assert np.array_equal([read_back(dataset, frame) for frame in range(len(written))], written)
        assert np.array_equal(dataset.ignored[:, 4:16], np.equal(written, 255))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "1"])
def test_255_is_the_object_of_a_binary_mask(mode, tmp_path):
    masks = [*drawn(0, 255), np.zeros(SHAPE, dtype=np.uint8)]
    write_clip(tmp_path / "in", "bear", masks, draw=lambda mask: Image.fromarray(mask).convert(mode))
    dataset = import_dataset(tmp_path / "in", tmp_path / "data")
    assert np.array_equal([read_back(dataset, frame) for frame in range(3)], np.equal(masks, 255))


@pytest.mark.parametrize("draw", [palette, Image.fromarray])
def test_255_is_void_among_numbers_even_in_a_frame_without_them(draw, tmp_path):
    masks = [*drawn(0, 255, length=1), *drawn(0, 1, length=1)]
    write_clip(tmp_path / "in", "tennis", masks, draw=draw)
    assert np.array_equal(read_back(import_dataset(tmp_path / "in", tmp_path / "data"), 0), masks[0])


@pytest.mark.parametrize(
    ("folder", "line", "encoding"),
    [
        ("2017", "{0}\n", "utf-8"),
        ("2016", " {0} \r\n\r\n", "utf-16"),
        ("480p", "/JPEGImages/480p/{0}/00000.jpg /Annotations/480p/{0}/00000.png \n" * 2, "utf-8-sig"),
    ],
)
def test_davis_lists_give_the_split_of_one_copy_of_each_clip(folder, line, encoding, tmp_path, capsys):
    root = tmp_path / "in/DAVIS"
    for name in "bear", "car-shadow", "test-only":
        for level in "1080p", "480p":
            write_clip(root, name, drawn(0, 1), level)
    write_list(root, f"{folder}/train.txt", line.format("bear") + line.format("lost"), encoding)
    write_list(root, f"{folder}/val.txt", line.format("car-shadow"), encoding)
    dataset = import_dataset(tmp_path / "in", tmp_path / "data")
    assert clips_by_split(dataset) == {"train": ["bear"], "id": ["car-shadow"]}
    assert dataset.sources[0] == "DAVIS/JPEGImages/480p/bear"
    said = capsys.readouterr().err
    assert all(words in said for words in ("3 clips with a copy", "test-only", "not there, such as lost"))


def test_youtube_vos_gives_classes_and_its_split(tmp_path):
    for name in "a", "b":
        write_clip(tmp_path / "in/train", name, drawn(0, 2, 3), "")
        write_clip(tmp_path / "in/train_all_frames", name, [None] * 4, "")
    write_clip(tmp_path / "in/valid", "a", [*drawn(0, 1, length=1), None], "")
    objects = {"2": {"category": " panda ", "frames": ["00000"]}, "3": {"category": None}}
    (tmp_path / "in/train/meta.json").write_text(json.dumps({"videos": {"a": {"objects": objects}}}))
    dataset = import_dataset(tmp_path / "in", tmp_path / "data")
    assert dataset.sources == ["train/JPEGImages/a", "train/JPEGImages/b", "valid/JPEGImages/a"]
    assert dataset.splits["id"].tolist() == [2]
    assert dataset.annotation(0).classes == ("panda", "")


def test_a_mask_that_introduces_an_object_says_nothing_of_the_rest(tmp_path):
    first, later = *drawn(0, 1, length=1), *drawn(0, 2, length=1, seed=1)
    write_clip(tmp_path / "in", "a", [first, None, later], "")
    objects = {"1": {"frames": ["00000", "00005", "00010"]}, "2": {"frames": ["00010"]}}
    (tmp_path / "in/meta.json").write_text(json.dumps({"videos": {"a": {"objects": objects}}}))
    dataset = import_dataset(tmp_path / "in", tmp_path / "data")
    assert np.array_equal([read_back(dataset, 0), read_back(dataset, 2)], [first, np.where(later, later, 255)])


def test_the_choice_between_two_sets_of_masks_is_said(tmp_path, capsys):
    for folder in "Annotations", "Annotations_unsupervised":
        write_clip(tmp_path / "in", "a", drawn(0, 1), annotations=folder)
    import_dataset(tmp_path / "in", tmp_path / "data")
    assert "For those of Annotations_unsupervised" in capsys.readouterr().err


def test_faults_of_an_annotated_video_are_named(refused, tmp_path):
    root = tmp_path / "in"
    write_clip(root, "a", drawn(0, 127, 255), draw=Image.fromarray)
    refused(root, "00000.png", "smoothing")
    write_clip(root, "a", [mask.T for mask in drawn(0, 1)])
    refused(root, "00000.png", "one shape")
    (root / "meta.json").write_text('{"videos": {"a": {"objects": {"first": {}}}}}')
    refused(root, "meta.json", "videos.a.objects.first")
    write_list(root, "2017/train.txt", "a")
    write_list(root, "2017/val.txt", "a")
    refused(root, "val.txt lists a")


def test_classes_under_jpegimages_are_not_videos(formats, tmp_path):
    for name in "otter", "zebra":
        formats.folder(tmp_path / "in/JPEGImages" / name, formats.noise(6), name + "_{}.jpg")
    assert import_dataset(tmp_path / "in", tmp_path / "data").labels.object_names == ("otter", "zebra")


def test_kubric_scenes_of_one_frame_are_still_images_without_their_layers(formats, tmp_path):
    for scene in range(3):
        for layer in "rgba", "normal", "segmentation":
            formats.folder(tmp_path / f"in/{scene}", formats.noise(1), layer + "_{:05}.png")
    assert import_dataset(tmp_path / "in", tmp_path / "data").sources == [f"{n}/rgba_00000.png" for n in range(3)]


@pytest.mark.parametrize(
    ("name", "counts", "object_count"),
    [
        ("photos/davis", [2, 120, 2], 1),
        ("cases/frames-beside-masks", [4, 48, 20], 5),
        ("cases/numbered-classes", [36, 36, 36], None),
    ],
)
def test_a_sample_imports_as_it_lies(name, counts, object_count, tmp_path):
    if not (SAMPLES / name).exists():
        pytest.skip("the samples are not here")
    dataset = import_dataset(SAMPLES / name, tmp_path / "data")
    assert [summarise(dataset)[key] for key in ("episodes", "frames", "objects")] == counts
    assert dataset.manifest["properties"].get("object_count") == object_count
