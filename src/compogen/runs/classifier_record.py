"""The settings of a classifier's audit or repair, and what it found. A run stores both for its report."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from compogen.metrics.intervals import Estimate
from compogen.runs.report_content import Gallery
from compogen.runs.segmentation_config import CuttingConfig
from compogen.runs.settings import Section, Seed, read_stored
from compogen.support.errors import CompogenError
from compogen.support.files import write_json

AUDIT, REPAIR = "classifier-audit", "repair"
MOST_IMAGES = 100_000


class ClassifierConfig(CuttingConfig):
    kind: str
    classifier: str = ""  # only a record: nothing is ever loaded from this name
    seed: Seed = 0
    weights: str = ""  # a hash of the model's, its preprocessing and how its outputs match the classes
    # The next four overrule the model's own preprocessing.
    size: int | None = Field(default=None, ge=1, le=4096)
    normalisation: str | None = None
    channels: Literal["rgb", "bgr"] | None = None
    crop: float | None = Field(default=None, ge=0, le=1)  # the central share of the shorter side; 0 stretches it all
    test_images: int = Field(default=2000, ge=2, le=MOST_IMAGES)  # scored in each split; a larger one is sampled


class ContextConfig(ClassifierConfig):
    kind: Literal["classifier-audit"] = "classifier-audit"
    swapped_images: int = Field(default=300, ge=0, le=MOST_IMAGES)  # of those scored, given other backgrounds


class RepairConfig(ClassifierConfig):
    kind: Literal["repair"] = "repair"
    train_images: int = Field(default=4000, ge=4, le=MOST_IMAGES)
    val_images: int = Field(default=240, ge=4, le=MOST_IMAGES)
    scenes: int = Field(default=1200, ge=4, le=MOST_IMAGES)  # replayed, and as many for the random-paste baseline
    baselines: bool = True
    lora: bool = False
    steps: int = Field(default=150, ge=1, le=10**7)  # of LoRA


FILE, MODEL = "findings.json", "model"
TOLERANCE = 0.05  # a gap is an alarm when its whole interval lies above this
UNSURE = 0.2  # and one whose interval reaches this is no all-clear
GROUP, CLASS = "accuracy/group/", "accuracy/class/"
WORST_GROUP, BALANCED = "accuracy/worst-group", "accuracy/balanced"
TOP_1 = "accuracy/top-1"  # over all outputs, where `accuracy` chooses among the data's classes
CONTEXT_GAP, GROUP_GAP = "context-gap", "group-gap"
UNEDITED, OWN, OTHER = "context/unedited", "context/own-background", "context/other-background"
OBJECT_ALONE, BACKGROUND_ALONE = "context/object-alone", "context/background-alone"


class Score(Section):
    method: str
    split: str
    metric: str
    value: float
    low: float  # the 95% confidence interval
    high: float
    n: int

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, self.low, self.high)


class Measure(Score):
    about: tuple[str, ...] = ()  # the groups that a worst group or a gap stands for

    @classmethod
    def of(cls, method: str, split: str, metric: str, found: Estimate, n: int, *about: str) -> Self:
        return cls(method=method, split=split, metric=metric, n=n, about=about, **found._asdict())

    @property
    def points(self) -> str:
        return self.estimate.points


class Findings(Section):
    command: ClassVar[str]
    config: ClassifierConfig
    scores: list[Measure]
    notes: list[str]
    galleries: list[Gallery]

    def score(self, split: str = "test", metric: str = "accuracy", method: str = "classifier") -> Measure | None:
        return next((s for s in self.scores if (s.method, s.split, s.metric) == (method, split, metric)), None)

    def rows(self) -> list[dict[str, Any]]:
        """The rows of `results.json`."""
        protocol = self.config.model_dump(exclude={"kind", "weights"}) | {"variant": "ours"}
        return [score.model_dump(exclude={"about"}) | protocol | self._labels(score.method) for score in self.scores]

    def _labels(self, method: str) -> dict[str, str]:
        return {}

    def write(self, run: Path) -> None:
        write_json(run / FILE, self.model_dump(mode="json"))

    @classmethod
    def read(cls, run: Path) -> Self:
        again = f"Run the same `compogen {cls.command}` again."
        if not (run / FILE).exists():
            raise CompogenError(f"The {cls.command} in {run} has not finished. {again}")
        return read_stored(cls, run / FILE, f"Remove it. {again}")


class Shortcut(Section):
    """A cluster of backgrounds on which other classes' objects come to be given one class."""

    name: str
    kind: int  # the cluster, from 1, as the report's images number them
    rise: Measure  # in the share of such objects that are given that class, over that on their own backgrounds


