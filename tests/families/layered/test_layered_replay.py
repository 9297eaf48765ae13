import math

import pytest
import torch

from compogen.families.layered.training import APART, OVERLAPPING, Explanation, recombine, replay_terms, trade_shapes


def read_as(squares, images, objects):
    survey, layers = squares.encoder.survey(images), squares.decoder.layers(objects)
    return Explanation(survey, objects, layers, layers.gain(images, survey.backdrop))


def red_scenes(squares, count, schedule):
    latent = squares.latent(("red", 0, 0, 0))
    images = squares.decoder(latent).values
    seen = read_as(squares, images, squares.shape.split(latent)[1])
    return recombine(squares.encoder, squares.decoder, images, seen, count, schedule)


@pytest.mark.parametrize("schedule", [APART, OVERLAPPING])
def test_replayed_scenes_hold_the_real_objects_where_their_answers_say_and_nothing_else(squares, schedule):
    latent = torch.cat([squares.latent(("red", -8, -8, 0)), squares.latent(("blue", 6, 6, 0), ("green", -7, 3, 0))] * 8)
    images = squares.decoder(latent).values
    # The encoder also imagined a green object in each image of the red one. It explains nothing, and is never replayed.
    latent[::2] = squares.latent(("red", -8, -8, 0), ("green", 8, 8, 0))
    latent[1::2] = squares.latent(("blue", 6, 6, 0))
    seen = read_as(squares, images, squares.shape.split(latent)[1])

    targets = recombine(squares.encoder, squares.decoder, images, seen, 16, schedule)
    answers = squares.shape.join(targets.background, targets.objects)
    assert {name for answer in answers for name in squares.names(answer[None])} == {"red", "blue"}
    assert targets.objects.position.std() > 5
    wrong = (squares.decoder(answers).values - targets.images).abs().amax(dim=1) > 0.25
    assert wrong.float().mean() < 0.002


def test_overlapping_replay_targets_set_objects_side_by_side_and_bury_none(squares):
    apart, huddled = (red_scenes(squares, 400, schedule) for schedule in (APART, OVERLAPPING))

    def touching(targets):
        return (targets.layers.alpha.sum(dim=1) > 1.5).flatten(1).any(dim=1).float().mean()

    assert len(huddled.images) == 400 and touching(huddled) > 1.5 * touching(apart)
    shown = (huddled.layers.share * huddled.layers.alpha).sum(dim=(2, 3)) / huddled.layers.alpha.sum(dim=(2, 3))
    assert shown[huddled.objects.presence > 0].min() > 0.5


def test_a_camouflaged_object_that_was_faintly_read_is_not_taught_as_background(squares):
    latent = squares.latent(("red", 0, 0, 0))
    images, objects = squares.decoder(latent).values, squares.shape.split(latent)[1]
    seen = read_as(squares, images, objects._replace(presence=0.15 * objects.presence))
    unnoticed = seen.survey.backdrop._replace(odds=torch.full_like(seen.survey.backdrop.odds, 9))
    seen = seen._replace(survey=seen.survey._replace(backdrop=unnoticed))
    targets = recombine(squares.encoder, squares.decoder, images, seen, 8, OVERLAPPING)
    assert ((targets.images - 0.5).abs() * (targets.layers.cover == 0)).max() < 0.01


def test_an_object_read_at_a_false_peak_costs_as_much_as_one_in_an_empty_slot(squares):
    targets = red_scenes(squares, 4, APART)
    targets = targets._replace(objects=targets.objects._replace(presence=torch.zeros(4, 3)))
    last = squares.encoder.reader[-1][-1]
    last.weight.data[-2], last.bias.data[-2] = 0, -1  # even odds of presence, wherever it looks
    plain, taught = (
        replay_terms(squares.encoder, targets, schedule)["absence"].item() for schedule in (APART, OVERLAPPING)
    )
    assert (plain, taught) == pytest.approx((math.log(2), math.log(2) * 4 / 3))


def test_only_objects_of_one_outline_trade_shapes_and_each_keeps_its_texture(squares):
    objects = squares.shape.split(squares.latent(("red", 0, 0, 0), ("green", 0, 0, 0), ("blue", 0, 0, 0)))[1]
    objects.appearance[..., 3:] = torch.randn(1, 3, 2)
    squares.decoder.outline.weight.data[:72, 2] = -20  # blue squares lose their upper half
    traded, _ = trade_shapes(squares.decoder, objects, torch.tensor(1.0))
    assert torch.equal(traded[..., :3], objects.appearance[:, [1, 0, 2], :3])
    assert torch.equal(traded[..., 3:], objects.appearance[..., 3:])
