import torch
from torch import nn

import compogen
from compogen.auditing.models.lora import adapted
from compogen.auditing.models.opening import open_classifier
from compogen.support.threads import in_threads
from tests.auditing.context.conftest import biased, imported, own_masks, palette, squares_table  # noqa: F401


def test_a_classifier_runs_tunes_and_saves_on_the_card_as_on_the_cpu(float32, scenes, tmp_path):
    body = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Tanh(), nn.Conv2d(8, 8, 3), nn.AdaptiveAvgPool2d(1)]
    model = nn.Sequential(*body, nn.Flatten(), nn.Linear(8, 3))
    pictures, close = [scenes.picture(index) for index in range(4)], {"atol": 1e-4, "rtol": 1e-4}
    cpu, card = (open_classifier(model, scenes, torch.device(name), size=16) for name in ("cpu", "cuda"))
    assert model[0].weight.is_cpu
    torch.testing.assert_close(list(in_threads(card, [pictures])), [cpu(pictures)], **close)

    wrapped = open_classifier(model.eval().forward, scenes, torch.device("cuda"), size=16)
    torch.testing.assert_close(wrapped(pictures).logits, cpu(pictures).logits, **close)

    tuned = adapted(card, card.layer)
    images = tuned.prepare(pictures)
    tuned(images).square().sum().backward()
    torch.optim.Adam(tuned.parameters(), 0.05).step()
    merged = tuned.merged()
    assert merged.fingerprint != card.fingerprint
    exec(merged.save(tmp_path / "model", merged.layer), {"model": model})
    torch.testing.assert_close(model(images), tuned(images).cpu(), **close)


def test_an_audit_and_a_repair_with_lora_run_on_the_card(palette, biased, own_masks, tmp_path):  # noqa: F811
    (audit,) = compogen.audit(palette(1, 1), biased, tmp_path / "audit", settings=own_masks, device="cuda")
    settings = own_masks | {"scenes": 48, "lora": True, "steps": 4}
    done = compogen.repair(palette(1, 1), biased, tmp_path / "repair", settings=settings, device="cuda")
    worst = [done.score("test", "accuracy/worst-group", method).value for method in ("classifier", "repaired")]
    assert audit.leans and worst == [0, 1]
