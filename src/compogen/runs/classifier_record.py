"""The settings of a classifier's audit or repair, and what it found. A run stores both for its report."""

import html
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from compogen.data.importers.listing import first_few
from compogen.metrics.intervals import Estimate
from compogen.runs.report_content import Gallery
from compogen.runs.segmentation_config import CuttingConfig
from compogen.runs.settings import Section, Seed, read_stored
from compogen.runs.shortcut_record import GROUPS, MOST_ASKED, Example, Shortcut, Status, in_order
from compogen.support.errors import CompogenError
from compogen.support.files import write_json

AUDIT, REPAIR = "classifier-audit", "repair"
MOST_IMAGES, EDITED = 100_000, 1000
THRESHOLD = 0.1  # a shortcut fails when the whole interval of its effect lies above this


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
    backgrounds: str | None = None  # a folder of photographs to put the objects on


class ContextConfig(ClassifierConfig):
    kind: Literal["classifier-audit"] = "classifier-audit"
    swapped_images: int = Field(default=EDITED, ge=0, le=MOST_IMAGES)  # the most held-out images that are edited


class RepairConfig(ClassifierConfig):
    kind: Literal["repair"] = "repair"
    train_images: int = Field(default=4000, ge=4, le=MOST_IMAGES)
    val_images: int = Field(default=300, ge=4, le=MOST_IMAGES)  # audited to learn what to mend
    scenes: int = Field(default=1200, ge=4, le=MOST_IMAGES)  # replayed, and as many for each baseline
    threshold: float = THRESHOLD  # the gate decides what is mended, so a repair stores it
    accepted: tuple[str, ...] = ()
    check: str | None = None  # a folder of labelled images from where the model will be used
    strength: float | None = Field(default=None, ge=0, le=1)
    baselines: bool = True
    lora: bool = False
    steps: int = Field(default=150, ge=1, le=10**7)  # of LoRA


