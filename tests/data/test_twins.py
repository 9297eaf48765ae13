import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compogen.data import import_dataset, prepare_image, split
from compogen.data.splits.assigning import ready_split
from compogen.data.splits.scorable import scorable
from compogen.data.splits.twins import Twins, find_twins

PHOTOS = Path(__file__).parents[3] / "shared" / "samples" / "photos"


def smooth(seed, size=(120, 90)):
    pixels = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)


def panning(seed, length):
    wide = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (4, 8 + length // 4, 3), dtype=np.uint8))
    wide = wide.resize((8 * wide.width, 32), Image.Resampling.BICUBIC)
    return [wide.crop((time, 0, time + 32, 32)) for time in range(length)]


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def crossings(data, originals):
    """What two splits have in common. `originals` gives those of a file's name."""
    names = data.sources
    sides = [{one for episode in part for one in originals(names[episode])} for part in data.splits.values()]
    return set().union(*(one & other for one, other in combinations(sides, 2)))


def groups(images, sources=()):
    frames = np.array([prepare_image(image, (64, 64)) for image in images])
    return find_twins(frames, np.arange(len(frames) + 1), sources).groups


def test_copies_of_every_kind_stay_together(tmp_path):
    for number in range(12):
        image, stem = smooth(number), tmp_path / "in" / "ab"[number % 2] / "abcdefghijkl"[number]
        save(image, stem.with_suffix(".png"))
        shutil.copy(stem.with_suffix(".png"), f"{stem}-copy.png")
        Path(f"{stem}-link.png").symlink_to(stem.with_suffix(".png"))
        image.save(f"{stem}-poor.jpg", quality=40)
        image.resize((67, 50)).save(f"{stem}-small.jpg")
        image.resize((128, 128)).save(f"{stem}-stretched.jpg")
    data = import_dataset(tmp_path / "in", tmp_path / "data")
    assert [len(part) for part in data.splits.values()] == [48, 12, 12, 0]
    assert not crossings(data, lambda name: name[2])


def test_roboflows_siblings_stay_together_and_namesakes_of_other_classes_do_not():
    names = [f"{folder}/1_jpg.rf.{code}.jpg" for folder, code in [("train/a", "0f"), ("test/a", "c3"), ("test/b", "9")]]
    first, sibling, namesake = groups(map(smooth, range(3)), names)
    assert first == sibling != namesake


def test_scenes_that_share_a_background_are_not_twins():
    images = [smooth(0) for _ in range(30)]
    for number, image in enumerate(images):
        left, top = 10 + 17 * (7 * number % 6), 5 + 16 * (number * 13 % 30 // 6)
        image.paste((255, 255, 255) if number % 2 else (0, 0, 0), (left, top, left + 9, top + 9))
    assert len(set(groups(images, [f"{number}.png" for number in range(30)]))) == 30


def test_numbered_photographs_are_no_video_even_when_sorted_by_scene():
    images = [Image.blend(smooth(100 + number // 10), smooth(number), 0.3) for number in range(40)]
    assert len(set(groups(images, [f"frame_{number}.jpg" for number in range(40)]))) == 40


@pytest.mark.skipif(not PHOTOS.exists(), reason="needs the sample photographs")
def test_real_blood_smears_are_distinct_and_real_frames_are_one_video():
    for folder, expected in ("cells/JPEGImages", 40), ("davis/JPEGImages", 1):
        files = sorted((PHOTOS / folder).rglob("*.jpg"))[:40]
        assert len(set(groups(map(Image.open, files), [file.name for file in files]))) == expected


def test_the_frames_of_short_videos_stay_together(tmp_path):
    for video in range(8):
        for time, frame in enumerate(panning(video, 12)):
            save(frame, tmp_path / "in" / "ab"[video % 2] / f"{'stuvwxyz'[video]}_{time}.png")
    data = import_dataset(tmp_path / "in", tmp_path / "data", kind="images")
    assert [len(part) for part in data.splits.values()] == [60, 12, 24, 0]
    assert not crossings(data, lambda name: name[2])


def test_the_frames_of_one_long_video_are_split_by_time_with_gaps(tmp_path):
    for time, frame in enumerate(panning(0, 120)):
        save(frame, tmp_path / "in" / f"{time}.png")
    data = import_dataset(tmp_path / "in", tmp_path / "data", kind="images")
    times = [np.array([int(data.sources[one][:-4]) for one in data.splits[name]]) for name in ("train", "val", "id")]
    assert len(times[0]) > 60 and all(np.abs(one[:, None] - other).min() > 5 for one, other in combinations(times, 2))


def test_replayed_scenes_share_neither_object_nor_background_across_splits(tmp_path):
    rng, lines, origins = np.random.default_rng(0), ["filename,object1,background,object_from,background_from"], {}
    for number in range(200):
        thing, ground = origins[f"{number}.png"] = rng.choice(100, 2, replace=False)
        save(smooth(number, (16, 16)), tmp_path / "in" / f"{number}.png")
        lines.append(f"{number}.png,{'ab'[thing % 2]},{'uv'[ground % 2]},{thing}.jpg,{ground}.jpg")
    (tmp_path / "in" / "labels.csv").write_text("\n".join(lines))
    data = import_dataset(tmp_path / "in", tmp_path / "data")
    for one in data, split(data, hold_out="object=a,background=u", seed=1):
        assert all(len(one.splits[name]) for name in ("train", "val", "id")) and not scorable(one).left_out
        train, val, test = (
            {origin for name in names for episode in one.splits[name] for origin in origins[f"{episode}.png"]}
            for names in (["train"], ["val"], ["id", "ood"])
        )
        assert not (train & val or train & test or val & test)


@pytest.mark.parametrize("seed", range(10))
def test_no_random_split_parts_twins(seed):
    rng = np.random.default_rng(seed)
    links = rng.integers(0, (200, rng.integers(20, 400)), (rng.integers(50, 400), 2)).tolist()
    parts = ready_split(None, Twins(200, map(tuple, links)), seed).parts
    sides = [{original for episode, original in links if episode in part} for part in parts.values()]
    assert all(map(len, parts.values())) and not any(one & other for one, other in combinations(sides, 2))


def test_copies_of_a_video_stay_together(tmp_path):
    for video in range(8):
        for time, frame in enumerate(panning(video // 2, 4)):
            save(frame, tmp_path / "in" / f"clip{video}" / f"{time}.png")
    data = import_dataset(tmp_path / "in", tmp_path / "data", kind="videos")
    assert [len(part) for part in data.splits.values()] == [4, 2, 2, 0]
    assert not crossings(data, lambda name: [int(name[-1]) // 2])


def test_a_users_split_is_stored_as_given_and_scored_without_its_twins(tmp_path):
    for name, seeds in {"train": range(6), "val": (0, 10), "test": (1, 11, 12)}.items():
        for seed in seeds:
            save(smooth(seed), tmp_path / "in" / name / f"{chr(97 + seed)}.jpg", quality=len(name) * 15)
    data = import_dataset(tmp_path / "in", tmp_path / "data")
    scored = scorable(data)
    assert scored.left_out == [("val/a.jpg", "val", "train/a.jpg"), ("test/b.jpg", "id", "train/b.jpg")]
    assert [[len(part) for part in one.splits.values()] for one in (data, scored)] == [[6, 2, 3, 0], [6, 1, 2, 0]]
    assert scored.hash == data.hash and not scored.why_no_score


def test_generated_scenes_keep_their_splits(scenes):
    assert all(np.array_equal(part, scenes.splits[name]) for name, part in scorable(scenes).splits.items())
