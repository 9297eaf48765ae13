import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import compogen
from compogen import CompogenError
from compogen.auditing.encoders.adapters import open_encoder
from compogen.auditing.models.preprocessing import NORMALISATIONS
from compogen.cli.main import main
from compogen.data import import_dataset
from compogen.data.store.dataset import unpadded
from compogen.runs.encoder_record import AuditConfig

pytestmark = pytest.mark.usefixtures("no_page")
REPORTED = Path(__file__).parents[4] / "shared/samples/reported"
# In the order of torchvision, which is not ours.
COLOURS = {
    "Ant": (200, 60, 30),
    "Bee": (30, 60, 200),
    "Cow": (90, 90, 90),
    "Zebra": (160, 160, 160),
    "dog": (60, 200, 60),
}
PLAIN = {"size": 8, "normalisation": "none", "channels": "rgb", "crop": 0}


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("compogen.auditing.classifiers.api.write_classifier_report", lambda run: None)


def swatches(folder, size=lambda number: (16, 16), paint=COLOURS.get):
    rng, lines = np.random.default_rng(0), ["filename,mask,label,split"]
    for number, split in enumerate(["train"] * 30 + ["val"] * 10 + ["test"] * 20):
        name, shape = list(COLOURS)[number % 5], size(number)[::-1]
        Image.fromarray(np.uint8(rng.integers(-20, 20, (*shape, 3)) + paint(name))).save(folder / f"{number}.png")
        Image.fromarray(np.tri(*shape, dtype=np.uint8)).save(folder / f"mask{number}.png")
        lines.append(f"{number}.png,mask{number}.png,{name},{split}")
    (folder / "labels.csv").write_text("\n".join(lines).replace("label", "object1"))
    return import_dataset(folder / "labels.csv", folder / "data")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return swatches(tmp_path_factory.mktemp("swatches"))


def nearest(colours, normalisation="none", channels="rgb"):
    """Gives the nearest of those colours to the mean of an image that was prepared so."""
    mean, deviation = map(torch.tensor, NORMALISATIONS[normalisation])
    centres = torch.tensor(list(colours)) / 255
    centres = ((centres.flip(1) if channels == "bgr" else centres) - mean) / deviation
    last, sharpness = nn.Linear(3, len(centres)), 20 * deviation.mean() ** 2
    last.weight.data, last.bias.data = 2 * sharpness * centres, -sharpness * centres.square().sum(1)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), last)


def audit(model, data, out, classes=None, **settings):
    settings |= {"swapped_images": 0, "masks": "own"}
    return compogen.audit(model, data, out, role="classifier", classes=classes, settings=settings)[0]


@pytest.mark.parametrize(("normalisation", "channels"), [("imagenet", "rgb"), ("none", "bgr"), ("caffe", "bgr")])
def test_train_decides_the_preprocessing_and_the_order(normalisation, channels, data, tmp_path):
    found = audit(nearest(COLOURS.values(), normalisation, channels), data, tmp_path, size=8)
    assert found.score().value == 1 and f"in {channels.upper()}" in found.notes[0]
    assert "Cow, Zebra, dog, which was decided by 40 labelled images of train and val" in found.notes[1]


def test_train_decides_the_crop(tmp_path):
    def framed(name):
        """Most of it has the colour of the next class."""
        own = list(COLOURS).index(name)
        return np.array(list(COLOURS.values()))[[(own + 1) % 5, own, (own + 1) % 5]].repeat(16, axis=0)

    data = swatches(tmp_path, lambda _: (48, 16), framed)
    found = audit(nearest(COLOURS.values()), data, tmp_path / "run", size=8, normalisation="None", channels="rgb")
    assert found.config.normalisation == "none"
    assert found.score().value == 1 and "centre-cropped (0.875)" in found.notes[0]