FILE, VERDICT, IMAGES, MODEL = "findings.json", "verdict.json", "images.csv", "model"
TOLERANCE = 0.05  # the same for an encoder's gap, and what makes a gap between groups the one to name
OWN_GROUNDS = "backgrounds of their own"
GROUP, CLASS = "accuracy/group/", "accuracy/class/"
WORST_GROUP, BALANCED = "accuracy/worst-group", "accuracy/balanced"
TOP_1 = "accuracy/top-1"  # over all outputs, where `accuracy` chooses among the data's classes
CONTEXT_GAP, GROUP_GAP = "context-gap", "group-gap"
UNEDITED, OWN, OTHER = "context/unedited", "context/own-background", "context/other-background"
PASTED = UNEDITED, OTHER, OWN  # as an image, its edit and its control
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
    threshold: float = THRESHOLD
    shortcuts: list[Shortcut] = []  # noqa: RUF012  # pydantic copies it
    not_tested: dict[str, str] = {}  # noqa: RUF012  # why, by kind
    doubts: list[str] = []  # noqa: RUF012  # each keeps the verdict from being a pass
    galleries: list[Gallery] = []  # noqa: RUF012  # of runs in format 2
    _run: Path | None = PrivateAttr(default=None)

    @model_validator(mode="before")
    @classmethod
    def _from_format_2(cls, stored: Any) -> Any:
        """Those audits tested backgrounds alone, and listed the clusters of them that a class leans on."""
        if not isinstance(stored, dict) or "leanings" not in stored:
            return stored
        stored, scores = dict(stored), [Measure.model_validate(score) for score in stored.get("scores", ())]
        clusters = [
            f"{one['name']} leans on backgrounds of cluster {one['kind']}: {Measure(**one['rise']).points}."
            for one in stored.pop("leanings")
        ]
        swapped = [
            Shortcut.judged(one.estimate, TOLERANCE, id="background-1", kind="background", pattern=OWN_GROUNDS, n=one.n)
            for one in scores
            if one.metric == CONTEXT_GAP
        ]
        found = in_order(swapped + group_shortcuts(scores, "classifier", TOLERANCE))
        doubts = ["Backgrounds were all that this audit tested."]
        return stored | {
            "shortcuts": found,
            "threshold": TOLERANCE,
            "doubts": doubts,
            "notes": [*stored["notes"], *clusters],
        }

    def find(self, split: str = "test", metric: str = "accuracy", method: str = "classifier") -> Measure | None:
        return next((s for s in self.scores if (s.method, s.split, s.metric) == (method, split, metric)), None)

    def score(self, split: str = "test", metric: str = "accuracy", method: str = "classifier") -> Measure:
        if (found := self.find(split, metric, method)) is None:
            known = first_few(sorted({one.metric for one in self.scores if (one.split, one.method) == (split, method)}))
            others = f"It has {known}" if known else "It has none of that method and split"
            raise CompogenError(f"This {self.command} has no {metric} of {method} on {split}. {others}: see `scores`.")
        return found

    @property
    def leanings(self) -> list[Shortcut]:
        """The shortcuts that fail, unless the user has accepted them."""
        return [one for one in self.shortcuts if one.status == "fail" and not one.accepted]

    @property
    def leans(self) -> bool:
        return bool(self.leanings)

    @property
    def undecided(self) -> list[Shortcut]:
        return [one for one in self.shortcuts if one.status == "inconclusive" and not one.accepted]

    @property
    def status(self) -> Status:
        return "fail" if self.leans else "inconclusive" if self.undecided or self.doubts else "pass"

    @property
    def gap(self) -> Estimate | None:
        """The largest effect of any shortcut."""
        return max(filter(None, (one.estimate for one in self.shortcuts)), default=None)

    @property
    def conclusion(self) -> str:
        """It begins with the status."""
        limit = f"{100 * self.threshold:g} points"
        if self.leans:
            return f"Fail. It leans on {' and on '.join(dict.fromkeys(one.subject for one in self.leanings))}."
        if self.status == "pass":
            but = ", but for those that you accepted" * any(one.status != "pass" for one in self.shortcuts)
            return f"Pass. No shortcut that was tested costs {limit} of accuracy{but}."
        open_ones = [one for one in self.undecided if one.estimate]
        if not open_ones:
            return " ".join(["Inconclusive.", *(self.doubts or ["No image could be edited."])])
        more = max(one.more_images or 0 for one in open_ones)
        remedy = f" About {more:,} more test images would decide." * (more < MOST_ASKED)
        whether = " or on ".join(dict.fromkeys(one.subject for one in open_ones))
        return " ".join([f"Inconclusive. It may lean on {whether} by {limit} or more.{remedy}", *self.doubts])

    @property
    def verdict(self) -> str:
        return self.conclusion

    def rows(self) -> list[dict[str, Any]]:
        """The rows of `results.json`."""
        protocol = self.config.model_dump(exclude={"kind", "weights"}) | {"variant": "ours"}
        return [score.model_dump(exclude={"about"}) | protocol | self._labels(score.method) for score in self.scores]

    def _labels(self, method: str) -> dict[str, str]:
        return {}

    @property
    def report(self) -> Path:
        assert self._run is not None
        return self._run / "report.html"

    def write(self, run: Path) -> None:
        self._run = run
        write_json(run / FILE, self.model_dump(mode="json"))
        public = {
            "verdict": self.status,
            "summary": self.conclusion,
            "threshold": self.threshold,
            "shortcuts": [one.public() for one in self.shortcuts],
            "not_tested": [{"kind": kind, "why": why} for kind, why in self.not_tested.items()],
        }
        write_json(run / VERDICT, public)

    @classmethod
    def read(cls, run: Path) -> Self:
        again = f"Run the same `compogen {cls.command}` again."
        if not (run / FILE).exists():
            raise CompogenError(f"The {cls.command} in {run} has not finished. {again}")
        found = read_stored(cls, run / FILE, f"Remove it. {again}")
        found._run = run
        return found

    def __repr__(self) -> str:
        listed = "".join(f", {one.id} {one.effect:.2f}" for one in self.leanings)
        return f"<{type(self).__name__} of {self.config.classifier or 'the data'}: {self.status}{listed}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        """The report, in a frame that keeps its style from the notebook's."""
        if self._run is None or not self.report.exists():
            return f"<p>{html.escape(self.verdict)}</p>"
        page = html.escape(self.report.read_text("utf-8"))
        return (
            f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width: 100%; height: 40rem; border: 0"></iframe>'
        )


