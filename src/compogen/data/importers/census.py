"""Counts what an import's annotations hold, to tell the user."""

from dataclasses import dataclass, field

from compogen.data.store.annotations import PackedAnnotation
from compogen.support.errors import counted


@dataclass
class Census:
    outlines: int = 0
    boxes: int = 0
    crowded: int = 0  # pictures
    has_void: bool = False
    classes: set[str] = field(default_factory=set)

    def add(self, annotation: PackedAnnotation) -> None:
        self.boxes += len(annotation.boxed)
        self.outlines += len(annotation.classes) - len(annotation.boxed)
        self.crowded += bool(annotation.crowd.any())
        self.has_void |= bool(annotation.void.any())
        self.classes.update(filter(None, annotation.classes))

    def __str__(self) -> str:
        classes = f" of {counted(len(self.classes), 'class', 'classes')}" * bool(self.classes)
        sentences = {
            f"The annotations mark {counted(self.outlines + self.boxes, 'object')}{classes}.": True,
            "They are boxes alone, which are scored by CorLoc and recall.": self.boxes and not self.outlines,
            f"{counted(self.boxes, 'has', 'have')} a box and no mask, and such a box is void in scores of masks.": (
                self.boxes and self.outlines
            ),
            f"{counted(self.crowded, 'image has', 'images have')} crowds, which are not objects.": self.crowded,
            "Some pixels of the masks are void, and belong to no object.": self.has_void,
        }
        return " ".join(sentence for sentence, holds in sentences.items() if holds)
