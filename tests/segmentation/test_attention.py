import numpy as np
import pytest
import torch
from PIL import Image
from scipy.cluster.vq import kmeans

from compogen.backbones.patches import Backbone, Patches
from compogen.runs.segmentation_config import ForegroundConfig, GroupingConfig, PatchesConfig, SearchConfig
from compogen.segmentation.attention import fit_head, foreground, group, guess_foreground, moments
from compogen.segmentation.encoder import scene_grid
from compogen.segmentation.search import MaskSearch, k_means, smoothed, winners
from compogen.support.threads import Gatherer, in_threads

FOREGROUND = ForegroundConfig()


def patches_of(regions, kinds=None, attended=None):
    """What an ideal backbone would see, for regions [row, column]. Regions of one kind have the same features."""
    flat = regions.flatten()
    kinds = flat if kinds is None else kinds.flatten()
    features = torch.eye(8)[kinds] + 0.02 * torch.randn(len(flat), 8)
    noise = 0.01 * torch.rand(len(flat), len(flat))
    distances = (0.05 + 0.5 * (flat[:, None] != flat) + noise + noise.T).fill_diagonal_(0)
    attention = torch.where(flat > 0 if attended is None else attended.flatten(), 1.0, -2.0)
    return Patches(features.mean(dim=0), features.unflatten(0, regions.shape), distances, attention, features[:, :0])


def boxes(*corners):
    regions = torch.zeros(16, 20, dtype=torch.long)
    for number, (top, left, bottom, right) in enumerate(corners, start=1):
        regions[top:bottom, left:right] = number
    return regions


def grouped(patches, slots=7):
    return group(patches, guess_foreground(patches, FOREGROUND), slots, GroupingConfig())[0]


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_picture_gets_as_many_slots_as_it_has_objects_even_if_they_are_touching_twins(count):
    regions = boxes(*[(2, 2, 12, 8), (2, 8, 10, 13), (3, 13, 8, 17)][:count])
    assert torch.equal(grouped(patches_of(regions, kinds=regions.clamp(max=1))), regions)


def test_with_too_few_slots_the_smallest_object_joins_the_background():
    regions = boxes((2, 2, 12, 8), (2, 9, 10, 13), (3, 14, 6, 17))
    assert torch.equal(grouped(patches_of(regions), slots=3), regions % 3)


def test_twins_that_stand_apart_are_two_objects_even_if_the_backbone_takes_them_for_one():
    regions = boxes((2, 2, 12, 8), (3, 12, 10, 17))
    assert torch.equal(grouped(patches_of(regions.clamp(max=1))), regions)
    assert torch.equal(grouped(patches_of(regions.clamp(max=1)), slots=2), regions.clamp(max=1))


def test_parts_with_no_seam_between_them_are_one_object():
    regions = boxes((2, 3, 8, 15), (8, 3, 13, 15))
    patches, near = patches_of(regions), (boxes((7, 3, 9, 15)) > 0).flatten()
    patches.distances[near[:, None] & near & (patches.distances > 0.5)] = 0.1
    assert torch.equal(grouped(patches), regions.clamp(max=1))


def test_the_head_finds_an_object_that_its_own_pictures_guess_misses():
    pictures = [patches_of(boxes((top, 4, top + 6, 12))) for top in range(1, 8)]
    regions = boxes((2, 2, 8, 8), (9, 10, 14, 17))
    distracted = patches_of(regions, attended=regions == 2)
    head = fit_head((moments(one, FOREGROUND) for one in pictures), FOREGROUND)
    assert foreground(distracted, None, FOREGROUND)[regions.flatten() == 1].max() < 0.5
    assert torch.equal(foreground(distracted, head, FOREGROUND) > 0.5, regions.flatten() == 1)


def test_search_pulls_a_mask_with_a_halo_onto_its_object():
    rows, columns = np.indices((96, 96))
    disc = np.hypot(rows - 48, columns - 48) < 24
    pixels = np.where(disc[..., None], (200, 40, 40), (40, 120, 60)) + np.random.default_rng(0).integers(
        0, 9, (96, 96, 3)
    )
    guess = torch.from_numpy(np.hypot(rows - 48, columns - 48) < 27).float()
    masks = MaskSearch(torch.from_numpy(pixels)[None], SearchConfig())(torch.stack([1 - guess, guess])[None])[0]
    assert torch.allclose(masks.sum(dim=0), torch.ones(96, 96), atol=1e-4)
    assert (winners(masks).numpy() != disc).sum() < (guess.numpy() != disc).sum() / 10


