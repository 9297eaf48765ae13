"""Encoders whose audit is known beforehand. They read the labels that each image spells out."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

import compogen
from compogen.auditing.encoders.adapters import Called
from compogen.auditing.encoders.auditor import as_tokens, detect_kind, worst_combinations
from compogen.auditing.encoders.heads import HEADS, LabelledFeatures, fit_namer, task_of
from compogen.data import Dataset, coverage
from compogen.data.store.dataset import write_splits
from compogen.runs.encoder_record import AuditConfig

CPU = torch.device("cpu")


def slots(images):
    """The background and each object in a slot of its own, with whether the object has moved."""
    named, moved = images[:, 0, :3, :4], images[:, 1, :3, :4]
    is_background = torch.tensor([[1.0], [0], [0]])
    return torch.cat([named * is_background, named * (1 - is_background), moved], dim=2)


def flat(images):
    return slots(images).sum(dim=1)


def patches(images):
    return nn.functional.pad(slots(images), (0, 0, 0, 13))


def conjunctions(images):
    """One unit for each object on each background, so nothing is shared between contexts."""
    code = flat(images)
    return (code[:, :4, None] * code[:, None, 4:8]).flatten(1)


def audit(encoder, data, steps=100, **settings):
    return compogen.audit_encoder(encoder, data, settings={"steps": steps, "grid": 2, **settings})


@pytest.mark.parametrize(("encoder", "head"), [(slots, "shared-linear"), (flat, "linear"), (patches, "per-token")])
def test_a_perfect_encoder_loses_nothing_on_unseen_combinations(data, encoder, head, monkeypatch):
    monkeypatch.setitem(HEADS, encoder.__name__, (head,))
    found = audit(encoder, data, steps=150 if head == "shared-linear" else 800)
    assert (found.features, found.fits["encoder"].head) == (encoder.__name__, head)
    assert min(found.score("id").value, found.score("ood").value) > 0.97
    assert 0.9 < found.score("id").low < found.score("id").value
    assert found.score("test", "separability").value == 1
    assert found.score("test", "separability", "chance").value == 0.25
    assert "No sign of leaning" in found.verdict and "stand-in" in found.untrained


def test_an_encoder_that_leans_on_context_is_caught(data):
    found = audit(conjunctions, data)
    assert found.score("id").value > 0.97 and found.score("ood", "accuracy/objects").high < 0.6
    assert found.gap.low > 0.35 and "It leans on context" in found.verdict
    held = {f"{thing} on {behind}" for behind, things in data.split_rule["held_out"].items() for thing in things}
    assert found.failures and {failure.combination for failure in found.failures} <= held


def test_a_constant_encoder_scores_as_chance_does(data):
    found = audit(lambda images: np.ones((len(images), 5)), data, steps=60)
    for split in ("id", "ood"):
        assert found.score(split).value == pytest.approx(found.score(split, method="chance").value, abs=0.12)
    assert found.score("test", "separability").value == 0.25
    assert "cannot be judged" in found.verdict
    assert found.score("id", method="untrained").low > found.score("id").high


def test_scored_images_do_not_reach_the_fit(data, tmp_path):
    codes = flat(torch.tensor(np.array(data.frames)).permute(0, 3, 1, 2) / 255).numpy()
    codes += np.random.default_rng(0).normal(0, 0.4, codes.shape)
    np.save(tmp_path / "clean.npy", codes)
    codes[data.splits["ood"]] = 1000
    np.save(tmp_path / "spoilt.npy", codes)
    clean, spoilt = (audit(tmp_path / f"{name}.npy", data, steps=20) for name in ("clean", "spoilt"))
    assert clean.fits == spoilt.fits and clean.score("id") == spoilt.score("id")
    assert clean.score("ood").low > spoilt.score("ood").high
    assert clean.score("test", "separability") is None and "pair_before" in clean.notes[-1]


@pytest.mark.parametrize(("scrambled", "head"), [(False, "linear"), (True, "mlp")])
def test_a_freer_head_is_chosen_only_where_the_simplest_fails(data, scrambled, head):
    labels, signs = data.labels, 1 - 2.0 * scrambled * torch.randint(2, (len(data), 1, 1))
    codes = signs * flat(torch.tensor(np.array(data.frames)).permute(0, 3, 1, 2) / 255)[:, None]
    train, val = (
        LabelledFeatures(codes[i], labels.objects[i], labels.background[i]) for i in np.split(np.arange(1200), [900])
    )
    _, fit = fit_namer(train, val, task_of(labels), "flat", AuditConfig(steps=250), CPU)
    assert fit.head == head and fit.validation["mlp"] > 0.95


def test_the_transformer_head_learns_seen_combinations(data, monkeypatch):
    monkeypatch.setitem(HEADS, "patches", ("transformer",))
    codes, labels = slots(torch.tensor(np.array(data.frames)).permute(0, 3, 1, 2) / 255), data.labels
    train = LabelledFeatures(codes[:900], labels.objects[:900], labels.background[:900])
    val = LabelledFeatures(codes[900:], labels.objects[900:], labels.background[900:])
    _, fit = fit_namer(train, val, task_of(labels), "patches", AuditConfig(steps=100), CPU)
    assert fit.validation["transformer"] > 0.95


def test_failures_name_the_combination_and_what_was_said_instead(data):
    ood, labels = data.splits["ood"], data.labels
    thing, behind = np.argwhere(coverage(data).held_out)[0]
    true = labels.objects[ood]
    wrong = (true == thing) & (labels.background[ood] == behind)[:, None]
    (failure,) = worst_combinations(data, ood, np.where(wrong, (thing + 1) % 4, true))
    assert failure.combination == f"{labels.object_names[thing]} on {labels.background_names[behind]}"
    assert failure.missed == failure.images == wrong.any(axis=1).sum()
    assert failure.instead == labels.object_names[(thing + 1) % 4]
    assert worst_combinations(data, ood, true[:, ::-1]) == []


def test_data_without_held_out_combinations_is_scored_as_test(data, tmp_path):
    shutil.copytree(data.path, tmp_path / "data")
    write_splits(tmp_path / "data", data.splits | {"ood": []}, {"by": "random"})
    found = audit(flat, Dataset(tmp_path / "data"), steps=30, train_images=3, pairs=0)
    assert {score.split for score in found.scores} == {"test"} and found.gap is None
    assert "no OOD score" in found.notes[0] and "--train-images" in found.notes[1]


@pytest.mark.parametrize(
    ("shape", "kind", "tokens"),
    [
        ((7,), "flat", (1, 7)),
        ((7, 1, 1), "flat", (1, 7)),
        ((4, 7), "slots", (4, 7)),
        ((17, 7), "patches", (17, 7)),
        ((7, 3, 3), "patches", (9, 7)),
        ((7, 2, 3), "patches", (6, 7)),
        ((3, 3, 7), "patches", (9, 7)),
    ],
)
def test_the_kind_of_features_is_told_from_their_shape(shape, kind, tokens):
    features = torch.randn(2, *shape)
    assert detect_kind(features) == kind
    assert as_tokens(features, kind, "mine").shape == (2, *tokens)


def test_the_untrained_copy_keeps_nothing_learned_and_the_original_is_untouched(data):
    encoder = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.5))
    encoder.register_parameter("places", nn.Parameter(torch.randn(9)))
    encoder(torch.rand(4, 3, 8, 8))
    nn.init.normal_(encoder[1].weight), nn.init.normal_(encoder[1].bias)
    before = {name: part.clone() for name, part in encoder.state_dict().items()}
    source = Called("mine", encoder, CPU)
    assert torch.equal(source.of_frames(data, np.arange(4))[:2], source.of_frames(data, np.arange(2)))
    for name, part in source.untrained(1).encoder.state_dict().items():
        assert torch.equal(encoder.state_dict()[name], before[name]) and not torch.equal(part, before[name])
    assert all(layer.training for layer in encoder.modules())
