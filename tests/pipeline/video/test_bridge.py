import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import compogen
from compogen import CompogenError
from compogen.families.layered.dynamics import SlotOrder, _choose_identities
from compogen.metrics import object_separability, rank_predictions
from compogen.nn.world_model import ActionCode
from compogen.pipeline.scoring.small_videos import unseen_pairs
from compogen.worlds.video.grid import Habitats
from compogen.worlds.video.world import write_world

SMALL = {"images": {"training.batch": 4, "replay.real": 4, "search.steps": 1, "search.proposals": 1}, "horizon": 2}


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)


@pytest.fixture(scope="module")
def habitats(tmp_path_factory):
    return write_world(Habitats(20), tmp_path_factory.mktemp("habitats") / "data", size=2, held_out=4, pairs=30)


def values(rows):
    return {(row["method"], row["split"], row["metric"]): row["value"] for row in rows}


def test_slots_take_the_order_of_their_identities():
    order = SlotOrder(3, 8)
    order.identities.copy_(torch.eye(3))
    objects = torch.cat([torch.randn(3, 5), torch.eye(3)], dim=1)
    background = torch.randn(1, 8)
    shuffled = torch.stack([torch.cat([background, objects[places]]) for places in ([1, 2, 0], [2, 1, 0])])
    assert torch.equal(order(shuffled), torch.cat([objects, background]).expand(2, -1, -1))


def test_the_object_that_an_action_moves_takes_its_slot():
    torch.manual_seed(0)
    actions, looks = torch.randint(12, (60,)), torch.eye(3)[[2, 0, 1]]
    places = torch.nn.functional.one_hot(torch.cat([torch.tensor([0]), actions // 4]), 3).cumsum(dim=0)
    objects = torch.cat([places[..., None].expand(-1, -1, 5), looks.expand(61, -1, -1)], dim=-1)
    latents = torch.cat([torch.zeros(61, 1, 8), torch.stack([one[torch.randperm(3)] for one in objects])], dim=1)
    network = SimpleNamespace(action_code=ActionCode(4, 12, per_slot=4))
    model = SimpleNamespace(order=SlotOrder(3, 8), network=network, batch=16)
    _choose_identities(model, latents, np.arange(60), actions.numpy())
    torch.testing.assert_close(model.order.identities, looks)


def test_unseen_pairs_name_the_object_that_moved(habitats):
    pairs, first = unseen_pairs(habitats), habitats.offsets[habitats.splits["ood"][0]]
    assert len(pairs.objects) > 10
    for before, after, moved in zip(pairs.before, pairs.after, pairs.objects, strict=True):
        at = next(
            at
            for at in range(first, len(habitats.frames) - 1)
            if np.array_equal(habitats.frames[at : at + 2], [before, after])
        )
        assert np.flatnonzero((habitats.states[at] != habitats.states[at + 1]).any(axis=1)).tolist() == [moved]


def test_unseen_pairs_are_scored_by_the_probe_of_the_seen_ones():
    objects = np.arange(90) % 3
    changes = np.eye(3)[objects]
    swapped = object_separability(changes, objects, unseen=(changes[:, [1, 0, 2]], objects))
    assert (swapped.accuracy, swapped.unseen_accuracy) == (1, pytest.approx(1 / 3))


@pytest.mark.usefixtures("blank_figures")
def test_any_model_is_scored_on_both_splits(habitats, tmp_path):
    found = values(compogen.learn(habitats, tmp_path, preset="cswm", steps=3, settings={"candidates": 4}))
    model, starts = compogen.load(tmp_path), habitats.offsets[habitats.splits["ood"]]
    first, last = model.encode(habitats.frames[starts]), model.encode(habitats.frames[starts + 10])
    assert found["no-dynamics", "ood", "mrr/10"] == pytest.approx(rank_predictions(first, last).mrr)
    assert {split for _, split, metric in found if metric in ("separability", "hits@1/1")} == {"id", "ood"}
    with pytest.raises(CompogenError, match="layered-dynamics"):
        compogen.replay_run(tmp_path)


@pytest.mark.usefixtures("blank_figures")
def test_the_layered_model_is_scored_before_and_after_each_repair(habitats, blanked, tmp_path):
    found = values(compogen.learn(habitats, tmp_path / "run", preset="layered-dynamics", steps=10, settings=SMALL))
    for method in "encoder", "search", "replay", "replay+search":
        assert all((method, split, metric) in found for split in ("id", "ood") for metric in ("mrr/2", "fg-ari"))
    clips = habitats.offsets[habitats.splits["ood"]][:, None] + np.arange(3)
    before, after = (compogen.load(tmp_path / "run", stage=stage) for stage in ("train", None))
    predicted = after.rollout(habitats.frames[clips[:, :1]], habitats.actions[clips[:, :2]])
    assert after.decode(predicted).shape == (4, 2, 16, 16, 3)
    assert not torch.equal(before.encode(habitats.frames[:2]), after.encode(habitats.frames[:2]))

    blind = blanked(habitats, frames=habitats.offsets[habitats.splits["id"][0]], masks=0, states=0)
    compogen.train("layered-dynamics", blind, tmp_path / "blind", steps=10, settings=SMALL)
    for name in "train.safetensors", "images/train.safetensors":
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "blind" / name).read_bytes()
