from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compogen.data import Labels
from compogen.data.splits.assigning import own_split, ready_split, split_by, split_by_combinations
from compogen.data.splits.combinations import parse_combination, read_combinations
from compogen.data.splits.twins import Twins
from compogen.support.errors import CompogenError


def labels_of(scenes, objects=("cat", "dog", "owl"), textures=("plain", "spots"), backgrounds=("grass", "sand")):
    """A scene is (object, object, texture, texture, background)."""
    scenes = np.array(scenes)
    return Labels(scenes[:, :2], scenes[:, 2:4], scenes[:, 4], tuple(objects), tuple(textures), tuple(backgrounds))


def shown(labels, by, episodes):
    """The combinations in some episodes, worked out without the code under test."""
    found = set()
    for episode in episodes:
        objects = labels.objects[episode].tolist()
        others = {"background": [labels.background[episode]] * 2, "texture": labels.textures[episode]}
        found |= {pair for pair in zip(objects, others.get(by, objects[::-1]), strict=True) if pair[0] >= 0}
    return found


EVERY = labels_of(list(product(range(3), range(3), range(2), range(2), range(2))) * 3)


@pytest.mark.parametrize(
    ("by", "seen", "ood"), [("background", 11_520, 32_000), ("texture", 27_520, 16_000), ("object", 21_760, 21_760)]
)
def test_a_table_shaped_like_pug_spar_gives_the_papers_sizes(by, seen, ood):
    coats = [(0, 0), (0, 0), (1, 2), (3, 4)]
    scenes = [
        (a, b, coat[0] if a >= 0 else -1, coat[1] if b >= 0 else -1, world)
        for a, b, coat, world in product(range(-1, 32), range(-1, 32), coats, range(10))
        if max(a, b) >= 0
    ]
    labels = labels_of(scenes, map(str, range(32)), ["Default", "Blue", "Red", "Grass", "Stone"], "abcdefghij")
    sizes = {name: len(part) for name, part in split_by(labels, by, seed=3).parts.items()}
    assert (sizes["train"] + sizes["val"] + sizes["id"], sizes["ood"]) == (seen, ood)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["background", "texture", "object"]), st.integers(2, 7), st.integers(2, 5), st.integers(0, 999))
def test_a_split_shows_every_value_and_hides_what_it_holds_out(by, objects, others, seed):
    rng = np.random.default_rng(seed)
    scenes = rng.integers([objects, objects, others, others, others], size=(400, 5))
    scenes[::4, [1, 3]] = -1
    labels = labels_of(scenes, "abcdefg"[:objects], "abcde"[:others], "abcde"[:others])
    parts = split_by(labels, by, seed).parts

    assert sorted(np.concatenate(list(parts.values()))) == list(range(400))
    for values in (labels.objects, labels.textures, labels.background):
        assert set(values[parts["train"]].ravel()) >= set(values.ravel()) - {-1}
    seen = shown(labels, by, parts["train"])
    assert shown(labels, by, parts["val"]) | shown(labels, by, parts["id"]) <= seen
    assert all(shown(labels, by, [episode]) - seen for episode in parts["ood"])
    assert np.array_equal(split_by(labels, by, seed).parts["id"], parts["id"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Object = CAT, background=grass", lambda a, b, s, t, world: 0 in (a, b) and world == 0),
        ("object=cat,texture=spots", lambda a, b, s, t, world: (0, 1) in ((a, s), (b, t))),
        ("object=cat,object=owl", lambda a, b, s, t, world: {a, b} == {0, 2}),
        ("object=dog,object2=dog", lambda a, b, s, t, world: a == b == 1),
        ("texture=spots,background=sand", lambda a, b, s, t, world: 1 in (s, t) and world == 1),
        ("object=cat,texture=spots,background=sand", lambda a, b, s, t, world: (0, 1) in ((a, s), (b, t)) and world),
    ],
)
def test_a_users_rule_holds_out_exactly_what_it_names(text, expected):
    scenes = np.column_stack([EVERY.objects, EVERY.textures, EVERY.background])
    split = split_by_combinations(EVERY, [parse_combination(text)])
    assert split.parts["ood"].tolist() == [index for index, scene in enumerate(scenes) if expected(*scene)]


