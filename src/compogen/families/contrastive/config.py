"""The presets of the contrastive models."""

from compogen.families.videos.presets import PAPER_MOVI, both_sizes

# The paper's C-SWM step, drawn as windows so that most frames are encoded once for two transitions.
CSWM_TRANSITIONS, CSWM_WINDOW = 1024, 17
CSWM_DEVIATION = 0.5  # of the Gaussian whose energy is its loss
INVERSE = 0.2
# Kipf et al. give each of their worlds an encoder of its own: these for objects in cells, and for stacked frames.
CELL = 10
CELL_ENCODER = {"layers": [(32, CELL, CELL, 0)], "maps": (1, 1, 0)}
STACKED_ENCODER = {"layers": [(32, 9, 1, 4)], "maps": (5, 5, 0)}
NOT_MARKOV = PAPER_MOVI | {"training.batch": 1024, "loss.margin": 100}  # of CWM and CRL at the paper's sizes


PRESETS = (
    both_sizes("cwm", {"method": "cwm"}, cpu={}, paper={})
    | both_sizes("crl", {"method": "crl"}, cpu={"training": {"steps": 1500, "batch": 96}}, paper={})
    | both_sizes(
        "cswm",
        {"method": "cswm", "loss.scale": 0.5 / CSWM_DEVIATION**2, "dynamics.kind": "graph"},
        cpu={
            "encoder": {"layers": [(32, 5, 5, 0)], "hidden": 128},
            "dynamics.hidden": 64,
            "training": {"steps": 3000, "learning_rate": 3e-3},
        },
        paper={"encoder.layers": 3 * [(32, 3, 1, 1)], "training": {"batch": CSWM_TRANSITIONS, "learning_rate": 5e-4}},
    )
)