@pytest.mark.parametrize(
    ("size", "grid"),
    [
        ((640, 480), (24, 32)),
        ((20, 20), (16, 16)),
        ((8000, 6000), (24, 32)),
        ((9000, 30), (2, 338)),
        ((1, 900), (128, 2)),
    ],
)
def test_the_grid_keeps_the_pictures_shape_within_the_budget(size, grid):
    assert scene_grid(Image.new("1", size), PatchesConfig()) == grid


@pytest.mark.parametrize("family", ["Dinov2", "Dinov2WithRegisters"])
def test_our_pass_through_the_backbone_is_transformers_own(checkpoint, family):
    import transformers

    folder, pixels = checkpoint(family), np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
    plain = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager")
    inputs = (torch.from_numpy(pixels) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    wanted = plain(inputs.permute(2, 0, 1)[None], output_attentions=True)
    backbone = Backbone(folder, torch.device("cpu"))
    patches = backbone.patches(Image.fromarray(pixels), (3, 5), (1,), 0.15)
    summary, features = backbone.encode(Image.fromarray(pixels), (3, 5), torch.ones(3, 5, dtype=torch.bool))
    tokens = wanted.last_hidden_state[0]
    for found in (
        torch.cat([summary[None], features]),
        torch.cat([patches.summary[None], patches.features.flatten(0, 1)]),
    ):
        assert torch.allclose(found.float(), torch.cat([tokens[:1], tokens[-15:]]), atol=5e-3)
    attention = wanted.attentions[-1][0, :, 0, -15:]
    shares = (attention / attention.sum(dim=1, keepdim=True)).mean(dim=0)
    assert torch.allclose(patches.attention.float(), (15 * shares).log(), atol=1e-4)


def test_patches_that_are_not_shown_change_nothing(checkpoint):
    backbone, shown = Backbone(checkpoint("Dinov2"), torch.device("cpu")), torch.eye(3, dtype=torch.bool)
    first, second = np.random.default_rng(0).integers(0, 256, (2, 12, 12, 3), dtype=np.uint8)
    second = np.where(np.kron(shown, np.ones((4, 4)))[..., None], first, second)
    one, other = (backbone.encode(Image.fromarray(pixels), (3, 3), shown) for pixels in (first, second))
    assert torch.equal(one[0], other[0]) and len(one[1]) == 3


def test_winners_and_smoothing_are_torchs_own():
    masks = torch.randint(4, (5, 9, 7), generator=torch.Generator().manual_seed(0)).float()  # with many ties
    assert torch.equal(winners(masks), masks.argmax(dim=0).byte())
    box = torch.nn.AvgPool2d(3, 1, 1, count_include_pad=False)
    torch.testing.assert_close(smoothed(masks), box(box(masks)))


def test_k_means_of_a_batch_is_scipys_of_each():
    points = torch.rand(3, 500, 4) ** torch.tensor([1, 3, 9])[:, None, None]
    points[2, :250] = 0  # so that some centres start alike, and are dropped
    for own, centres in zip(points.numpy(), k_means(points, 6), strict=True):
        expected = kmeans(own, own[np.linspace(0, 499, 6).astype(int)], thresh=1e-3)[0]
        np.testing.assert_allclose(centres[centres[:, 0] <= 1], expected, atol=1e-5)


def test_images_of_one_shape_come_out_of_a_batch_as_they_do_alone(checkpoint):
    alone, batching = (Backbone(folder, torch.device("cpu")) for folder in [checkpoint("Dinov2WithRegisters")] * 2)
    batching._gather = Gatherer()  # as on a GPU
    images = [Image.fromarray(one) for one in np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)]

    def seen(backbone, number):
        grid, shown = [(3, 4), (4, 3)][number % 2], torch.arange(12).roll(number) < 5
        return *backbone.patches(images[number], grid, (1,), 0.15, (1,)), *backbone.encode(images[number], grid, shown)

    for number, together in enumerate(in_threads(lambda number: seen(batching, number), range(12), 12)):
        torch.testing.assert_close(together, seen(alone, number), atol=5e-3, rtol=1e-2)
