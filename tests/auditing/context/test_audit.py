import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import compogen
from compogen import CompogenError
from compogen.cli.main import main
from compogen.data.store.dataset import even_sample
from compogen.support.registry import SHORTCUTS


def values(found, *metrics):
    return [found.score("test", metric).value for metric in metrics]


CONTEXT = [f"context/{name}" for name in ("own-background", "other-background", "object-alone", "background-alone")]


def test_a_model_of_the_ground_is_caught_without_group_labels(palette, without_groups, own_masks, tmp_path):
    (found,) = compogen.audit(palette(0, 1), without_groups, tmp_path / "run", settings=own_masks)
    assert values(found, "accuracy", *CONTEXT[:2], "context-gap") == pytest.approx([0.5, 1, 0, 1])
    assert (
        found.leans and found.gap.value == pytest.approx(1) and found.verdict.startswith("Fail. It leans on the back")
    )
    with pytest.raises(CompogenError, match="has no accuracy/worst-group"):
        found.score("test", "accuracy/worst-group")
    assert (
        repr(found).startswith("<ClassifierAudit of Palette: fail, background-1 1.00")
        and "<iframe" in found._repr_html_()
    )
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;red" in page and "<b>red" not in page
    verdict = json.loads((tmp_path / "run/verdict.json").read_text())
    assert verdict["verdict"] == "fail" and "noise" in [one["kind"] for one in verdict["not_tested"]]
    first = verdict["shortcuts"][0]
    assert (first["id"], first["kind"], first["status"], first["effect"]) == ("background-1", "background", "fail", 1)
    with (tmp_path / "run/images.csv").open(encoding="utf-8-sig") as file:
        tries = [row for row in csv.DictReader(file) if row["shortcut"] == "background-1"]
    assert len({row["filename"] for row in tries}) == 56  # val and test
    for row in tries:  # the answer is the class of the image that gave the background
        assert row["flipped"] == "1" and row["answer_control"] == row["label"]
        assert ("blue" in row["answer_after"]) == int(row["edit_from"].removesuffix(".png")) % 2
    rows = json.loads((tmp_path / "run/results.json").read_text())["rows"]
    assert {row["method"] for row in rows} == {"classifier", "majority"}
    assert compogen.make_report(tmp_path / "run").read_text() == page
    with pytest.raises(CompogenError, match="is an audit"):
        compogen.load(tmp_path / "run")


def test_a_model_of_the_object_raises_no_alarm(palette, biased, own_masks, tmp_path):
    (found,) = compogen.audit(palette(1, 0), biased, tmp_path / "run", settings=own_masks)
    assert values(found, "accuracy/worst-group", *CONTEXT[:3], "context-gap") == pytest.approx([1, 1, 1, 1, 0])
    assert not found.leans and not found.leanings and "It leans" not in found.verdict


def table_of(dataset, path, right):
    """Predictions that are right in that share of each (class, background) of the test split."""
    labels, lines, done = dataset.labels, ["filename,prediction"], {}
    for index in np.concatenate([dataset.splits["id"], dataset.splits["ood"]]):
        group = int(labels.objects[index, 0]), int(labels.background[index])
        done[group] = done.get(group, 0) + 1
        answer = group[0] if done[group] <= 10 * right[group[0]][group[1]] else 1 - group[0]
        lines.append(f"{dataset.sources[index]},{labels.object_names[answer]}")
    path.write_text("\n".join(lines))
    return path


def test_the_verdict_agrees_with_groups_whose_mean_is_near_chance(biased, tmp_path):
    table = table_of(biased, tmp_path / "saved.csv", [[1, 0.5], [0.1, 0.9]])
    (found,) = compogen.audit(table, biased, tmp_path / "run")
    assert values(found, "accuracy/worst-group", "group-gap", "accuracy") == pytest.approx([0.1, 0.8, 0.625])
    assert found.leans and "is at 10.0%" in found.verdict and "guessing" not in found.verdict


def test_the_gate_sets_the_exit_status(biased, without_groups, tmp_path, capsys):
    def run(data, table, name, *options):
        main(["audit", str(table), "--data", str(data.path), "--out", str(tmp_path / name), *options])

    run(biased, table := table_of(biased, tmp_path / "saved.csv", [[1, 1], [1, 1]]), "run", "--max-gap", "0.5")
    assert capsys.readouterr().out.startswith("Pass.")
    table_of(biased, table, [[1, 0.1], [1, 1]])
    with pytest.raises(SystemExit, match="1"):
        run(biased, table, "run")
    assert "weights: " in capsys.readouterr().err
    for data, name, gap, status, message in (
        (biased, "next", "0.1", "3", "Fail."),
        (biased, "next", "0.7", "4", "more test images would decide"),
        (without_groups, "other", "0.1", "4", "A table cannot be shown edited images"),
    ):
        with pytest.raises(SystemExit, match=status):
            run(data, table, name, "--max-gap", gap)
        assert message in capsys.readouterr().out.splitlines()[0]
    run(biased, table, "next", "--max-gap", "0.1", "--accept", "background")
    assert "but for those that you accepted" in capsys.readouterr().out


