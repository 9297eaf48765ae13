import pytest

from compogen import CompogenError
from compogen.auditing.models.classes import match_classes, tidy_names

IMAGENET = ("tabby, tabby cat", "tiger cat", "pug, pug-dog", "crane", "crane", "Cardigan, Welsh corgi", "cardigan")


def outputs_of(match):
    return [row.nonzero()[:, 0].tolist() for row in match.members]


@pytest.mark.parametrize(
    ("names", "classes", "expected", "note"),
    [
        (("Water_Bird", "land-bird"), ("landbird", "waterbird"), [[1], [0]], "by name."),
        (IMAGENET, ("002.Pug", "tabby_cat"), [[2], [0]], "002.Pug is 'pug, pug-dog'"),
        (IMAGENET, ("crane", "cardigan", "welsh corgi"), [[3, 4], [6], [5]], "3 outputs stand for no class: 'tabby"),
        (("A+", "A-", "-1", "1"), ("1", "-1", "a-", "a+"), [[3], [2], [1], [0]], "by name"),
        (("not dog", "dog"), ("dog", "cat"), [[1], [0]], "cat is 'not dog'"),
        (None, ("cat", "dog"), [[0], [1]], "taken as cat, dog"),
        (None, ("1", "0"), [[1], [0]], "taken as 0, 1"),
        (("0", "1"), ("cat", "dog"), [[0], [1]], "taken as"),
    ],
)
def test_outputs_are_matched_and_the_note_says_how(names, classes, expected, note):
    match = match_classes(names, len(names or classes), classes)
    assert outputs_of(match) == expected
    assert note in match.note


@pytest.mark.parametrize(
    ("file", "content"),
    [
        (None, {"tabby": "cat", 1: "Cat", "pug-dog": "dog"}),
        ("map.json", '{"cat": [0, 1], "dog": ["pug"]}'),
        ("map.yaml", "0: cat\ntiger cat: cat\ndog: [2]\n3:"),
        ("map.csv", 'Class;Output\ncat;0\ncat;tiger_cat\ndog;"pug, pug-dog"\n;4'),
        ("map.csv", "imagenet,mine\n0,cat\ntiger cat,cat\n2,dog"),
        ("map.csv", "cat,0\ncat,1.0\ndog,2"),
        ("map.csv", "0,cat\ntiger cat,cat\n2,dog"),
    ],
)
def test_a_mapping_gives_a_class_several_outputs_and_leaves_the_rest_to_names(file, content, tmp_path):
    if file:
        (tmp_path / file).write_text(content)
    match = match_classes(IMAGENET, 7, ("cardigan", "cat", "dog"), tmp_path / file if file else content)
    assert outputs_of(match) == [[6], [0, 1], [2]]


def test_a_mapping_chooses_among_namesakes():
    assert outputs_of(match_classes(IMAGENET, 7, ("crane", "pug"), {3: "crane", 5: "pug"})) == [[3], [2, 5]]


def test_a_mapping_overrides_names_and_owns_up_to_what_it_cannot_find(tmp_path):
    (tmp_path / "map.yml").write_text("yes: no\nno: yes\nmabye: no")
    match = match_classes(("no", "yes"), 2, ("no", "yes"), tmp_path / "map.yml", knows_every_output=False)
    assert outputs_of(match) == [[1], [0]]
    assert "'mabye', which the table never predicts" in match.note
    with pytest.raises(CompogenError, match="does not have: 'mabye'"):
        match_classes(("no", "yes"), 2, ("no", "yes"), tmp_path / "map.yml")


@pytest.mark.parametrize(
    ("file", "content"), [(None, ["bee", "Ant"]), ("a.json", '["bee", "ant"]'), ("a.txt", "bee\nant\n")]
)
def test_a_list_names_the_outputs(file, content, tmp_path):
    if file:
        (tmp_path / file).write_text(content)
    assert outputs_of(match_classes(None, 2, ("ant", "bee"), tmp_path / file if file else content)) == [[1], [0]]


