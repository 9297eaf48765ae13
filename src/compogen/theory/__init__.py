"""The theory of Brady et al. as measurements and losses. Equation numbers are theirs.

They argue that a decoder can be held to a class of functions that generalises to unseen combinations, and that an
encoder cannot. The class is equation 2.7: a function of each slot, plus a polynomial of degree n across slots. n is the
*interaction degree*, and n = 1 is additive.

The functions take plain callables that return a tensor or `Decoded`, and work in the dtype and on the device of their
input. A callable must be deterministic and treat the rows of a batch independently: put a module in evaluation mode.
The examples assume `import torch` and `from compogen.theory import *`.
"""

from compogen.nn.polynomial import PolynomialDecoder
from compogen.theory.degree import Interaction, cross_slot_penalty, interaction
from compogen.theory.inverses import Construction, construct, inverse_condition, manifold_condition
from compogen.theory.jacobians import decoder_overlap, encoder_overlap, j_ari, jacobian_masks, jis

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