def test_too_few_images_are_no_pass(palette, imported, own_masks, tmp_path):
    data = imported(lambda file, *cells: (file, *cells) if int(file[:-4]) % 16 < 4 else None)
    (found,) = compogen.audit(palette(1, 0), data, tmp_path, settings=own_masks)
    assert found.status == "inconclusive" and "more" in found.conclusion


def test_without_a_model_the_patterns_are_risks(without_groups, own_masks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (found,) = compogen.audit(None, without_groups, settings=own_masks)
    assert found.status == "inconclusive" and found.report.resolve().is_relative_to(tmp_path / "runs")
    assert "background" in {one.kind for one in found.shortcuts}
    assert all(one.effect is None for one in found.shortcuts)


def test_a_users_own_kind_is_tested(palette, without_groups, own_masks, tmp_path, request):
    request.addfinalizer(SHORTCUTS.clear)
    compogen.register_shortcut("my.inks")(lambda image, label, rng: Image.fromarray(np.array(image)[..., ::-1]))
    (found,) = compogen.audit(palette(1, 0), without_groups, tmp_path, settings=own_masks)
    assert (found.status, found.shortcuts[0].id, found.shortcuts[0].effect) == ("fail", "my.inks-1", pytest.approx(1))


def test_a_constant_answer_is_no_pass(biased, tmp_path):
    (found,) = compogen.audit(table_of(biased, tmp_path / "saved.csv", [[1, 1], [0, 0]]), biased, tmp_path / "run")
    assert found.status != "pass" and "guessing" in found.verdict


def test_an_edit_to_the_users_code_is_seen(palette, biased, tmp_path):
    (model, *rest), settings = palette(1, 0), {"swapped_images": 0, "masks": "own"}

    class Swapped(type(model)):
        def forward(self, images):
            return super().forward(images.flip(1))

    Swapped.__name__ = type(model).__name__
    found = [
        compogen.audit((one, *rest), biased, tmp_path / name, settings=settings)[0]
        for name, one in (("run", model), ("next", Swapped(1, 0)))
    ]
    assert [one.score().value for one in found] == [1, 0]


def test_an_encoders_verdict_agrees_with_its_groups(imported, tmp_path):
    """No combination is rare enough to be held out, and the features show only the ground."""
    rare = {f"{number}.png" for number in range(40, 64) if number % 4 in (1, 2)}
    data = imported(lambda file, *cells: (file, *cells[:3], "train" if file in rare else cells[3]))
    assert not len(data.splits["ood"])
    found = compogen.audit_encoder(lambda images: images[:, :, 0, 0], data, settings={"steps": 40, "grid": 2})
    assert found.score("test", "accuracy/worst-group").value == 0 and "It leans on context" in found.verdict


def test_a_resnet_is_audited_as_an_encoder_on_request(biased, tmp_path):
    import transformers

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label=dict(enumerate("abc")))
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "net")
    processor = '{"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 16}}'
    (tmp_path / "net" / "preprocessor_config.json").write_text(processor)
    with pytest.raises(CompogenError, match=r"No output of the model matches.*--role encoder"):
        compogen.audit(tmp_path / "net", biased, tmp_path / "run")
    (found,) = compogen.audit(tmp_path / "net", biased, tmp_path / "run", role="encoder", settings={"steps": 2})
    assert found.fits["encoder"].dim == 8


def test_a_module_with_an_output_for_each_class_is_a_classifier(biased, tmp_path):
    model, settings = nn.Sequential(nn.Flatten(), nn.Linear(3 * 224 * 224, 2)), {"test_images": 4}
    settings |= {"size": 224, "normalisation": "none", "channels": "rgb", "crop": 0}
    with pytest.raises(CompogenError, match="--backbone DIR"):
        compogen.audit(model, biased, tmp_path / "run", settings=settings | {"backbone": tmp_path})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file, mask, thing, *rest: (file, mask, "cat", *rest), "one class alone, 'cat'"),
        (None, "several objects or none"),
    ],
)
def test_data_that_suits_no_classifier_is_refused(change, message, palette, imported, scenes, tmp_path):
    with pytest.raises(CompogenError, match=message):
        compogen.audit(palette(1, 0), imported(change) if change else scenes, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_settings_of_the_other_role_are_refused(palette, biased, tmp_path):
    with pytest.raises(CompogenError, match="grid is a setting for encoders"):
        compogen.audit(palette(1, 0), biased, tmp_path / "run", role="classifier", settings={"grid": 2})
    with pytest.raises(CompogenError, match="one at a time"):
        compogen.audit([palette(1, 0)[0], torch.nn.Identity()], biased, tmp_path / "run", role="classifier")


def test_even_samples_are_balanced_and_nested():
    classes = np.repeat([0, 1, 2], [50, 20, 3])
    small, large = (even_sample(np.arange(73), classes, most) for most in (13, 53))
    assert [np.bincount(classes[part]).tolist() for part in (small, large)] == [[5, 5, 3], [30, 20, 3]]
    assert set(small) < set(large)
