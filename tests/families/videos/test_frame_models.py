import pytest
import torch

from compogen import CompogenError
from compogen.families.autoencoders import BroadcastDecoder
from compogen.nn.layers import ConvDecoder, ConvEncoder, Convolution, Transposed

LAYERS = [Convolution(4, 5, 3, 1), Convolution(4, 3, 2)]


@pytest.mark.parametrize("frame", [(3, 20, 20), (6, 21, 25), (3, 22, 50)])
def test_the_transposed_decoder_gives_back_the_frames_shape(frame):
    latent = ConvEncoder(frame, LAYERS, 8, 5)(torch.rand(2, *frame))
    assert latent.shape == (2, 1, 5)
    assert ConvDecoder(frame, LAYERS, 8, 5)(latent).values.shape == (2, *frame)


@pytest.mark.parametrize("kernel", [1, 3])
def test_tiling_by_a_matrix_product_equals_the_transposed_convolution(kernel):
    layer, maps = Transposed(4, 2, kernel, kernel), torch.randn(2, 4, 3, 5)
    torch.testing.assert_close(layer(maps), torch.conv_transpose2d(maps, layer.weight, layer.bias, kernel))


def test_memory_order_does_not_change_a_code():
    encoder, images = ConvEncoder((3, 20, 26), LAYERS, 8, 5), torch.rand(2, 3, 20, 26)
    torch.testing.assert_close(encoder(images), encoder(images.contiguous(memory_format=torch.channels_last)))


def test_frames_too_small_for_the_convolutions():
    with pytest.raises(CompogenError, match="--resolution"):
        ConvEncoder((3, 6, 6), LAYERS, 8, 5)


def test_the_broadcast_decoder_shares_each_pixel_among_slots_in_any_order():
    decoder = BroadcastDecoder((3, 21, 26), [Convolution(4, 5, 2), Convolution(4, 4, 4)], 5)
    latent = torch.randn(2, 3, 5)
    values, masks, _ = decoder(latent)
    torch.testing.assert_close(masks.sum(dim=1), torch.ones(2, 21, 26))
    torch.testing.assert_close(decoder(latent.flip(1)).values, values)
    torch.testing.assert_close(decoder(latent.flip(1)).masks, masks.flip(1))