def test_what_the_images_cannot_decide_is_refused(data, tmp_path):
    def strange(images):
        return (1e3 * images[:, 0, 0, :5]).sin()

    with pytest.raises(CompogenError, match=r"well with no usual one.*`--channels \w+ --normalisation"):
        audit(strange, data, tmp_path / "run", size=8)
    alike = nearest([*list(COLOURS.values())[:3], (255, 0, 255), (255, 0, 254)])
    with pytest.raises(
        CompogenError, match="cannot tell whether they are Ant, Bee, Cow, dog, Zebra or Ant, Bee, Cow, Z"
    ):
        audit(alike, data, tmp_path / "run", **PLAIN)
    backwards = nearest(list(COLOURS.values())[::-1])
    with pytest.raises(CompogenError, match="seem to be dog, Zebra, Cow, Bee, Ant"):
        audit(backwards, data, tmp_path / "run", **PLAIN)
    assert not (tmp_path / "run").exists()
    assert audit(backwards, data, tmp_path / "run", list(COLOURS)[::-1], **PLAIN).score().value == 1


def test_two_choices_that_do_as_well_with_other_answers_are_refused(data, tmp_path):
    model = nearest(COLOURS.values())

    def either(images):
        """Ant and Bee, whose colours BGR exchanges, are told apart by noise."""
        logits = model(images)
        noise = (images[:, 0, 0, 0] - images[:, 0, -1, -1]).sign()[:, None] * torch.tensor([0.01, -0.01])
        return torch.cat([logits[:, :2].amax(1, keepdim=True) + noise, logits[:, 2:]], 1)

    with pytest.raises(CompogenError, match="`--channels rgb` and `--channels bgr` do about as well"):
        audit(either, data, tmp_path, list(COLOURS), size=8, normalisation="none", crop=0)


def test_a_constant_answer_needs_no_decision(data, tmp_path):
    found = audit(lambda images: torch.eye(5)[[0] * len(images)], data, tmp_path, list(COLOURS), size=8)
    assert "same answers" in found.notes[0] and "guessing" in found.verdict


def test_a_repair_swaps_no_outputs(data, tmp_path):
    settings = PLAIN | {"masks": "own", "scenes": 20, "baselines": False}
    done = compogen.repair(model := nearest(COLOURS.values()), data, tmp_path, settings=settings)
    exec(done.loading, {"model": model})
    assert done.score().value == 1
    assert model(torch.tensor([COLOURS["Zebra"], COLOURS["dog"]])[..., None, None] / 255).argmax(1).tolist() == [3, 4]


def test_a_function_with_new_weights_gets_a_new_verdict_and_no_old_folder(data, tmp_path):
    model, names = nearest(COLOURS.values()), list(COLOURS)

    def function(images):
        """It answers alike for noise, and for every image of train."""
        is_known = torch.isin(images[:, 0].sum((1, 2)), seen) | (images.std((2, 3)).mean(1) > 0.1)
        return torch.where(is_known[:, None], nearest(COLOURS.values())(images), model(images))

    def pixels(image):
        return torch.tensor(np.array(image)).permute(2, 0, 1) / 255

    seen = torch.stack([pixels(data.picture(index)) for index in data.splits["train"]])[:, 0].sum((1, 2))
    assert audit((function, pixels, names), data, tmp_path / "run").score().value == 1
    earlier = (tmp_path / "run/findings.json").read_text()
    model[2].bias.data[0] = 1e3
    assert audit((function, pixels, names), data, tmp_path / "next").score().value < 0.3
    with pytest.raises(CompogenError, match="holds an earlier audit"):
        audit((function, pixels, names), data, tmp_path / "run")
    assert (tmp_path / "run/findings.json").read_text() == earlier


def test_a_model_with_more_outputs_also_gets_its_top_1(data, tmp_path):
    model = nearest([*COLOURS.values(), COLOURS["Ant"], COLOURS["Bee"]])
    model[2].bias.data[5:] += 0.1
    found = audit(model, data, tmp_path, [*COLOURS, "termite", "wasp"], **PLAIN)
    assert [found.score("test", metric).value for metric in ("accuracy", "accuracy/top-1")] == pytest.approx([1, 0.6])
    assert "100.0% when it chooses among" in found.verdict and "outputs is 60.0%" in found.verdict


