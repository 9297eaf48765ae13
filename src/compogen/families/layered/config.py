"""The settings and presets of the layered model."""

from typing import Any

from pydantic import Field, NonNegativeFloat

from compogen.runs.settings import MOST_SLOTS, Section, Width


class LayersConfig(Section):
    """The layered model's own settings. It does not use `loss`."""

    canvas: int = Field(default=24, ge=4, multiple_of=4)  # the most pixels along an object's window
    spare_slots: int = Field(default=0, ge=0, lt=MOST_SLOTS)  # on top of `slots`, for scenery that looks like an object
    texture_dim: Width = 8
    overlaps: bool = False  # replay dwells on objects that hide each other
    # In training, against the negative log-likelihood of a pixel:
    presence: NonNegativeFloat = 0.01  # for each object
    colour: NonNegativeFloat = 10.0  # on the objects' squared error, which the likelihood's heavy tails would let go
    median: NonNegativeFloat = 0.0  # on the background's absolute error, as those tails let saturated colours go too
    pattern: NonNegativeFloat = 0.005  # on the texture's share of the colours
    outline: NonNegativeFloat = 0.5  # on objects of one outline having different shape codes
    noise: NonNegativeFloat = 0.4  # on appearance codes, so that they form clusters
    # In search:
    object_cost: NonNegativeFloat = 0.08
    area_cost: NonNegativeFloat = 0.5


PRESETS: dict[str, Any] = {
    "layered": {
        "dim": 47,
        "encoder": {"width": 24, "window": 0.5, "background_dim": 16},
        "layers": {"median": 60.0},
        "training": {"steps": 900, "batch": 24, "clip": 1.0, "final_rate": 0.4},
        "replay": {"steps": 600, "batch": 16, "real": 24, "learning_rate": 2e-3},
        "search": {
            "steps": 6,
            "learning_rate": 0.15,
            "prior_weight": 0.5,
            "proposals": 8,
            "prototypes": 192,
            "left_alone": 0.95,
        },
    },
}
# Scenes of more than two objects, which are mostly smaller and may overlap, take longer to learn.
CROWDED: dict[str, Any] = {
    "layered": {
        "encoder.width": 48,
        "layers": {"spare_slots": 1, "overlaps": True},
        "training.steps": 1200,
        "replay": {"steps": 4800, "batch": 32, "real": 16},
        "search": {"steps": 20, "proposals": 16, "left_alone": 0.4},
    },
}
