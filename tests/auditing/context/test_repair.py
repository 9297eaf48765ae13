from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression

import compogen
from compogen import CompogenError
from compogen.auditing.classifiers import viewer
from compogen.auditing.models import factories
from compogen.auditing.models.interface import Layer
from compogen.auditing.repair.refitting import Refitter, WeightedFeatures
from compogen.compositing.scenes import Compositor

SMALL = {"scenes": 48}


def worst(done, method):
    return done.score("test", "accuracy/worst-group", method).value


def accuracy_of_saved(run, made, dataset):
    model, transform, names = made
    model.load_state_dict(load_file(run / "model/model.safetensors"))
    indices = dataset.splits["ood"]
    answers = model(torch.stack([transform(dataset.picture(index)) for index in indices])).argmax(dim=1)
    truth = [dataset.labels.object_names[kind] for kind in dataset.labels.objects[indices, 0]]
    return np.mean([names[answer] == true for answer, true in zip(answers, truth, strict=True)])


def test_a_shortcut_is_repaired_from_class_labels_alone(palette, biased, without_groups, own_masks, tmp_path):
    made = palette(1, 1)
    done = compogen.repair(made, biased, tmp_path / "run", settings=own_masks | SMALL)
    assert [worst(done, method) for method in ("classifier", "reweighted", "repaired")] == [0, 0, 1]
    assert done.changed and "0.0% before, 100.0% after" in done.verdict and "no DFR" in " ".join(done.notes)
    assert torch.equal(made[0].fc.weight, palette(1, 1)[0].fc.weight)
    assert accuracy_of_saved(tmp_path / "run", palette(1, 1), biased) == 1
    assert "&lt;b&gt;red" in (tmp_path / "run/report.html").read_text()

    compogen.repair(made, without_groups, tmp_path / "blind", settings=own_masks | SMALL | {"baselines": False})
    torch.testing.assert_close(*(load_file(tmp_path / name / "model/model.safetensors") for name in ("run", "blind")))
    with pytest.raises(CompogenError, match="weights: "):
        compogen.repair(palette(1, 2), biased, tmp_path / "run", settings=own_masks | SMALL)


def test_a_sound_model_is_kept_and_dfr_sees_groups(palette, imported, own_masks, tmp_path):
    data = imported(lambda file, *cells: (file, *cells[:3], "val" if 40 <= int(file[:-4]) < 52 else cells[3]))
    done = compogen.repair(palette(1, 0), data, tmp_path / "run", settings=own_masks | SMALL)
    assert not done.changed and "The original was kept" in done.verdict
    torch.testing.assert_close(load_file(tmp_path / "run/model/model.safetensors"), palette(1, 0)[0].state_dict())
    assert worst(done, "dfr") == 1
    assert {row.get("labels") for row in done.rows() if row["method"] == "dfr"} == {"classes and groups"}


def test_a_val_with_balanced_groups_hides_no_shortcut(palette, imported, own_masks, tmp_path):
    def resplit(file, *cells):
        number = int(file[:-4])
        return None if cells[3] == "val" else (file, *cells[:3], "val" if 40 <= number < 56 else cells[3])

    data, settings = imported(resplit), own_masks | SMALL | {"baselines": False}
    assert worst(done := compogen.repair(palette(1, 1), data, tmp_path / "run", settings=settings), "repaired") == 1
    (card := tmp_path / "run/model/README.md").write_text("mine")
    assert compogen.repair(palette(1, 1), data, tmp_path / "run", settings=settings) == done and card.exists()
    (tmp_path / "run/findings.json").unlink()
    assert compogen.repair(palette(1, 1), data, tmp_path / "run", settings=settings) == done and card.exists()


def test_a_multi_label_model_keeps_the_meaning_of_its_sigmoids(palette, biased, own_masks, tmp_path):
    model, transform, names = palette(1, 1)
    model.fc.bias.data -= 4  # a softmax cannot see this, and would leave it
    model = torch.nn.Sequential(model, torch.nn.Sigmoid())
    settings = own_masks | SMALL | {"baselines": False}
    exec(compogen.repair((model, transform, names), biased, tmp_path, settings=settings).loading, {"model": model})
    indices = biased.splits["ood"]
    present = model(torch.stack([transform(biased.picture(index)) for index in indices])) > 0.5
    assert present.tolist() == np.eye(2, dtype=bool)[biased.labels.objects[indices, 0]].tolist()


