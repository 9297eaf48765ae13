"""Paper G's theory as measurements and losses on plain callables, in the dtype and on the device of their input.

A callable must be deterministic and treat the rows of a batch independently: put a module in evaluation mode.
"""

from compogen.models.polynomial import PolynomialDecoder
from compogen.theory.conditions import inverse_condition, manifold_condition
from compogen.theory.construction import Construction, construct
from compogen.theory.degree import Interaction, interaction
from compogen.theory.jacobians import decoder_overlap, encoder_overlap, j_ari, jacobian_masks, jis
from compogen.theory.penalty import cross_slot_penalty

__all__ = [
    "Construction",
    "Interaction",
    "PolynomialDecoder",
    "construct",
    "cross_slot_penalty",
    "decoder_overlap",
    "encoder_overlap",
    "interaction",
    "inverse_condition",
    "j_ari",
    "jacobian_masks",
    "jis",
    "manifold_condition",
]
