"""Ten backgrounds, each with features coarse enough to show at 32 pixels."""

import numpy as np
from PIL import Image, ImageColor, ImageDraw

SIDE = 448  # twice the largest scene

Rng = np.random.Generator


def _coordinates() -> tuple[np.ndarray, np.ndarray]:
    y, x = np.indices((SIDE, SIDE), dtype=np.float32) / SIDE
    return x, y


def _noise(rng: Rng, across: int, down: int | None = None) -> np.ndarray:
    """Smooth values of about 0 to 1, with that many bumps."""
    coarse = Image.fromarray(rng.random((down or across, across), dtype=np.float32))
    return np.asarray(coarse.resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def _shade(values: np.ndarray, *colours: str) -> Image.Image:
    """Map values of 0 to 1 through a gradient."""
    stops = np.array([ImageColor.getrgb(colour) for colour in colours]).T
    table = np.stack([np.interp(np.arange(256), np.linspace(0, 255, len(colours)), stop) for stop in stops], axis=1)
    return Image.fromarray(table.astype(np.uint8)[(values.clip(0, 1) * 255).astype(np.uint8)])


def _scatter(rng: Rng, across: int) -> list[list[float]]:
    """Points in pixels, one in each cell of a grid."""
    grid = np.indices((across, across)).reshape(2, -1).T
    return ((grid + rng.uniform(0.1, 0.9, grid.shape)) * SIDE / across).tolist()


def bricks(rng: Rng) -> Image.Image:
    x, y = _coordinates()
    row, down = np.divmod(y * 6, 1)
    column, along = np.divmod(x * 3 + row % 2 / 2 + 0.2, 1)
    tone = rng.random((7, 5))[row.astype(int), column.astype(int)]
    image = _shade(0.7 * tone + 0.3 * _noise(rng, 40), "#8f3d33", "#bd634a")
    image.paste("#c9a791", mask=Image.fromarray((down < 0.11) | (along < 0.055)))
    return image


def desert(rng: Rng) -> Image.Image:
    x, y = _coordinates()
    dunes = (4 * y + 0.3 * np.sin(7 * x + 6 * y) + 0.25 * _noise(rng, 3)) % 1
    return _shade(0.9 * dunes + 0.1 * _noise(rng, 120), "#f5dc9e", "#e8c17a", "#d4a05c")


def forest(rng: Rng) -> Image.Image:
    image = _shade(_coordinates()[1], "#2f6b5c", "#143b33")
    draw = ImageDraw.Draw(image)
    for x, y in sorted(_scatter(rng, 5), key=lambda point: point[1]):
        colour = str(rng.choice(["#1c5240", "#286647", "#357a52"]))
        for tier in (2, 1, 0):
            top, reach = y - 55 + 26 * tier, 28 + 11 * tier
            draw.polygon([(x, top), (x + reach, top + 58), (x - reach, top + 58)], colour, "#143b33", 2)
    return image


def meadow(rng: Rng) -> Image.Image:
    image = _shade(0.7 * _noise(rng, 6) + 0.3 * _noise(rng, 90, 20), "#5c9e45", "#9bcc63")
    draw = ImageDraw.Draw(image)
    for x, y in _scatter(rng, 7):
        for lean in (-11, 0, 11):
            draw.polygon([(x - 4, y), (x + 4, y), (x + lean, y - 24)], "#488a3b")
    for x, y in _scatter(rng, 4):
        for angle in np.arange(5) * 2 * np.pi / 5:
            draw.circle((x + 6 * np.sin(angle), y + 6 * np.cos(angle)), 4.5, "#f7f7e6")
        draw.circle((x, y), 4, "#f7c83e")
    return image


def night(rng: Rng) -> Image.Image:
    image = _shade(0.6 * _coordinates()[1] + 0.4 * _noise(rng, 5), "#10153d", "#262a66", "#4a3b85")
    draw = ImageDraw.Draw(image)
    for x, y in _scatter(rng, 7):
        draw.circle((x, y), rng.uniform(1.5, 4.5), "#e6e3ff")
    draw.circle((384, 62), 32, "#f7efc1")
    draw.circle((376, 54), 7, "#e0d69f")
    draw.circle((396, 74), 5, "#e0d69f")
    return image


def ocean(rng: Rng) -> Image.Image:
    x, y = _coordinates()
    band = np.floor(6 * y)
    waves = (6 * y + 0.16 * np.sin(25 * x + 2.5 * band) * np.sin(np.pi * (6 * y - band)) + 0.5) % 1
    return _shade(0.55 * waves + 0.35 * y + 0.1 * _noise(rng, 8), "#6cc9e0", "#2f94c7", "#1c62a3")


def pebbles(rng: Rng) -> Image.Image:
    image = _shade(_noise(rng, 60), "#5e5e63", "#737275")
    draw = ImageDraw.Draw(image)
    for x, y in rng.permutation(_scatter(rng, 7)):
        (across, down), grey = rng.uniform((28, 22), (42, 32)), int(rng.integers(125, 170))
        draw.ellipse((x - across, y - down, x + across, y + down), (grey, grey, grey + 4), "#5e5e63", 3)
    return image


def planks(rng: Rng) -> Image.Image:
    plank, across = np.divmod(_coordinates()[0] * 5 + 0.5, 1)
    image = _shade(0.5 * rng.random(6)[plank.astype(int)] + 0.5 * _noise(rng, 70, 5), "#7a522e", "#b88a54")
    image.paste("#54371f", mask=Image.fromarray(across < 0.07))
    return image


def snow(rng: Rng) -> Image.Image:
    x, y = _coordinates()
    drifts = (3 * y + 0.22 * np.sin(6 * x - 7 * y)) % 1
    image = _shade(0.8 * drifts + 0.2 * _noise(rng, 7), "#f7fbff", "#dbe9f7", "#b3cbe8")
    draw = ImageDraw.Draw(image)
    for centre in _scatter(rng, 7):
        draw.circle(centre, rng.uniform(3, 6), "white")
    return image


def sunset(rng: Rng) -> Image.Image:
    x, y = _coordinates()
    image = _shade(y + 0.22 * (_noise(rng, 3, 14) - 0.5), "#7d4a9e", "#d9668f", "#f7976b", "#ffc978")
    ImageDraw.Draw(image).circle((90, 385), 44, "#ffe9a8")
    image.paste("#82467a", mask=Image.fromarray(y > 0.9 + 0.035 * np.sin(9 * x) + 0.015 * np.sin(23 * x)))
    return image


BACKGROUNDS = (bricks, desert, forest, meadow, night, ocean, pebbles, planks, snow, sunset)
