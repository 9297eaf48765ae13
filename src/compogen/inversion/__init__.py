"""Search and replay, for any encoder and decoder."""

from compogen.inversion.prior import SlotPrior
from compogen.inversion.replaying import PooledReplay, RoleReplay, replay
from compogen.inversion.searching import EntropySearch, PriorSearch, SearchResult, search
from compogen.models.protocols import Decoded, Layout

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
