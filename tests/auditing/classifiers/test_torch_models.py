import copy
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from compogen import CompogenError
from compogen.auditing.models.factories import on_its_own_device
from compogen.auditing.models.lora import adapted
from compogen.auditing.models.opening import is_classifier
from compogen.auditing.models.preprocessing import Stated

FACTORY = """
import numpy as np, torch
def transform(picture):
    return torch.tensor(np.array(picture.resize((4, 4)))).permute(2, 0, 1) / 255
def build():
    torch.manual_seed({seed})
    body = [torch.nn.Flatten(), torch.nn.Linear(48, 6), torch.nn.Tanh()]
    return torch.nn.Sequential(*body, torch.nn.Linear(6, 2, bias=False)), transform, ["dog", "cat"]
"""


def small(picture):
    return torch.tensor(np.array(picture.resize((8, 8)))).permute(2, 0, 1) / 255


def network(outputs=2, *ending):
    body = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, 6, 3, 2, 1), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*body, nn.Flatten(), nn.Dropout(), nn.Linear(6, outputs), *ending)


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    ("outputs", "ending"),
    [(3, nn.Identity()), (3, nn.Softmax(1)), (3, nn.LogSoftmax(1)), (1, nn.Sigmoid()), (1, Then(torch.squeeze))],
)
def test_any_usual_ending_gives_logits_and_takes_a_new_layer(
    outputs, ending, opened, pictures, another, agree, tmp_path
):
    model, images = network(outputs, ending), torch.stack([small(picture) for picture in pictures])

    def own_logits():
        raw = model[:8].eval()(images)
        return raw if outputs > 1 else torch.cat([1 - raw.sigmoid(), raw.sigmoid()], 1).log()

    classifier = opened((model, small))
    logits, features = classifier(pictures)
    agree(logits, own_logits())
    agree(classifier.layer.logits(features), logits)
    agree(classifier(pictures[:1]).logits, logits[:1])
    layer = another(classifier.layer)
    exec(classifier.save(tmp_path / "new", layer), {"model": model})
    agree(own_logits(), layer.logits(features))


def test_probabilities_that_round_to_zero_keep_their_logits(opened, pictures):
    model = network(2, nn.Softmax(1))
    model[7].bias.data[0] = 500
    assert opened((model, small))(pictures).logits[:, 1].tolist() == pytest.approx([-500] * 5, abs=2)


@pytest.mark.parametrize(
    "wrap", [lambda model: model.append(Then(lambda logits: logits * 2)), lambda model: model.forward]
)
def test_a_model_without_a_plain_last_layer_still_runs(wrap, opened, pictures, tmp_path):
    model = wrap(network().eval())
    classifier = opened((model, small))
    torch.testing.assert_close(classifier(pictures).logits, model(torch.stack([small(one) for one in pictures])))
    assert classifier.layer is None and classifier(pictures).features is None
    assert classifier.fingerprint != opened((wrap(network().eval()), small)).fingerprint
    for refused in (lambda: classifier.save(tmp_path, None), lambda: adapted(classifier, None)):
        with pytest.raises(CompogenError, match="no last layer"):
            refused()


def test_the_callers_module_and_files_are_left_alone(opened, pictures, another, tmp_path):
    model = network().double()
    before = copy.deepcopy(model.state_dict())
    classifier = opened(model, size=8)
    classifier.save(tmp_path, another(classifier.layer))
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert all(part.training for part in model.modules()) and all(part.requires_grad for part in model.parameters())
    (tmp_path / "README.md").write_text("mine")
    written = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(CompogenError, match="already exists, with other content"):
        classifier.save(tmp_path, classifier.layer)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == written


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["script", "trace", "freeze"])
def test_torchscript_runs_and_takes_a_new_layer(kind, opened, pets, pictures, another, agree, tmp_path):
    model, images = network(2, nn.Softmax(1)).eval(), torch.stack([small(picture) for picture in pictures])
    script = torch.jit.trace(model, images) if kind == "trace" else torch.jit.script(model)
    (torch.jit.freeze(script) if kind == "freeze" else script).save(tmp_path / "own.pt")
    classifier = opened((script := torch.jit.load(tmp_path / "own.pt"), small))
    for _ in range(3):  # TorchScript optimises a graph after its first calls
        logits, features = classifier(pictures)
        agree(logits, model(images).log())
    if kind != "freeze":  # which has no layers left
        layer = another(classifier.layer)
        exec(classifier.save(tmp_path / "new", layer), {"model": script})
        agree(script(images).log(), layer.logits(features))
        assert is_classifier(script, pets)