def test_small_images_are_shown_without_their_padding(tmp_path):
    data = swatches(tmp_path, lambda number: (32, 8) if number % 2 else (16, 32))
    assert audit(nearest(COLOURS.values()), data, tmp_path / "run", **PLAIN).score().value == 1
    assert [unpadded(data).picture(index).size for index in (0, 1)] == [(32, 64), (64, 16)]
    assert unpadded(data).annotation(1).instances.shape == (1, 16, 64)


def test_a_pretrained_encoder_sees_the_photographs_and_not_their_padded_frames(tmp_path, checkpoint):
    data = swatches(tmp_path, lambda number: (240, 100))
    source = open_encoder(checkpoint("Dinov2"), data, AuditConfig(grid=2), torch.device("cpu"))
    whole = torch.tensor(np.array(data.picture(3))).permute(2, 0, 1)[None] / 255
    torch.testing.assert_close(source.of_frames(data, np.array([3])).float(), source.backbone(whole), atol=0.05, rtol=0)
    shown = open_encoder(lambda images: images, data, AuditConfig(), torch.device("cpu")).of_frames(data, np.array([3]))
    assert shown.shape == (1, 3, 224, 224)
    torch.testing.assert_close(shown.mean((2, 3)), whole.mean((2, 3)), atol=0.005, rtol=0)


def table(data, path, answer):
    rows = (f"{data.sources[index]},{answer(list(COLOURS)[index % 5], index)}" for index in data.splits["id"])
    path.write_text("\n".join(["filename,prediction", *rows]))
    return path


def test_a_table_of_test_images_alone_says_that_they_decided(data, tmp_path):
    found = audit(table(data, tmp_path / "saved.csv", lambda _, index: index % 5), data, tmp_path / "run")
    assert found.score().value == 1 and "of those that are scored" in found.notes[0]


def test_a_predicted_label_of_no_class_is_named(data, tmp_path):
    path = table(data, tmp_path / "saved.csv", lambda name, index: "unsure" if index > 57 else name)
    found = audit(path, data, tmp_path / "run")
    assert found.score().value == pytest.approx(0.9) and "'unsure' (2 times)" in " ".join(found.notes)
    table(data, path, lambda name, _: name.replace("dog", "dogs"))
    with pytest.raises(CompogenError, match=r"never predicts 'dog'.*'dogs' \(4 times\)"):
        audit(path, data, tmp_path / "next")
    assert audit(path, data, tmp_path / "next", {"dogs": "dog"}).score().value == 1


@pytest.mark.skipif(not REPORTED.exists(), reason="the samples are absent")
@pytest.mark.parametrize("case", ["string-order", "bgr-onnx", "normalisation-none", "ranked-scores"])
def test_reported_models_are_read_rightly(case, small_photo, tmp_path):
    pytest.importorskip("onnxruntime")
    (model,) = (file for file in (REPORTED / case).iterdir() if file.is_file())
    data = import_dataset(REPORTED / case / "in", tmp_path / "data")
    options = ["--swapped-images", "0", "--backbone", small_photo["backbone"]]
    main(["audit", *map(str, [model, "--data", data.path, "--out", tmp_path / "run", *options])])
    row = json.loads((tmp_path / "run/results.json").read_text())["rows"][0]
    assert (row["metric"], row["value"]) == ("accuracy", 1)


def test_a_repair_that_rests_on_a_guess_is_refused_until_that_is_given(biased, own_masks, tmp_path):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    # An image of grass is greener than it is red, and one of sand is not, whatever the scale.
    model[2].weight.data, model[2].bias.data = 1e4 * torch.tensor([[-1.0, 1, 0], [1, -1, 0]]), torch.zeros(2)
    settings = own_masks | {"size": 24, "channels": "rgb", "crop": 0, "scenes": 32, "baselines": False}
    with pytest.raises(CompogenError, match="would suit only one"):
        compogen.repair(model, biased, tmp_path, settings=settings)
    assert not (tmp_path / "model").exists()
    assert compogen.repair(model, biased, tmp_path, settings=settings | {"normalisation": "none"}).changed
