"""What a study's runs stored, and the means over seeds that every output shows."""

import math
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compogen.runs.folder import Row
from compogen.studies.plan import Cell, Plan
from compogen.studies.scheduling import Fault
from compogen.studies.spec import FigureSpec
from compogen.support.files import read_json

IMAGE_METHODS = "encoder", "search", "replay", "replay+search"
BASELINES = "untrained", "no-dynamics", "mean-frame"
# What is drawn for a study that names no figures, with the hits at the longest horizon.
HEADLINE = "accuracy", "mbo", "fg-ari", "recall", "separability", "mse", "mse/features", "rsa"


@dataclass(frozen=True)
class Result:
    cell: Cell
    rows: list[Row]
    warnings: list[str]
    complete: bool
    fault: Fault | None

    @property
    def status(self) -> str:
        return "finished" if self.complete else "failed" if self.fault else "unfinished"


def collect(plan: Plan, store: Path, faults: dict[str, Fault]) -> list[Result]:
    results = []
    for cell in plan.cells:
        stored = [read_json(store / task.folder / task.product) for task in cell.tasks if task.done(store)]
        rows, warnings = ([item for part in stored for item in part[key]] for key in ("rows", "warnings"))
        fault = next((faults[task.key] for task in cell.tasks if task.key in faults), None)
        results.append(Result(cell, rows, warnings, len(stored) == len(cell.tasks), fault))
    return results


@dataclass
class Line:
    """One measure of one model on one training set, over seeds. A model without a finished run has no `method`."""

    cell: Cell  # of any of its seeds
    seeds: list[int]
    method: str = ""
    variant: str = ""
    split: str = ""
    metric: str = ""
    values: dict[int, float] = field(default_factory=dict)
    chance: float | None = None

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values.values()) if self.values else None

    @property
    def error(self) -> float | None:
        """The standard error of the mean, which one seed cannot give."""
        count = len(self.values)
        return statistics.stdev(self.values.values()) / math.sqrt(count) if count > 1 else None

    @property
    def missing(self) -> list[int]:
        return [seed for seed in self.seeds if seed not in self.values]

    @property
    def method_label(self) -> str:
        """Blank where the model's name says it all."""
        if self.method in IMAGE_METHODS[1:]:
            return f"{self.method} ({self.variant})"
        return self.method if self.method in (*IMAGE_METHODS, *BASELINES) else ""

    @property
    def label(self) -> str:
        return ": ".join(filter(None, [self.cell.model_label, self.method_label]))


def summarise(results: list[Result]) -> list[Line]:
    groups: dict[tuple[str, int | None, str], list[Result]] = {}
    for result in results:
        groups.setdefault(result.cell.group, []).append(result)
    lines: list[Line] = []
    for group in groups.values():
        seeds = [result.cell.seed for result in group]
        found: dict[tuple[str, ...], Line] = {}
        for result in group:
            for row in result.rows:
                key = row["method"], row.get("variant") or "", row["split"], row["metric"]
                line = found.setdefault(key, Line(result.cell, seeds, *key, chance=row.get("chance")))
                line.values[result.cell.seed] = row["value"]
        lines += found.values()
        if not any(result.complete for result in group):
            lines.append(Line(group[0].cell, seeds))
    return lines


@dataclass(frozen=True)
class Panel:
    data: str
    metric: str
    split: str
    lines: list[Line]
    best: list[Line]
    costs: list[Line | None]  # with `against`: that metric, for each line

    def is_best(self, line: Line) -> bool:
        return any(line is best for best in self.best)


@dataclass(frozen=True)
class Chart:
    """A figure of the study, and the table under it."""

    title: str
    spec: FigureSpec
    panels: list[Panel]
    absent: list[str]  # metrics that no finished run has
    study_models: list[str]  # the labels of all the study's models, shown here or not

    @property
    def best_note(self) -> str:
        splits = dict.fromkeys(panel.split.upper() for panel in self.panels if panel.best)
        over = " and ".join(self.spec.best_of or ())
        return f"Best over {over}, chosen on the {' and '.join(splits)} scores shown, so optimistic." if splits else ""


def charts(plan: Plan, lines: list[Line]) -> list[Chart]:
    figures = plan.study.spec.figures or _default_figures(lines)
    return [_chart(title, figure, lines, plan) for title, figure in figures.items()]


def _default_figures(lines: list[Line]) -> dict[str, FigureSpec]:
    metrics = {line.metric for line in lines}
    horizons: dict[str, int] = {}
    for line in lines:
        if line.metric.startswith("hits@1/"):
            horizons[line.cell.data] = max(horizons.get(line.cell.data, 0), int(line.metric.split("/")[1]))
    shown = [*dict.fromkeys(f"hits@1/{steps}" for steps in horizons.values()), *(m for m in HEADLINE if m in metrics)]
    return {metric: FigureSpec(metrics=[metric]) for metric in shown or ["results"]}


def _chart(title: str, spec: FigureSpec, lines: list[Line], plan: Plan) -> Chart:
    def allowed(value: str, choices: list[Any] | None) -> bool:
        return choices is None or value in choices

    costs = {(one.cell.group, one.method, one.variant, one.split): one for one in lines if one.metric == spec.against}
    anywhere = {key[:-1]: line for key, line in costs.items()}  # times are taken on one split only

    def cost_of(line: Line) -> Line | None:
        key = line.cell.group, line.method, line.variant
        return costs.get((*key, line.split), anywhere.get(key))

    panels = []
    for metric in spec.metrics:
        for data in spec.data or plan.study.spec.data:
            own = [line for line in lines if line.cell.data == data and allowed(line.cell.model, spec.models)]
            scored = [
                line
                for line in own
                if line.metric == metric and allowed(line.method, spec.methods) and allowed(line.split, spec.splits)
            ]
            present = {line.cell.group for line in scored}
            empty = [line for line in own if not line.method and line.cell.group not in present]
            for split in dict.fromkeys(line.split for line in scored) or ([""] if empty else []):
                shown = [line for line in scored if line.split == split] + empty
                against = [cost_of(line) for line in shown]
                panels.append(Panel(data, metric, split, shown, _best(shown, spec.best_of or []), against))
    drawn = {panel.metric for panel in panels} | {line.metric for line in costs.values()}
    absent = [metric for metric in (*spec.metrics, spec.against) if metric and metric not in drawn]
    return Chart(title, spec, panels, absent, list(dict.fromkeys(cell.model_label for cell in plan.cells)))


def _best(lines: list[Line], over: list[str]) -> list[Line]:
    """The highest mean among each set of lines that differ only in the settings `over`."""
    rivals: dict[tuple[Any, ...], list[Line]] = {}
    for line in lines:
        kept = tuple(pair for pair in line.cell.varied if pair[0] not in over)
        if line.values:
            rivals.setdefault((line.cell.model, line.cell.train_size, kept, line.method, line.variant), []).append(line)
    return [max(group, key=lambda line: line.mean or 0) for group in rivals.values() if len(group) > 1]