def test_combinations_come_from_a_table(tmp_path):
    (tmp_path / "rule.csv").write_text("Object;Texture;Background\ncat;;grass\ndog;spots;\n")
    assert [combination.names for combination in read_combinations(tmp_path / "rule.csv")] == [
        {"object": "cat", "background": "grass"},
        {"object": "dog", "texture": "spots"},
    ]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["object=cat,background=grass", "object=cat,background=sand"], "the object 'cat' unseen"),
        (["object=cat"], "names a single value"),
        (["cat,grass"], "not a list of FIELD=NAME"),
        (["object=kat,background=grass"], "no object 'kat'. Did you mean 'cat'"),
        (["object=cat,backgrund=grass"], "Did you mean 'background'"),
        (["object=cat,object=dog,background=sand"], "second object"),
    ],
)
def test_a_bad_rule_names_its_fault(texts, message):
    with pytest.raises(CompogenError, match=message):
        split_by_combinations(EVERY, [parse_combination(text) for text in texts])


def test_an_object_with_one_background_keeps_it():
    scenes = [(thing, -1, 0, -1, world) for thing, world in [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1)]] * 5
    labels = labels_of(scenes, textures=["plain"])
    for seed in range(10):
        assert 0 not in labels.objects[split_by(labels, "background", seed).parts["ood"]]
    with pytest.raises(CompogenError, match="needs images with two objects"):
        split_by(labels, "object")
    with pytest.raises(CompogenError, match="at least two texture classes"):
        split_by(labels, "texture")


@pytest.mark.parametrize("count", [1, 2, 3, 10])
def test_tiny_data_is_split_at_random_and_keeps_every_image(count):
    labels = labels_of([(index % 3, -1, 0, -1, index % 2) for index in range(count)])
    for split in (ready_split(labels, Twins(count)), ready_split(None, Twins(count))):
        assert sorted(np.concatenate(list(split.parts.values()))) == list(range(count))
        assert len(split.parts["train"])


HELD = (EVERY.objects == 0).any(axis=1) & (EVERY.background == 0)


def given_split(changes=()):
    names = np.where(HELD, "ood", "train").astype(object)
    for episodes, name in changes:
        names[episodes] = name
    parts = {name: np.flatnonzero(names == name) for name in ("train", "val", "id", "ood")}
    return parts, own_split(EVERY, parts, lambda episode: f"row {episode}")(Twins(len(EVERY.objects)))


def test_a_given_split_is_kept_and_completed_from_train():
    parts, split = given_split([([-1, -2], "id")])
    assert np.array_equal(split.parts["ood"], parts["ood"]) and np.array_equal(split.parts["id"], parts["id"])
    assert len(split.parts["val"]) > 10
    assert sorted([*split.parts["train"], *split.parts["val"]]) == parts["train"].tolist()
    assert split.rule["axes"] == ["object", "background"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ((np.flatnonzero(HELD)[:12], "train"), "object 'cat' with background 'grass' is also in row 0"),
        (([0], "id"), "row 0 is marked id and shows object 'cat' with background 'grass'"),
        (((EVERY.objects == 2).any(axis=1), "ood"), "the object 'owl' unseen"),
        ((slice(None), "id"), "no image as train"),
    ],
)
def test_a_given_split_that_leaks_or_hides_a_value_is_refused(change, message):
    with pytest.raises(CompogenError, match=message):
        given_split([change])


def test_an_ood_mark_on_a_rare_combination_is_accepted(capsys):
    parts, split = given_split([([0], "train")])
    assert np.array_equal(split.parts["ood"], parts["ood"]) and split.rule["rare_is_ood"]
    assert "rare in train, though not absent" in capsys.readouterr().err
