import pytest
import torch

from compogen.nn.layers import ConvEncoder, Convolution
from compogen.nn.world_model import ACTION_GAIN, ActionCode, MlpDynamics, WorldModel, smooth


@pytest.mark.parametrize(
    ("actions", "gain"), [(ActionCode(1, count=20), ACTION_GAIN), (ActionCode(1, values=20), 1), (ActionCode(1), 1)]
)
def test_hidden_layers_start_at_hes_scale_and_discrete_actions_above_it(actions, gain):
    torch.manual_seed(0)
    encoder = ConvEncoder((3, 20, 20), [Convolution(8, 5, 5)], 128, 50)
    model = WorldModel(encoder, actions, MlpDynamics(50, actions.width, 256))
    output = encoder.head[-1].weight.clone()
    smooth(model)

    first = model.dynamics.change[0].weight.detach()
    he = (2 / first.shape[1]) ** 0.5
    assert first[:, :30].std() == pytest.approx(he, rel=0.05)
    assert first[:, -20:].std() == pytest.approx(gain * he, rel=0.05)
    assert encoder.head[2].weight.detach().std() == pytest.approx(1 / 8, rel=0.05)
    assert encoder.head[-1].weight.equal(output)
