import pytest
import torch
from torch import nn

from compogen.nn.world_model import ActionCode, GraphDynamics, MlpDynamics, TransformerDynamics, WorldModel


@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("training", [True, False])
def test_a_transformer_sees_every_slot_of_the_past_and_none_of_the_future(slots, training):
    dynamics = TransformerDynamics(slots, 2, 3, width=8, depth=2, heads=2, context=4).train(training)
    inputs = torch.randn(2, 4, slots, 5)
    with torch.no_grad():  # in evaluation, torch takes a fast path of its own
        before = dynamics(*inputs.split([2, 3], dim=-1))
        for value in 0, 4:  # of the latent, then of the action
            changed = inputs.clone()
            changed[0, 2, -1, value] += 1
            moved = (dynamics(*changed.split([2, 3], dim=-1)) - before).abs().amax(dim=-1) > 1e-6
            assert moved[0, 2:].all() and not moved[0, :2].any() and not moved[1].any()
        torch.testing.assert_close(dynamics(*inputs[:, :2].split([2, 3], dim=-1)), before[:, :2])


@pytest.mark.parametrize("slots", [1, 2, 4])
def test_the_graph_network_equals_a_loop_over_edges(slots):
    dynamics, latents, actions = GraphDynamics(slots, 2, 3, 8), torch.randn(2, 3, slots, 2), torch.randn(2, 3, slots, 3)
    found = dynamics(latents, actions)
    for slot, own in enumerate(latents.unbind(2)):
        others = [other for index, other in enumerate(latents.unbind(2)) if index != slot]
        received = sum((dynamics.message(torch.cat([own, other], -1)) for other in others), torch.zeros(2, 3, 8))
        expected = own + dynamics.change(torch.cat([own, actions[:, :, slot], received], -1))
        torch.testing.assert_close(found[:, :, slot], expected)


def test_a_normalised_mlp_begins_by_predicting_no_change_and_then_ignores_a_shift_of_the_code():
    dynamics, latents, actions = MlpDynamics(2, 0, 8, batch_norm=True), torch.randn(5, 3, 1, 2), torch.empty(5, 3, 1, 0)
    assert dynamics(latents, actions).equal(latents)
    nn.init.normal_(dynamics.change[-1].weight)
    assert not dynamics(latents, actions).equal(latents)
    torch.testing.assert_close(dynamics(latents + 3, actions) - 3, dynamics(latents, actions), atol=1e-3, rtol=0)


def test_an_objects_action_goes_to_its_slot_alone():
    code = ActionCode(slots=4, count=6, per_slot=2)(torch.tensor([[3]]))
    assert code[0, 0].tolist() == [[0, 0], [0, 1], [0, 0], [0, 0]]
    assert ActionCode(slots=2, count=3)(torch.tensor([[2]]))[0, 0].tolist() == [[0, 0, 1]] * 2


def test_continuous_actions_lose_their_units():
    code, actions = ActionCode(slots=1, values=2), torch.tensor([[100.0, 7.0], [300.0, 7.0]])
    code.standardise(actions)
    assert code(actions[None])[0, :, 0].tolist() == [[-1, 0], [1, 0]]


def test_a_rollout_feeds_on_its_own_predictions_with_each_action_in_turn():
    model = WorldModel(nn.Identity(), ActionCode(1, count=4), MlpDynamics(2, 4, 8))
    latent, actions = torch.randn(3, 1, 1, 2), torch.randint(4, (3, 5))
    found = model.rollout(latent, actions)
    assert found.shape == (3, 5, 1, 2)
    for step in range(5):
        latent = model.predict(latent, actions[:, step : step + 1])
        torch.testing.assert_close(found[:, step], latent[:, 0])


def test_a_rollout_slides_its_context():
    model = WorldModel(nn.Identity(), ActionCode(1, count=4), TransformerDynamics(1, 2, 4, 8, 1, 2, context=3))
    seen, actions = torch.randn(2, 2, 1, 2), torch.randint(4, (2, 5))
    latents = torch.cat([seen, model.rollout(seen, actions)], dim=1)
    assert latents.shape[1] == 6
    torch.testing.assert_close(latents[:, 2], model.predict(seen, actions[:, :2])[:, -1])
    torch.testing.assert_close(latents[:, 5], model.predict(latents[:, 2:5], actions[:, 2:5])[:, -1])
