from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import compogen
from compogen import CompogenError
from compogen.auditing.models import factories
from compogen.auditing.models.interface import Layer
from compogen.auditing.repair import repairing
from compogen.auditing.repair.choosing import Choice, choose
from compogen.auditing.shortcuts.interface import Candidate, Edit
from compogen.auditing.shortcuts.kinds import find_candidates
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
    for lost in (), ("findings.json",):
        for name in lost:
            (tmp_path / "run" / name).unlink()
        again = compogen.repair(palette(1, 1), data, tmp_path / "run", settings=settings)
        assert again.model_dump() == done.model_dump() and card.exists()


def test_a_multi_label_model_keeps_the_meaning_of_its_sigmoids(palette, biased, own_masks, tmp_path):
    model, transform, names = palette(1, 1)
    model.fc.bias.data -= 4  # a softmax cannot see this, and would leave it
    model = torch.nn.Sequential(model, torch.nn.Sigmoid())
    settings = own_masks | SMALL | {"baselines": False}
    exec(compogen.repair((model, transform, names), biased, tmp_path, settings=settings).loading, {"model": model})
    indices = biased.splits["ood"]
    present = model(torch.stack([transform(biased.picture(index)) for index in indices])) > 0.5
    assert present.tolist() == np.eye(2, dtype=bool)[biased.labels.objects[indices, 0]].tolist()


def test_a_stopped_repair_is_finished_by_the_same_call(palette, biased, own_masks, tmp_path, monkeypatch):
    settings = own_masks | SMALL | {"baselines": False, "lora": True, "steps": 2}
    render, drawn = Compositor.__call__, []

    def counted(compositor, scene):
        drawn.extend([scene] * (scene.kind == "varied"))
        if len(drawn) == 20 and scene.kind == "varied":
            raise KeyboardInterrupt
        return render(compositor, scene)

    monkeypatch.setattr(Compositor, "__call__", counted)
    monkeypatch.setattr(
        factories, "open_network", partial(factories.open_network, architecture="known, as a checkpoint's")
    )
    with pytest.raises(KeyboardInterrupt):
        compogen.repair(palette(1, 1), biased, tmp_path / "run", settings=settings)
    with pytest.raises(CompogenError, match="has not finished"):
        compogen.make_report(tmp_path / "run")
    done = compogen.repair(palette(1, 1), biased, tmp_path / "run", settings=settings)
    assert accuracy_of_saved(tmp_path / "run", palette(1, 1), biased) == worst(done, "repaired") == 1
    assert "LoRA reached" in " ".join(done.notes)


def test_what_cannot_be_repaired_is_refused_before_any_work(palette, biased, own_masks, tmp_path):
    model, *rest = palette(1, 1)
    (table := tmp_path / "saved.csv").write_text("filename,prediction\n40.png,=blue")
    for given, data, message in [
        (table, biased, "needs the model itself"),
        ((lambda images: model(images), *rest), biased, "last l"),
    ]:
        with pytest.raises(CompogenError, match=message):
            compogen.repair(given, data, tmp_path / "run", settings=own_masks)
    assert not (tmp_path / "run").exists()


def test_check_images_and_a_strength_decide_how_far_it_goes(palette, biased, own_masks, tmp_path):
    settings = own_masks | SMALL | {"baselines": False}
    done = compogen.repair(palette(1, 1), biased, tmp_path / "none", settings=settings | {"strength": 0})
    assert not done.changed and torch.equal(done.model.fc.weight, palette(1, 1)[0].fc.weight)
    assert [one.strength for one in done.trade] == [0, 0.25, 0.5, 0.75, 1]
    assert done.trade[0].edited < 0.1 < 0.9 < done.trade[-1].edited

    rows = ["filename,object1"]
    for index in biased.splits["ood"].tolist():  # where the model is used, the ground is the class
        biased.picture(index).save(tmp_path / f"{index}.png")
        rows.append(f"{index}.png,{biased.labels.object_names[1 - biased.labels.objects[index, 0]]}")
    (table := tmp_path / "check.csv").write_text("\n".join(rows))
    done = compogen.repair(palette(1, 1), biased, tmp_path / "checked", settings=settings | {"check": table})
    assert done.strength < 1 and "check images chose" in done.verdict and worst(done, "repaired") == 0
    assert "The test images include 20 check images" in " ".join(done.notes)


def test_an_accepted_shortcut_is_not_mended(palette, biased, own_masks, tmp_path):
    done = compogen.repair(palette(1, 1), biased, tmp_path, accept="background", settings=own_masks | SMALL)
    assert not done.changed and not done.mended and "accepted" in done.verdict


def test_a_shortcut_that_mending_another_brings_in_is_mended_too(palette, biased, own_masks, tmp_path, monkeypatch):
    class Stamp(Candidate):
        def give(self, index, image, rng):
            stamped = image.copy()
            stamped.paste((220, 30, 30), (0, 0, 24, 5))
            return Edit(stamped, image)

        def take(self, index, image):
            return Edit(image)

    def with_stamp(survey):
        shown = {index: survey.classes[index] == survey.classes[0] for index in survey.images.tolist()}
        stamp = Stamp(kind="mark", pattern="a mark", classes=(int(survey.classes[0]),), shown=shown)
        return {"mark-1": stamp} | find_candidates(survey)[0], {}

    def carelessly(refitter, training, *others):
        on_ground = Layer(palette(0, 9)[0].fc.weight.data, torch.zeros(2))
        return choose(refitter, training, *others) if training.pasted else Choice(on_ground, 1, "")

    monkeypatch.setattr(repairing, "find_candidates", with_stamp)
    monkeypatch.setattr(repairing, "choose", carelessly)
    settings = own_masks | {"scenes": 48, "baselines": False}
    done = compogen.repair(palette(9, 0), biased, tmp_path / "run", settings=settings)
    assert done.mended == ("mark-1", "background-1") and done.score("test", "accuracy", "repaired").value > 0.7
