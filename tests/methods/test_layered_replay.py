import torch

from compogen.methods.layered import Explanation
from compogen.methods.layered_replay import recombine


def test_replayed_scenes_hold_the_real_objects_where_their_answers_say_and_nothing_else(squares):
    latent = torch.cat([squares.latent(("red", -8, -8, 0)), squares.latent(("blue", 6, 6, 0), ("green", -7, 3, 0))] * 8)
    images = squares.decoder(latent).values
    # The encoder also imagined a green object in each image of the red one. It explains nothing, and is never replayed.
    latent[::2] = squares.latent(("red", -8, -8, 0), ("green", 8, 8, 0))
    latent[1::2] = squares.latent(("blue", 6, 6, 0))
    survey, objects = squares.encoder.survey(images), squares.shape.split(latent)[1]
    layers = squares.decoder.layers(objects)
    seen = Explanation(survey, objects, layers, layers.gain(images, survey.backdrop))

    lesson = recombine(squares.encoder, squares.decoder, images, seen, 16)
    answers = squares.shape.join(lesson.background, lesson.objects)
    assert {name for answer in answers for name in squares.names(answer[None])} == {"red", "blue"}
    assert lesson.objects.position.std() > 5
    wrong = (squares.decoder(answers).values - lesson.images).abs().amax(dim=1) > 0.25
    assert wrong.float().mean() < 0.002