class ClassifierAudit(Findings):
    command = "audit"
    config: ContextConfig
    leanings: list[Shortcut]

    @property
    def _gaps(self) -> list[Measure]:
        return [score for metric in (CONTEXT_GAP, GROUP_GAP) if (score := self.score("test", metric))]

    @property
    def gap(self) -> Estimate | None:
        """The larger of the accuracy that other classes' backgrounds cost, and the gap between groups of a class."""
        return None if self._guesses else max((score.estimate for score in self._gaps), default=None)

    @property
    def _guesses(self) -> bool:
        """A constant answer has no gap either, and must not pass for sound."""
        own, guess = self.score("test", BALANCED), self.score("test", BALANCED, "majority")
        return not self.leans and own is not None and guess is not None and own.low <= guess.value

    @property
    def leans(self) -> bool:
        return any(score.low > TOLERANCE for score in self._gaps)

    @property
    def verdict(self) -> str:
        return " ".join([self._conclusion(), *self._evidence()])

    def _conclusion(self) -> str:
        if self.leans:
            return "It leans on the background."
        if self._guesses:
            return "It is not clearly better than guessing on these images. Check how its outputs match the classes."
        if not self._gaps:
            return "Whether it leans on the background was not measured."
        if self.leanings:
            return (
                f"Over all classes there is no clear shortcut, but {self.leanings[0].name} leans on some backgrounds."
            )
        if max(score.high for score in self._gaps) > UNSURE:
            return "These images are too few to tell whether it leans on the background."
        return "No clear sign that it leans on the background."

    def _evidence(self) -> list[str]:
        found = {score.metric: score for score in self.scores if (score.method, score.split) == ("classifier", "test")}
        sentences = [f"Its accuracy is {found['accuracy'].value:.1%}."]
        if top := found.get(TOP_1):
            sentences = [
                f"Its accuracy is {found['accuracy'].value:.1%} when it chooses among the data's classes, and its "
                f"top-1 accuracy over all its outputs is {top.value:.1%}."
            ]
        if worst := found.get(WORST_GROUP):
            sentences.append(f"Its worst group, {worst.about[0]}, is at {worst.value:.1%}.")
        if gap := found.get(GROUP_GAP):
            sentences.append(f"The group {gap.about[1]} is below {gap.about[0]} by {gap.points}.")
        if gap := found.get(CONTEXT_GAP):
            sentences.append(
                f"It names {found[OWN].value:.1%} of objects moved to a background of their own class, and "
                f"{found[OTHER].value:.1%} on another class's: a gap of {gap.points}."
            )
        return sentences


class Repair(Findings):
    command = "repair"
    config: RepairConfig
    changed: bool  # or else the original was kept
    choice: str  # what was done, and why
    loading: str  # Python that loads the model in the run

    @property
    def verdict(self) -> str:
        sentences = [self.choice]
        worst = WORST_GROUP, "test", "The worst group"
        seen, unseen = ("accuracy", "id", "Seen combinations"), ("accuracy", "ood", "Unseen combinations")
        top = TOP_1, "test", "Top-1 accuracy over all outputs"
        for metric, split, title in (worst, ("accuracy", "test", "Test accuracy"), top, seen, unseen):
            before, after = self.score(split, metric), self.score(split, metric, "repaired")
            if before and after:
                change = f"{before.value:.1%} before, {after.value:.1%} after" if self.changed else f"{after.value:.1%}"
                sentences.append(f"{title}: {change}.")
        before, after = self.score("test", BALANCED), self.score("test", BALANCED, "repaired")
        if before and after and after.value < before.value:
            sentences.append("On these test images, the repaired model is the worse one over the classes.")
        return " ".join(sentences)

    def _labels(self, method: str) -> dict[str, str]:
        return {} if method == "classifier" else {"labels": "classes and groups" if method == "dfr" else "classes"}
