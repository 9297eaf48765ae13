import math

import pytest
import torch

from compogen.families.layered.loss import Explanation, trade_shapes
from compogen.families.layered.replay import APART, OVERLAPPING, lesson_terms, recombine


def read_as(squares, images, objects):
    survey, layers = squares.encoder.survey(images), squares.decoder.layers(objects)
    return Explanation(survey, objects, layers, layers.gain(images, survey.backdrop))


def red_scenes(squares, count, course):
    latent = squares.latent(("red", 0, 0, 0))
    images = squares.decoder(latent).values
    seen = read_as(squares, images, squares.shape.split(latent)[1])
    return recombine(squares.encoder, squares.decoder, images, seen, count, course)


@pytest.mark.parametrize("course", [APART, OVERLAPPING])
def test_replayed_scenes_hold_the_real_objects_where_their_answers_say_and_nothing_else(squares, course):
    latent = torch.cat([squares.latent(("red", -8, -8, 0)), squares.latent(("blue", 6, 6, 0), ("green", -7, 3, 0))] * 8)
    images = squares.decoder(latent).values
    # The encoder also imagined a green object in each image of the red one. It explains nothing, and is never replayed.
    latent[::2] = squares.latent(("red", -8, -8, 0), ("green", 8, 8, 0))
    latent[1::2] = squares.latent(("blue", 6, 6, 0))
    seen = read_as(squares, images, squares.shape.split(latent)[1])

    lesson = recombine(squares.encoder, squares.decoder, images, seen, 16, course)
    answers = squares.shape.join(lesson.background, lesson.objects)
    assert {name for answer in answers for name in squares.names(answer[None])} == {"red", "blue"}
    assert lesson.objects.position.std() > 5
    wrong = (squares.decoder(answers).values - lesson.images).abs().amax(dim=1) > 0.25
    assert wrong.float().mean() < 0.002


def test_overlapping_lessons_set_objects_side_by_side_and_bury_none(squares):
    apart, huddled = (red_scenes(squares, 400, course) for course in (APART, OVERLAPPING))

    def touching(lesson):
        return (lesson.layers.alpha.sum(dim=1) > 1.5).flatten(1).any(dim=1).float().mean()

    assert len(huddled.images) == 400 and touching(huddled) > 1.5 * touching(apart)
    shown = (huddled.layers.share * huddled.layers.alpha).sum(dim=(2, 3)) / huddled.layers.alpha.sum(dim=(2, 3))
    assert shown[huddled.objects.presence > 0].min() > 0.5


def test_a_camouflaged_object_that_was_faintly_read_is_not_taught_as_background(squares):
    latent = squares.latent(("red", 0, 0, 0))
    images, objects = squares.decoder(latent).values, squares.shape.split(latent)[1]
    seen = read_as(squares, images, objects._replace(presence=0.15 * objects.presence))
    unnoticed = seen.survey.backdrop._replace(odds=torch.full_like(seen.survey.backdrop.odds, 9))
    seen = seen._replace(survey=seen.survey._replace(backdrop=unnoticed))
    lesson = recombine(squares.encoder, squares.decoder, images, seen, 8, OVERLAPPING)
    assert ((lesson.images - 0.5).abs() * (lesson.layers.cover == 0)).max() < 0.01


def test_an_object_read_at_a_false_peak_costs_as_much_as_one_in_an_empty_slot(squares):
    lesson = red_scenes(squares, 4, APART)
    lesson = lesson._replace(objects=lesson.objects._replace(presence=torch.zeros(4, 3)))
    last = squares.encoder.reader[-1][-1]
    last.weight.data[-2], last.bias.data[-2] = 0, -1  # even odds of presence, wherever it looks
    plain, taught = (lesson_terms(squares.encoder, lesson, course)["absence"].item() for course in (APART, OVERLAPPING))
    assert (plain, taught) == pytest.approx((math.log(2), math.log(2) * 4 / 3))


def test_only_objects_of_one_outline_trade_shapes_and_each_keeps_its_texture(squares):
    objects = squares.shape.split(squares.latent(("red", 0, 0, 0), ("green", 0, 0, 0), ("blue", 0, 0, 0)))[1]
    objects.appearance[..., 3:] = torch.randn(1, 3, 2)
    squares.decoder.outline.weight.data[:72, 2] = -20  # blue squares lose their upper half
    traded, _ = trade_shapes(squares.decoder, objects, torch.tensor(1.0))
    assert torch.equal(traded[..., :3], objects.appearance[:, [1, 0, 2], :3])
    assert torch.equal(traded[..., 3:], objects.appearance[..., 3:])
