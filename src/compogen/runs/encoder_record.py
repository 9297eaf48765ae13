"""The settings of an encoder's audit, and what it found. A run stores both, so reports need no encoder or data."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from compogen.metrics.intervals import Estimate, difference
from compogen.runs.classifier_record import BALANCED, GROUP_GAP, TOLERANCE, WORST_GROUP, Score
from compogen.runs.settings import Section, Seed, read_stored
from compogen.support.files import write_json

FeatureKind = Literal["patches", "slots", "flat"]


class AuditConfig(Section):
    kind: Literal["audit"] = "audit"
    encoders: tuple[str, ...] = ()  # only a record: nothing is ever loaded from these names
    seed: Seed = 0
    features: Literal["auto", "patches", "slots", "flat"] = "auto"
    grid: int = Field(default=6, gt=0, le=64)  # patches along the longer side, for pretrained encoders and the stand-in
    # A larger split is sampled.
    train_images: PositiveInt = 2000
    val_images: PositiveInt = 300
    test_images: PositiveInt = 1000  # in each scored split
    pairs: NonNegativeInt = 300
    steps: PositiveInt = 800  # of each head


Method = Literal["encoder", "untrained", "chance"]
OBJECTS = "accuracy/objects"


class Failure(Section):
    """A combination, and how often its object was missed."""

    combination: str
    missed: int
    images: int
    instead: str | None  # the object most often named in its place
    png: str  # one of those images, in base 64


class Fit(Section):
    """The head chosen for one method, and what it was chosen from."""

    head: str
    validation: dict[str, float]  # each head's accuracy on `val`
    tokens: int
    dim: int


class Audit(Section):
    encoder: str
    fingerprint: str  # of a pretrained encoder's weights, or else of the features
    config: AuditConfig  # with the sizes that the data allowed
    features: FeatureKind
    grid: tuple[int, int] | None  # of a pretrained encoder
    untrained: str  # what stands for the untrained encoder
    fits: dict[str, Fit]
    scores: list[Score]
    failures: list[Failure]
    notes: list[str]

    def score(self, split: str, metric: str = "accuracy", method: Method = "encoder") -> Score | None:
        return next((s for s in self.scores if (s.method, s.split, s.metric) == (method, split, metric)), None)

    @property
    def gap(self) -> Estimate | None:
        """How much lower the accuracy on objects is in unseen combinations than in seen ones."""
        seen, unseen = self.score("id", OBJECTS), self.score("ood", OBJECTS)
        return difference(seen.estimate, unseen.estimate) if seen and unseen else None

    @property
    def verdict(self) -> str:
        split = "test" if self.score("test") else "id"
        seen, gap = self.score(split, OBJECTS), self.gap
        worst, between = self.score("test", WORST_GROUP), self.score("test", GROUP_GAP)
        if worst and between and between.low > TOLERANCE and (gap is None or gap.low <= 0):
            return (
                f"Its worst group is at {worst.value:.1%}. It leans on context: one class's accuracy differs by "
                f"{100 * between.value:.1f} points between two backgrounds."
            )
        if seen and not (self._beats_chance(split, OBJECTS) or self._beats_chance("test", BALANCED)):
            return "No head names objects from these features better than chance, so binding cannot be judged."
        if seen is None or gap is None:
            return "Binding cannot be judged without objects in both seen and unseen combinations."
        found = f"Objects are named at {seen.value:.1%} in seen combinations and {seen.value - gap.value:.1%} in unseen"
        if gap.low > 0:
            return f"{found} ones. It leans on context: the drop is {gap.points}."
        return f"{found} ones. No sign of leaning on context: the drop is {gap.points}."

    def _beats_chance(self, split: str, metric: str) -> bool:
        found, chance = self.score(split, metric), self.score(split, metric, "chance")
        return found is not None and chance is not None and difference(found.estimate, chance.estimate).low > 0

    def rows(self) -> list[dict[str, Any]]:
        """The rows of `results.json`."""
        protocol = {"encoder": self.encoder, "decoder": None, "variant": "ours", "features": self.features}
        protocol_of_all = protocol | self.config.model_dump(include={"seed", "train_images", "val_images", "steps"})
        grid = list(self.grid) if self.grid else None
        by_method: dict[str, dict[str, Any]] = {
            "encoder": {"grid": grid},
            "untrained": {"grid": grid, "untrained": self.untrained},
        }
        return [
            score.model_dump()
            | protocol_of_all
            | by_method.get(score.method, {})
            | (fit.model_dump(exclude={"validation"}) if (fit := self.fits.get(score.method)) else {})
            | ({"head": "l1-logistic", "pairs": self.config.pairs} if score.metric == "separability" else {})
            for score in self.scores
        ]

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))

    @classmethod
    def read(cls, path: Path) -> Self:
        return read_stored(cls, path, "Remove it, and run the same `compogen audit` again.")


def audit_file(run: Path, number: int) -> Path:
    """Where a run keeps the audit of its encoder `number`, counted from 0."""
    return run / f"audit-{number + 1}.json"
