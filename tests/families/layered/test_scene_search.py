import pytest
import torch

from compogen.families.layered.search import SceneSearch, surprise
from compogen.interfaces.image_config import SearchConfig
from compogen.interfaces.parts import LayersConfig
from compogen.inversion.familiarity import worst_region
from compogen.inversion.searching import SlotPrior

TRUTH = ("red", -8, -8, 0), ("blue", 6, 6, 2), ("green", 6, 2, -2)
MISTAKES = {
    "none": TRUTH,
    "misplaced": (("red", -9, -7, 0), *TRUTH[1:]),
    "misnamed": (("green", -8, -8, 0), *TRUTH[1:]),
    "missed": TRUTH[1:],
    "found twice": (TRUTH[1], *TRUTH[1:]),
    "imagined": (("blue", -8, 9, 0), *TRUTH[1:]),
    "behind": (TRUTH[0], ("blue", 6, 6, -4), ("green", 6, 2, 4)),
}


def prior(squares, known=TRUTH):
    return SlotPrior(squares.latent(*known)[0, 1:].expand(4, -1, -1), squares.decoder)


def searched(squares, guesses, truth=TRUTH, steps=20, tolerance=0.0):
    images = squares.decoder(squares.latent(*truth)).values.detach().expand(len(guesses), -1, -1, -1)
    start = torch.cat([squares.latent(*guess) for guess in guesses])
    settings = SearchConfig(steps=steps, learning_rate=0.15, prior_weight=0.5, proposals=16)
    search = SceneSearch(squares.encoder, squares.decoder, prior(squares), settings, LayersConfig(), tolerance)
    return images, search(images, start)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_kind_of_mistake_is_repaired(squares, mistake):
    images, found = searched(squares, [MISTAKES[mistake]], steps=40)
    assert (squares.decoder(found).values - images).abs().mean() < 0.002
    assert sorted(squares.names(found)) == ["blue", "green", "red"]


def test_a_spare_slot_is_emptied(squares):
    assert squares.names(searched(squares, [MISTAKES["imagined"]], truth=TRUTH[1:2])[1]) == ["blue"]


def test_an_image_gets_the_same_answer_in_any_batch(squares):
    guesses = [MISTAKES[name] for name in ("none", "misnamed", "misplaced")]
    alone = torch.cat([searched(squares, [guess])[1] for guess in guesses])
    together = searched(squares, guesses)[1]
    torch.testing.assert_close(squares.decoder(together).values, squares.decoder(alone).values, atol=0.02, rtol=0)


def test_an_image_within_the_tolerance_is_left_alone(squares):
    assert torch.equal(searched(squares, [MISTAKES["missed"]], tolerance=1.0)[1], squares.latent(*MISTAKES["missed"]))


def test_a_missed_or_misnamed_object_is_surprising_and_the_truth_is_not(squares):
    latents = torch.cat([squares.latent(*MISTAKES[name]) for name in ("none", "missed", "misnamed")])
    images = squares.decoder(latents[[0, 0, 0]]).values
    right, missed, misnamed = surprise(squares.decoder, prior(squares), latents, images).tolist()
    assert right < 0.15 and missed == pytest.approx(36 / 64, abs=0.02) and misnamed > 0.5


def test_a_well_painted_object_is_surprising_if_training_showed_nothing_like_it(squares):
    latent = squares.latent(TRUTH[0])
    known, new = (
        surprise(squares.decoder, prior(squares, seen), latent, squares.decoder(latent).values)
        for seen in (TRUTH, TRUTH[1:])
    )
    assert (new - known).item() == pytest.approx(3 / 5)  # the three of five dimensions that are not shared


def test_any_decoders_surprise_is_the_error_of_its_worst_region():
    images = torch.zeros(1, 3, 16, 16)
    images[..., 4:8, 8:10] = 0.5
    assert worst_region(images.square().mean(dim=1, keepdim=True)).item() == pytest.approx(0.25 / 2)
