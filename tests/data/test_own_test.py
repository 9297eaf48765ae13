import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compogen.data import Labels, coverage, describe, import_dataset, split
from compogen.data.splits.assigning import own_split
from compogen.data.splits.twins import Twins


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(1, 4), st.floats(0, 1), st.booleans())
def test_test_images_are_divided_by_rarity_and_never_trained_on(seed, things, places, bias, has_val):
    rng, count = np.random.default_rng(seed), 120
    names = rng.choice(["train", "train", "test", "val" if has_val else "train"], count)
    objects, behind = rng.integers(things, size=count), rng.integers(places, size=count)
    behind = np.where((names == "train") & (rng.random(count) < bias), objects % places, behind)
    names[:4], objects[:4], behind[:4] = "train", np.arange(4) % things, np.arange(4) % places
    labels = Labels(
        objects[:, None], np.full((count, 1), -1), behind, tuple("abcd"[:things]), (), tuple("wxyz"[:places])
    )
    marked = {name: np.flatnonzero(names == name) for name in ("train", "val", "id", "ood", "test")}

    made = own_split(labels, marked, str, seed)(Twins(len(labels.objects)))
    parts = made.parts
    assert made.rule["has_test"] and sorted(np.concatenate(list(parts.values()))) == list(range(count))
    assert np.array_equal(np.union1d(parts["id"], parts["ood"]), marked["test"])
    assert not has_val or np.array_equal(parts["val"], marked["val"])
    for image in marked["test"]:
        share = np.mean(behind[parts["train"]][objects[parts["train"]] == objects[image]] == behind[image])
        assert (image in parts["ood"]) == (share < 0.25 / places)


@pytest.fixture
def biased(tmp_path, save_photo):
    counts = {"train": (20, 1, 2, 20), "val": (2, 2, 2, 2), "test": (3, 3, 3, 3)}
    cells = "cat,grass", "cat,sand", "dog,grass", "dog,sand"
    rows = [f"{cell},{name}" for name in counts for cell, n in zip(cells, counts[name], strict=True) for _ in range(n)]
    lines = [f"{save_photo(tmp_path / f'{index}.png').name},{row}" for index, row in enumerate(rows)]
    (tmp_path / "labels.csv").write_text("\n".join(["filename,object1,background,split", *lines]))
    return import_dataset(tmp_path / "labels.csv", tmp_path / "out")


def test_coverage_shows_rare_combinations_as_held_out(biased):
    assert [len(part) for part in biased.splits.values()] == [43, 8, 6, 6] and biased.has_test
    assert coverage(biased).held_out.tolist() == [[False, True], [True, False]]
    assert describe(biased).split()[-6:] == ["cat", "20", "1x", "dog", "2x", "20"]


def test_no_later_split_trains_on_test_images(biased, capsys):
    test = list(range(51, 63))
    rules = [{"by": "background", "seed": seed} for seed in range(3)] + [{"hold_out": "object=cat,background=sand"}]
    for rule in rules:
        data = split(biased, **rule)
        assert data.has_test and sorted([*data.splits["id"], *data.splits["ood"]]) == test
        assert max(*data.splits["train"], *data.splits["val"]) < test[0]
    assert coverage(data).train[0, 1] == 0 and "3 other images with a held-out" in capsys.readouterr().err
    assert split(biased, restore=1).hash == biased.hash