def test_a_stopped_repair_goes_on_where_it_was(palette, biased, own_masks, tmp_path, monkeypatch):
    settings = own_masks | SMALL | {"baselines": False, "lora": True, "steps": 2}
    render, drawn = Compositor.__call__, []

    def counted(compositor, scene):
        drawn.append(scene)
        if len(drawn) == 140:
            raise KeyboardInterrupt
        return render(compositor, scene)

    monkeypatch.setattr(Compositor, "__call__", counted)
    monkeypatch.setattr(
        factories, "open_network", partial(factories.open_network, architecture="known, as a checkpoint's")
    )
    with pytest.raises(KeyboardInterrupt):
        compogen.repair(palette(1, 1), biased, tmp_path / "run", settings=settings)
    unfinished, first = drawn[136], len(drawn)  # the first of its batch of 8
    with pytest.raises(CompogenError, match="has not finished"):
        compogen.make_report(tmp_path / "run")
    done = compogen.repair(palette(1, 1), biased, tmp_path / "run", settings=settings)
    assert drawn[first] == unfinished and unfinished.kind == "varied"
    assert accuracy_of_saved(tmp_path / "run", palette(1, 1), biased) == worst(done, "repaired") == 1
    assert "LoRA reached" in " ".join(done.notes)


def test_what_cannot_be_repaired_is_refused_before_any_work(palette, biased, imported, own_masks, tmp_path):
    model, *rest = palette(1, 1)
    (table := tmp_path / "saved.csv").write_text("filename,prediction\n40.png,=blue")
    no_val = imported(
        lambda file, mask, thing, ground, split: (
            None if (thing, split) == ("=blue", "val") else (file, mask, thing, ground, split)
        )
    )
    for given, data, message in [
        (table, biased, "needs the model itself"),
        ((lambda images: model(images), *rest), biased, "last l"),
        (palette(1, 1), no_val, "validated on val"),
    ]:
        with pytest.raises(CompogenError, match=message):
            compogen.repair(given, data, tmp_path / "run", settings=own_masks)
    assert not (tmp_path / "run").exists()


@pytest.fixture
def examples():
    classes, weights = np.arange(90) % 3, np.random.default_rng(0).dirichlet(np.full(90, 5))
    return WeightedFeatures(3 + torch.randn(90, 5) + torch.eye(3, 5)[classes], classes, weights)


def test_the_refit_is_weighted_logistic_regression(examples):
    (layer,) = Refitter(Layer(torch.randn(3, 5), torch.randn(3)), torch.eye(3) > 0).layers(examples, [0.1])
    variance = np.cov(examples.features.T, aweights=examples.weights, bias=True).trace() / 5
    plain = LogisticRegression(C=1 / (0.1 * variance), tol=1e-8).fit(
        examples.features, examples.classes, examples.weights
    )
    found = layer.logits(examples.features).softmax(dim=1)
    np.testing.assert_allclose(found, plain.predict_proba(examples.features), atol=3e-3)


def test_a_direction_of_nuisance_is_not_used(examples):
    direction = torch.tensor([0.6, 0.8, 0, 0, 0])
    refitter = Refitter(Layer(torch.zeros(3, 5), torch.zeros(3)), torch.eye(3) > 0)
    (free,), (steadied,) = (refitter.layers(examples, [0.1], part) for part in (None, 1e3 * direction.outer(direction)))
    assert (steadied.weight @ direction).norm() < 0.01 * (free.weight @ direction).norm()
    assert steadied.weight.norm() > 0.5 * free.weight.norm()


def test_outputs_of_one_class_keep_their_order_and_those_of_none_their_rows(examples):
    original, members = (
        Layer(torch.randn(5, 5), torch.randn(5)),
        torch.tensor([[0], [1], [2]]) == torch.tensor([0, 0, 1, 2, -1]),
    )
    (layer,) = Refitter(original, members).layers(examples, [0.1])
    before, after = (one.logits(examples.features) for one in (original, layer))
    torch.testing.assert_close((after[:, 0] - after[:, 1], after[:, 4]), (before[:, 0] - before[:, 1], before[:, 4]))
    weights = torch.tensor(examples.weights).float()
    torch.testing.assert_close(*(weights @ one[:, :4].logsumexp(dim=1) for one in (before, after)))
    assert (viewer.by_class(after, members).argmax(dim=1).numpy() == examples.classes).mean() > 0.55