def group_shortcuts(scores: list[Measure], method: str, threshold: float) -> list[Shortcut]:
    """The gap between a class's labelled groups, which needs no edit."""
    return [
        Shortcut.judged(
            one.estimate,
            threshold,
            id=GROUPS,
            kind="background",
            pattern=f"labelled backgrounds, and the model does worse on {one.about[1]} than on {one.about[0]}",
            n=one.n,
            advice="Collect more images of that group.",
        )
        for one in scores
        if (one.metric, one.method) == (GROUP_GAP, method)
    ]


class ClassifierAudit(Findings):
    """The `status` is pass, fail or inconclusive, and the `verdict` says why. `shortcuts` lists all that was tried."""

    command = "audit"
    config: ContextConfig

    @property
    def verdict(self) -> str:
        sentences = [self.conclusion]
        accuracy, top, worst = (self.find("test", metric) for metric in ("accuracy", TOP_1, WORST_GROUP))
        if accuracy and top:
            sentences.append(
                f"Its accuracy is {accuracy.value:.1%} when it chooses among the data's classes, and its top-1 "
                f"accuracy over all its outputs is {top.value:.1%}."
            )
        elif accuracy:
            sentences.append(f"Its accuracy is {accuracy.value:.1%}.")
        if worst:
            sentences.append(f"Its worst group, {worst.about[0]}, is at {worst.value:.1%}.")
        return " ".join(sentences)


class Trade(Section):
    """What one strength of the repair gives on held-out images."""

    strength: float
    unedited: float  # the accuracy, as a mean over classes
    edited: float  # with the mended shortcuts moved


class Repair(Findings):
    """Its `status` and `shortcuts` are those of the repaired `model`, and `before` has the original's."""

    command = "repair"
    config: RepairConfig
    changed: bool  # or else the original was kept
    choice: str  # what was done, and why
    loading: str  # Python that loads the model in the run
    before: list[Shortcut] = []  # noqa: RUF012
    mended: tuple[str, ...] = ()  # the ids of the shortcuts that it was trained against
    strength: float = 1.0
    is_wide: bool = False  # whether objects were moved with all of their foreground
    trade: list[Trade] = []  # noqa: RUF012
    examples: dict[str, list[Example]] = {}  # noqa: RUF012  # by title
    _model: Any = PrivateAttr(default=None)

    @property
    def model(self) -> Any:
        """A torch module, or the path of an ONNX file."""
        return self._model

    @property
    def changes(self) -> list[str]:
        """Each shortcut before and after, and then the cost on unedited images."""
        lines, after = [], {one.id: one for one in self.shortcuts}
        for old in (one for one in self.before if one.id in after):
            new = after[old.id]
            if (
                old.effect is not None
                and new.effect is not None
                and (old.id in self.mended or "fail" in (old.status, new.status))
            ):
                change = f"{100 * old.effect:.1f} points before, {100 * new.effect:.1f} after ({new.status})"
                lines.append(f"{old.id}, {old.subject}: {change}.")
        worst = WORST_GROUP, "test", "The worst group"
        seen, unseen = ("accuracy", "id", "Seen combinations"), ("accuracy", "ood", "Unseen combinations")
        top = TOP_1, "test", "Top-1 accuracy over all outputs"
        for metric, split, title in (("accuracy", "test", "Accuracy on unedited images"), worst, top, seen, unseen):
            first, last = self.find(split, metric), self.find(split, metric, "repaired")
            if first and last and (split != "id" or self.find("ood")):
                change = f"{first.value:.1%} before, {last.value:.1%} after" if self.changed else f"{last.value:.1%}"
                lines.append(f"{title}: {change}.")
        return lines

    @property
    def lines(self) -> list[str]:
        return [*self.changes, self.choice] if self.changed else [self.choice, *self.changes]

    @property
    def verdict(self) -> str:
        return " ".join(self.lines)

    def _labels(self, method: str) -> dict[str, str]:
        return {} if method == "classifier" else {"labels": "classes and groups" if method == "dfr" else "classes"}
