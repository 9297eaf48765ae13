"""Each kind that needs no backbone is planted in crops of photographs, and must be the only one that is found."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from skimage import data as samples

from benchmarks.planting import LOOKS
from compogen import ReplayedPictures
from compogen.auditing.classifiers.api import configured
from compogen.auditing.shortcuts import border, mark
from compogen.auditing.shortcuts.association import associate
from compogen.auditing.shortcuts.kinds import KINDS, Kind, find_candidates
from compogen.auditing.shortcuts.survey import Survey
from compogen.data import import_dataset
from compogen.runs.classifier_record import ContextConfig
from compogen.segmentation.cutting import Cutter


@pytest.fixture(scope="module")
def crops():
    rng, made = np.random.default_rng(0), []
    photographs = [Image.fromarray(one()) for one in (samples.astronaut, samples.coffee, samples.chelsea)]
    for number in range(48):
        left, top = rng.integers(0, np.subtract(photographs[number % 3].size, 240)).tolist()
        made.append(photographs[number % 3].crop((left, top, left + 240, top + 240)).resize((160, 160)))
    return made


@pytest.fixture
def surveyed(crops, small_photo, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "mark", Kind(lambda survey: [], ""))  # an untrained backbone sees marks anywhere

    def survey(look):
        rng, lines = np.random.default_rng(0), ["filename,mask,object1,split"]
        Image.fromarray(np.pad(np.ones((80, 80), np.uint8), 40)).save(tmp_path / "mask.png")
        for number, crop in enumerate(crops):
            image = LOOKS[look][1](crop, rng) if look and number % 2 else crop
            image.save(tmp_path / f"{number}.png")
            Image.open(tmp_path / "mask.png").resize(image.size).save(tmp_path / f"mask{number}.png")
            lines.append(f"{number}.png,mask{number}.png,{'ab'[number % 2]},train")
        (tmp_path / "labels.csv").write_text("\n".join(lines))
        settings = {"masks": "own", "backbone": small_photo["backbone"], "patches.fewest": 16, "patches.most": 16}
        dataset = import_dataset(tmp_path / "labels.csv", tmp_path / "data")
        cutter = Cutter(dataset, configured(ContextConfig, settings, None), torch.device("cpu"))
        return Survey(cutter, np.arange(len(dataset)))

    return survey


@pytest.mark.parametrize("look", ["frame", "vignette", "warm", "dark", "grey", "blur", "grain", "jpeg-8", "small"])
def test_a_planted_look_is_found_and_its_edit_levels_the_classes(look, surveyed):
    survey = surveyed(look)
    found = [one for one in find_candidates(survey)[0].values() if one.classes]
    assert found and found[0].kind == LOOKS[look][0]
    planted = found[0].classes == (1,)  # a tone may be named from either side
    assert np.mean([found[0].shown[at] == ((survey.classes[at] == 1) == planted) for at in range(48)]) > 0.8
    survey.picture, survey.found = survey.levelled, []
    assert LOOKS[look][0] not in {one.kind for one in find_candidates(survey)[0].values()}


def test_the_rim_of_a_screen_is_no_frame(surveyed, monkeypatch):
    def on_a_screen(image, rng):
        left, top, right, bottom = rng.integers(2, 36, 4).tolist()
        product = Image.new("RGB", image.size, "white")
        product.paste(ImageOps.expand(image.resize((152 - left - right, 152 - top - bottom)), 4), (left, top))
        return product

    monkeypatch.setitem(LOOKS, "screen", ("border", on_a_screen))
    assert "a frame or bars" not in {one.pattern for one in border.find(surveyed("screen"))}


def test_nothing_is_found_where_nothing_was_planted(surveyed):
    candidates, not_tested = find_candidates(surveyed(None))
    assert list(candidates) == ["background-1"] and len(not_tested) == 8


def test_an_association_names_its_classes_and_chance_gives_none():
    rng, classes = np.random.default_rng(0), np.arange(200) % 5
    found = associate(np.isin(classes, (1, 3)) * 10 + rng.normal(size=200), classes)
    assert found.classes == (1, 3) and found.threshold == pytest.approx(5, abs=0.5) and found.gap > 0.9
    assert not any(associate(rng.normal(size=200), classes) for _ in range(100))


@pytest.mark.parametrize(
    ("side", "corner", "apartness", "ink", "is_part"),
    [
        (60, 50, 0.5, 1.0, True),  # a monitor's screen
        (45, 50, 0.3, 1.0, True),  # a calculator's display
        (45, 50, 0.5, 1.0, False),  # a large sticker
        (20, 60, 0.35, 0.8, True),  # a cat's face
        (20, 60, 0.35, 1.0, False),  # a pen line on the object
        (20, 60, 0.5, 0.8, False),  # a faint sticker
        (30, 0, 0.35, 0.8, False),  # a faint watermark beside it
    ],
)
def test_a_part_of_the_object_is_told_from_a_mark(side, corner, apartness, ink, is_part, surveyed):
    mask = np.zeros((160, 160), dtype=bool)
    mask[corner : corner + side, corner : corner + side] = True
    model = SimpleNamespace(predict_proba=lambda pixels: np.tile([1 - ink, ink], (len(pixels), 1)))
    assert mark._is_part(surveyed(None), dict.fromkeys(range(4), mask), apartness, model) == is_part


def test_a_users_backgrounds_are_used_beside_other_shortcuts(surveyed, tmp_path):
    cutter, folder = surveyed("frame").cutter, tmp_path / "grounds"
    folder.mkdir()
    Image.new("RGB", (160, 160), "green").save(folder / "green.png")
    options = {"masks": "own", "backbone": cutter.config.backbone, "shortcuts": "border", "backgrounds": folder}
    table = ReplayedPictures(cutter.dataset, size=12, **options).save(tmp_path / "new")
    assert "green.png" in table.read_text()


@pytest.mark.parametrize(("column", "apartness"), [(0, 1.0), (5, 0.4)])
def test_a_mark_beside_the_object_may_look_like_it(column, apartness):
    ink, drawing, ground = torch.tensor([[1, 0, 0], [0.6, 0.8, 0], [0, 0, 1]])
    features, subject, region = ground.repeat(1, 9, 1), np.arange(9)[None] > 4, np.arange(9)[None] == column
    features[subject], features[region] = drawing, ink
    survey = SimpleNamespace(parts={0: SimpleNamespace(features=features)}, subjects={0: subject})
    assert mark._apartness(survey, 0, region, mark.Motif(ink, (0,), 0.5, 0.5)) == pytest.approx(apartness)