def test_a_function_gets_its_images_where_its_model_is():
    class OnCard:
        is_cpu = False

        def cpu(self):
            return torch.ones(1, 2)

    call = on_its_own_device(nn.Softmax(1).forward)
    call_numpy = on_its_own_device(lambda images: torch.mul(images, 2).numpy())
    assert call(torch.zeros(1, 2)).tolist() == [[0.5, 0.5]]
    assert [call_numpy(OnCard()).tolist() for _ in range(2)] == [[[2, 2]]] * 2


def test_a_function_of_a_model_in_training_mode_is_refused(opened):
    model = nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    with pytest.raises(CompogenError, match="training mode"):
        opened((model.forward, small))


def test_a_network_of_one_size_gets_it(opened):
    assert opened(nn.Sequential(nn.Flatten(), nn.Linear(3 * 28 * 28, 2))).prepare.transform.size == (28, 28)


def test_the_fingerprint_ignores_only_the_last_layer(opened):
    model = network()
    first = opened(model, size=8).fingerprint
    model[7] = nn.Linear(6, 5)
    assert opened(model, size=8).fingerprint == first != opened(model, size=9).fingerprint
    model[1].running_mean += 1
    assert opened(model, size=8).fingerprint != first


class Skipping(nn.Sequential):
    def forward(self, images):
        return nn.Sequential(*list(self)[2:])(self[1](early := self[0](images)) + early)


@pytest.mark.parametrize("kind", ["plain", "view", "second use"])
def test_batch_norms_are_folded_only_where_that_changes_nothing(kind, opened, pictures):
    model = (Skipping(*network()) if kind == "second use" else network()).eval()
    if kind == "view":
        model[2] = Then(lambda maps: maps.view(len(maps), -1).view(maps.shape))
    for values in model[1].running_mean, model[1].running_var, model[1].weight, model[1].bias:
        values.data.uniform_(0.5, 2)
    classifier = opened((model, small))
    torch.testing.assert_close(classifier(pictures).logits, model(torch.stack([small(one) for one in pictures])))
    assert isinstance(classifier._fast[1], nn.BatchNorm2d) == (kind == "second use")


def test_threads_do_not_share_what_a_forward_pass_keeps(opened, pictures):
    meetings = []

    class Keeping(nn.Sequential):
        def forward(self, images):
            self.kept = super().forward(images)
            for meeting in meetings:
                meeting.wait(30)
            return self.kept

    classifier = opened((Keeping(*network()), small))
    alone = [classifier([picture]) for picture in pictures[:2]]
    meetings.append(threading.Barrier(2))
    with ThreadPoolExecutor(2) as pool:
        torch.testing.assert_close(list(pool.map(classifier, [pictures[:1], pictures[1:2]])), alone)


def test_threads_that_start_together_do_not_copy_a_module_that_another_is_trying_out(opened, pictures):
    class Slow(nn.Sequential):
        def forward(self, images):
            time.sleep(0.02)
            return super().forward(images)

    classifier = opened((Slow(*[part for part in network() if not isinstance(part, nn.BatchNorm2d)]), small))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda wait: time.sleep(wait / 100) or classifier(pictures[:1]), range(8)))
    torch.testing.assert_close(found, [classifier(pictures[:1])] * 8)


