"""Search and replay, for any encoder and decoder, with no dataset, config or run.

An encoder maps float images [batch, channel, H, W] to latents [batch, slots, dim], and a decoder maps them back. A
decoder may return `Decoded`, declare a `Layout` as its `layout`, and take `pixels`, a vector of row-major indices, to
decode only those. Each is used where it is present. `examples/invert_your_decoder.py` is a whole program.

The examples assume `import torch`, `from torch import nn` and `from compogen.inversion import *`.
"""

from compogen.inversion.replaying import PooledReplay, RoleReplay, replay
from compogen.inversion.searching import EntropySearch, PriorSearch, SearchResult, SlotPrior, search
from compogen.nn.protocols import Decoded, Layout

__all__ = [
    "Decoded",
    "EntropySearch",
    "Layout",
    "PooledReplay",
    "PriorSearch",
    "RoleReplay",
    "SearchResult",
    "SlotPrior",
    "replay",
    "search",
]
