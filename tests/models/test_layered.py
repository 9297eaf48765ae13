import torch
from torch.nn import functional

from compogen.models.layered import GAIN, LayeredDecoder, LayeredShape
from compogen.models.windows import cut, paste


def test_cutting_equals_grid_sample():
    images, positions = torch.rand(2, 3, 9, 12), 4 * torch.randn(2, 2, 2)
    offsets = torch.cartesian_prod(torch.arange(5.0) - 2, torch.arange(5.0) - 2).view(5, 5, 2)
    for slot in range(2):
        grid = 2 * (positions[:, slot, None, None] + offsets) / torch.tensor([9, 12])
        expected = functional.grid_sample(images, grid.flip(-1), align_corners=False)
        torch.testing.assert_close(cut(images, positions, 5)[:, slot], expected)


def test_pasting_at_a_whole_pixel_copies_the_window():
    window = torch.rand(1, 1, 3, 4, 4)
    expected = torch.zeros(3, 10, 12)
    expected[:, 1:5, 7:11] = window[0, 0]
    torch.testing.assert_close(paste(window, torch.tensor([[[-2.0, 3.0]]]), (10, 12))[0, 0], expected)


def solid_decoder():
    """Opaque squares, whose brightness follows their appearance, on black."""
    shape = LayeredShape((8, 8), slots=3, dim=5, background_dim=2, window=4)
    decoder = LayeredDecoder(shape, hidden=8)
    decoder.backdrop.register_forward_hook(lambda _, inputs, image: 0 * image - 0.5)
    decoder.canvas = torch.nn.Linear(1, 4 * 16)
    with torch.no_grad():
        decoder.canvas.weight.copy_((torch.arange(64) < 48)[:, None])
        decoder.canvas.bias.copy_(torch.where(torch.arange(64) < 48, 0, 30))
    positions = torch.tensor([[[-1.0, -1.0], [1.0, 1.0]]]) / shape.pixels_per_unit
    return decoder, shape.join(torch.zeros(1, 2), positions, torch.tensor([[[0.9], [0.4]]]).logit() / GAIN)


def test_the_first_object_covers_the_second_and_both_cover_the_background():
    decoder, latent = solid_decoder()
    owner = torch.zeros(8, 8, dtype=torch.long)
    owner[3:7, 3:7] = 2
    owner[1:5, 1:5] = 1
    values, masks, area = decoder(latent)
    torch.testing.assert_close(values[0, 0], torch.tensor([0, 0.9, 0.4])[owner])
    torch.testing.assert_close(masks[0], functional.one_hot(owner).permute(2, 0, 1).float())
    torch.testing.assert_close(area, torch.tensor(32 / 64))


def test_a_subset_equals_those_pixels_of_the_whole_image():
    decoder, latent = solid_decoder()
    pixels = torch.tensor([9, 0, 54])
    torch.testing.assert_close(decoder(latent, pixels).values[0, 0], torch.tensor([0.9, 0, 0.4]))
