import pytest

from compogen.models.cross_attention import CrossAttentionDecoder, CrossAttentionShape
from compogen.models.layered import LayeredDecoder, LayeredShape


@pytest.fixture
def attending():
    """A tiny cross-attention decoder in float64, for latents of 4 dimensions."""
    shape = CrossAttentionShape((3, 3), dim=4, width=6, heads=2, head_dim=3, slot_hidden=8, depth=1)
    return CrossAttentionDecoder(shape).double()


@pytest.fixture
def layered():
    """A tiny layered decoder in float64, for 2 slots of 4 dimensions."""
    return LayeredDecoder(LayeredShape((5, 5), slots=2, dim=4, background_dim=1, window=3), hidden=8).double()


@pytest.fixture(params=["attending", "layered"])
def decoder(request):
    return request.getfixturevalue(request.param)
