"""A shortcut as a run stores it: its effect, its status, and the evidence that a report shows."""

import math
from typing import Any, Literal, Self

from compogen.metrics.intervals import Estimate
from compogen.runs.settings import Section

Status = Literal["pass", "fail", "inconclusive"]
MOST_NAMED = 4  # classes in a sentence
MOST_ASKED = 100_000  # more images


class Shown(Section):
    stage: str
    jpeg: str  # base 64
    answer: str = ""
    confidence: float | None = None


class Example(Section):
    file: str
    label: str
    donor: str = ""  # the file that gave what was pasted
    images: list[Shown]


class ClassEvidence(Section):
    name: str
    share: float | None  # of its images that show the pattern
    effect: float | None
    heat: str  # a JPEG in base 64, of where the pattern lies


class Shortcut(Section):
    """A pattern that comes with some classes. Its `effect` is the accuracy that its edit costs, less the control."""

    id: str
    kind: str
    status: Status
    effect: float | None = None  # None where no model was tried
    low: float | None = None
    high: float | None = None
    n: int = 0  # edited images
    more_images: int | None = None  # about how many more would decide it
    accepted: bool = False  # by the user, so that it does not count in the verdict
    classes: tuple[str, ...] = ()  # that have it. With none, every class has one of its own.
    pattern: str
    advice: str = ""
    by_class: list[ClassEvidence] = []  # noqa: RUF012  # pydantic copies it
    examples: list[Example] = []  # noqa: RUF012

    @classmethod
    def judged(cls, found: Estimate | None, threshold: float, **fields: Any) -> Self:
        if found is None:
            return cls(status="inconclusive", **fields)
        status: Status = "fail" if found.low > threshold else "pass" if found.high < threshold else "inconclusive"
        if status == "inconclusive":  # an interval narrows with the root of the count
            reach = max(found.high - found.value, found.value - found.low) / max(abs(found.value - threshold), 1e-6)
            fields["more_images"] = min(MOST_ASKED, 10 * math.ceil(fields["n"] * max(0.1, reach**2 - 1) / 10))
        return cls(status=status, effect=found.value, low=found.low, high=found.high, **fields)

    @property
    def estimate(self) -> Estimate | None:
        if self.effect is None or self.low is None or self.high is None:
            return None
        return Estimate(self.effect, self.low, self.high)

    @property
    def subject(self) -> str:
        """As in "It leans on a mark (sick)"."""
        pattern = self.pattern
        if self.kind == "background":
            pattern = {GROUPS: "the labelled background"}.get(self.id, "the background")
        others = f" and {len(self.classes) - MOST_NAMED} more" * (len(self.classes) > MOST_NAMED)
        return pattern + f" ({', '.join(self.classes[:MOST_NAMED])}{others})" * bool(self.classes)

    @property
    def sentence(self) -> str:
        others = f" and {len(self.classes) - MOST_NAMED} more classes" * (len(self.classes) > MOST_NAMED)
        said = f"Images of {', '.join(self.classes[:MOST_NAMED])}{others} have {self.pattern}."
        said = said if self.classes else f"The classes have {self.pattern}."
        if not (found := self.estimate):
            return f"{said} A model could learn that in the place of the class."
        tried = f"{self.subject.capitalize()} was changed."  # which shows no pattern in the data, unless it matters
        if self.status == "fail":
            return f"{said} The model leans on that, which costs it {found.points}."
        if self.status == "pass":
            cost = f"costs this model only {found.points}"
            return f"{said} That {cost}, and is a risk for the next." if self.classes else f"{tried} That {cost}."
        more = "Its effect lies too near the threshold to decide."
        if self.more_images and self.more_images < MOST_ASKED:
            more = f"About {self.more_images:,} more test images would decide."
        return f"{said if self.classes else tried} That costs {found.points}, which may be above the threshold. {more}"

    def public(self) -> dict[str, Any]:
        """Its entry in `verdict.json`."""
        affected = max(self.by_class, key=lambda one: one.effect or 0).name if self.by_class else None
        fields = self.model_dump(mode="json", exclude={"pattern", "advice", "by_class", "examples"})
        return fields | {"class": self.classes[0] if self.classes else affected, "sentence": self.sentence}

    def __repr__(self) -> str:
        return f"<Shortcut {self.id}: {self.status}{f', {self.estimate.points}' if self.estimate else ''}>"


def in_order(shortcuts: list[Shortcut]) -> list[Shortcut]:
    """Failures first, and the one that explains most at their head. A gap between groups names no cause."""
    ranks = {"fail": 0, "inconclusive": 1, "pass": 2}
    return sorted(shortcuts, key=lambda one: (ranks[one.status], one.id == GROUPS, -(one.effect or 0)))


GROUPS = "background-groups"