@pytest.mark.parametrize(
    ("names", "outputs", "mapping", "message"),
    [
        (("ant", "bee"), 2, None, "matches any of the data's classes: 'cat', 'dog'. Its outputs are 'ant', 'bee'"),
        (("cat", "bee"), 2, None, "these of the data's classes: 'dog'"),
        (("cat, dog", "bee"), 2, None, "both 'cat' and 'dog'"),
        (None, 1200, None, "1,200 outputs without names"),
        (None, 2, ["cat", "dog", "cow"], "2 outputs, and the list has 3 names"),
        (None, 2, 3, "given as 3"),
        (None, 2, {0: "cat"}, "these of the data's classes: 'dog'"),
        (None, 2, {0: "cat", 1: "dgo"}, "no class 'dgo'"),
        (None, 2, {"cat": [0, 1], "dog": [1]}, "both 'cat' and 'dog'"),
        (None, 2, {2: "cat", "pug": "dog"}, "none of the model's outputs, which are 0 to 1"),
    ],
)
def test_what_cannot_be_matched_is_named(names, outputs, mapping, message):
    with pytest.raises(CompogenError, match=message):
        match_classes(names, outputs, ("cat", "dog"), mapping)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ({"1": "b", "0": "a"}, ("a", "b")),
        ({"b": 1, "a": 0}, ("a", "b")),
        ({"1": 0, "0": 1}, ("1", "0")),
        ({"7": 1, "3": 0}, ("3", "7")),
        (["LABEL_0", "LABEL_1"], None),
        (["a", "b", "c"], None),
    ],
)
def test_names_are_put_in_the_order_of_the_outputs(declared, expected):
    assert tidy_names("model", declared, 2) == expected


KNOWN = {0: "tench", 151: "Chihuahua", 254: "pug, pug-dog", 404: "airliner", 726: "plane", 963: "pizza", 999: "toilet"}
THOUSAND = tuple(KNOWN.get(output, f"thing {output}") for output in range(1000))
DOGS, CATS = list(range(151, 269)), list(range(281, 286))


@pytest.mark.parametrize(
    ("names", "classes", "expected", "note"),
    [
        (THOUSAND, ("Cats", "01_dog"), [CATS, DOGS], "01_dog is 118 outputs ('Chihuahua', 'thing 152', "),
        (None, ("cat", "dog"), [CATS, DOGS], "taken as ImageNet's classes, of which cat is 5 outputs (281, 282"),
        (("background", *THOUSAND), ("ant", "bees"), [[311], [310]], "ant is 'thing 310'"),
        (THOUSAND, ("plane", "pizzas"), [[404, 895], [963]], "pizzas is 'pizza'"),
        (THOUSAND, ("dog", "pug"), [[one for one in DOGS if one != 254], [254]], "pug is 'pug, pug-dog'"),
        (None, ("fish", "shark"), [[0, 1, 5, 6, *range(389, 398)], [2, 3, 4]], "shark is 3 outputs (2, 3, 4)"),
        (THOUSAND, ("n03888257", "n01440764"), [[701], [0]], "n01440764 is 'tench'"),
        (THOUSAND, [f"n{999 - one:08}" for one in range(1000)], [[999 - one] for one in range(1000)], "ImageNet"),
    ],
)
def test_imagenet_is_matched_to_everyday_names(names, classes, expected, note):
    match = match_classes(names, len(names or THOUSAND), classes)
    assert outputs_of(match) == expected
    assert note in match.note


def test_groups_yield_to_a_mapping_and_need_imagenet():
    assert outputs_of(match_classes(THOUSAND, 1000, ("cat", "dog"), {"dog": [151, 281]})) == [CATS[1:], [151, 281]]
    with pytest.raises(CompogenError, match="matches any of"):
        match_classes(THOUSAND[::-1], 1000, ("cat", "dog"))
    with pytest.raises(CompogenError, match="these of the data's classes: 'giraffe'"):
        match_classes(None, 1000, ("cat", "giraffe"))