def test_a_named_factory_is_saved_for_its_own_code(tmp_path, opened, pets, pictures, another, agree, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for seed in "01":
        (tmp_path / seed).mkdir()
        (tmp_path / seed / "pet_model.py").write_text(FACTORY.format(seed=seed))
    first, namesake = (opened(f"{tmp_path / seed / 'pet_model.py'}:build") for seed in "01")
    assert first.fingerprint != namesake.fingerprint
    assert is_classifier(first.name, pets) and first.output_names == ("dog", "cat")
    del sys.modules["pet_model"]
    layer, loaded = another(first.layer), {}
    exec(first.save(tmp_path / "new", layer), loaded)
    del sys.modules["pet_model"]
    logits = loaded["model"](torch.stack([loaded["transform"](picture) for picture in pictures]))
    agree(logits, layer.logits(first(pictures).features))


@pytest.mark.parametrize(
    ("mode", "resized", "box"),
    [
        ("center", (40, 20), (12, 2, 28, 18)),
        ("squash", (20, 20), (2, 2, 18, 18)),
        ("border", (20, 10), (2, -3, 18, 13)),
    ],
)
def test_timms_settings_are_followed(mode, resized, box, opened, pictures):
    model, picture = network(), pictures[0].resize((64, 32))
    model.pretrained_cfg = {"input_size": (3, 16, 16), "crop_pct": 0.8, "crop_mode": mode, "interpolation": "bicubic"}
    model.pretrained_cfg |= {"mean": (0, 0, 0), "std": (0.5, 0.25, 1)}
    expected = np.array(picture.resize(resized, Image.Resampling.BICUBIC).crop(box)) / 255 / (0.5, 0.25, 1)
    np.testing.assert_allclose(opened(model).prepare(picture).permute(1, 2, 0), expected, atol=1e-6)
    given = opened(model, size=8, normalisation="none", channels="bgr", crop=0).prepare(picture).permute(1, 2, 0)
    np.testing.assert_allclose(given, np.array(picture.resize((8, 8), 3))[..., ::-1] / 255, atol=1e-6)


def test_given_preprocessing_serves_a_model_that_declares_none(opened):
    white = Image.new("RGB", (9, 9), "white")
    prepared = opened(network(), size=(8, 12), normalisation="0.5, 0, 1, 0.25, 1, 1").prepare(white)
    assert prepared.shape == (3, 8, 12) and prepared[:, 0, 0].tolist() == [2, 1, 0]
    grey = opened(nn.Sequential(nn.Conv2d(1, 3, 1), network()), normalisation="bytes")
    torch.testing.assert_close(grey.prepare(white), torch.full((1, 224, 224), 255.0))
    assert grey.prepare.undeclared == ("size", "crop")
    with pytest.raises(CompogenError, match="Leave out --size"):
        opened((network(), small), size=8)


@pytest.mark.parametrize(("size", "normalisation"), [(0, None), ((1, 2, 3), None), (8, "imagnet"), (8, [[0.5], [0]])])
def test_bad_preprocessing_is_refused(size, normalisation):
    with pytest.raises(CompogenError, match=r"The (size|normalisation) is"):
        Stated.read(size, normalisation)


@pytest.mark.parametrize(
    ("ending", "transform", "message"),
    [
        (lambda logits: logits * torch.nan, small, "NaN"),
        (lambda logits: [{"boxes": row, "scores": row} for row in logits], small, "a detector"),
        (lambda logits: logits[:, None].expand(-1, 7, -1), small, "array of .4, 7, 2."),
        (lambda logits: logits.argmax(1), small, "whole numbers"),
        (lambda logits: logits, lambda picture: small(picture)[:2], "failed on images of .4, 2, 8, 8."),
        (lambda logits: logits, lambda picture: small(picture) + torch.rand(1), "preprocessing is random"),
        (lambda logits: logits, lambda picture: picture, "turn a PIL image into a tensor"),
    ],
)
def test_what_is_no_classifier_is_named(ending, transform, message, opened):
    with pytest.raises(CompogenError, match=message):
        opened((network(2, Then(ending)), transform))


def test_code_and_arrays_stay_encoders_unless_they_fit_the_classes(pets, scenes):
    model, wide = network(), nn.Sequential(nn.Flatten(), nn.Linear(4, 64))
    assert not any(is_classifier(one, pets) for one in (wide, torch.flatten, "a.npy", "dinov2", "no_such:thing"))
    assert is_classifier(model, pets)
    model.classes = ["car", "bus"]
    assert not is_classifier(model, pets)
    model.classes = ["Dog", "Cat"]
    assert is_classifier(model, pets)
    model.classes = scenes.labels.object_names  # several objects an image
    assert not is_classifier(model, scenes)


def attending():
    block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    return nn.Sequential(nn.Flatten(1, 2), nn.Linear(8, 8), block, nn.Flatten(), nn.Linear(192, 1), nn.Sigmoid())


class Padding(nn.Sequential):
    def forward(self, images):
        return super().forward(nn.functional.pad(images, self[3].stride))


@pytest.mark.parametrize("build", [lambda: Padding(*network()), attending])
def test_lora_trains_a_copy_and_merges_to_the_same_function(build, opened, pictures, another, agree):
    classifier = opened((build(), small))
    before, layer = classifier(pictures), another(classifier.layer)
    model = adapted(classifier, layer).train()
    images, classes = model.prepare(pictures), torch.tensor([0, 1, 0, 1, 1])
    agree(model(images), layer.logits(before.features))
    assert list(model.state_dict()) == ["weight", "bias", "adapters.0", "adapters.1"]  # the last layer of three or two
    for _ in range(3):
        model.zero_grad()
        nn.functional.cross_entropy(model(images), classes).backward()
        for weight in model.parameters():
            weight.data -= 0.05 * weight.grad.sign()

    resumed = adapted(classifier, layer)
    resumed.load_state_dict(model.state_dict())
    merged = resumed.merged()
    with torch.no_grad():
        agree(merged(pictures).logits, model(images))
    assert (merged(pictures).features - before.features).abs().max() > 0.01
    assert merged.fingerprint != classifier.fingerprint
    torch.testing.assert_close(classifier(pictures), before)


def test_lora_refuses_a_network_that_stops_gradients(opened):
    model = network()
    model[6] = Then(torch.detach)
    classifier = opened((model, small))
    with pytest.raises(CompogenError, match="gradients reach"):
        adapted(classifier, classifier.layer)
