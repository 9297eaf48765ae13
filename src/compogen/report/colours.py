"""The report's colours, chosen to stay apart under colour blindness."""

import numpy as np

SEEN, UNSEEN, NEITHER = "#4477aa", "#ee7733", "#eeeeee"
_LARGEST = (40, 44, 60)
_SLOTS = np.array(
    [(238, 119, 51), (51, 187, 238), (238, 51, 119), (0, 153, 136), (240, 228, 66), (170, 68, 153), (187, 187, 187)]
)


def paint_masks(masks: np.ndarray) -> np.ndarray:
    """Soft masks [image, slot, H, W] as uint8 pictures. The largest slot, most likely the background, is dark."""
    count, slots = masks.shape[:2]
    largest = masks.sum(axis=(2, 3)).argmax(axis=1)
    palettes = _SLOTS[(np.arange(slots) - (np.arange(slots) > largest[:, None])) % len(_SLOTS)]
    palettes[np.arange(count), largest] = _LARGEST
    return np.einsum("nkhw,nkc->nhwc", masks, palettes).round().clip(0, 255).astype(np.uint8)
