import pytest
from torch import nn

from compogen.families.layered.decoder import LayeredDecoder, LayeredShape
from compogen.nn.cross_attention import CrossAttentionDecoder, CrossAttentionShape


@pytest.fixture
def attending():
    """A tiny cross-attention decoder in float64, for latents of 4 dimensions."""
    shape = CrossAttentionShape((3, 3), dim=4, width=6, heads=2, head_dim=3, slot_hidden=8, depth=1)
    return CrossAttentionDecoder(shape).double()


@pytest.fixture
def layered():
    """A tiny layered decoder in float64, for 2 slots of 4 dimensions that are spread over its own 11."""
    shape = LayeredShape((5, 5), slots=2, dim=11, texture_dim=2, background_dim=2, window=4, canvas=4)
    spread = nn.Linear(4, 11)
    spread.weight.data[4], spread.bias.data[4] = 0, 0.8  # present
    return nn.Sequential(spread, LayeredDecoder(shape, hidden=8)).double()


@pytest.fixture(params=["attending", "layered"])
def decoder(request):
    return request.getfixturevalue(request.param)
