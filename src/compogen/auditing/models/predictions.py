"""A table of saved predictions. It stands in for a classifier on the dataset's own images, and can see no others."""

import math
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from torch import Tensor

from compogen.auditing.models.classes import named_outputs, tidy_names
from compogen.auditing.models.interface import LEAST_PROBABILITY, as_logits, ending_of
from compogen.data.importers.listing import MOST_CLASSES, first_few
from compogen.data.io.tables import Table, column_key, label_key, read_table, tidy
from compogen.data.store.dataset import Dataset
from compogen.support.cache import cache_key
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

FILE_COLUMNS = (
    "filename", "file", "path", "filepath", "image_path", "img_path", "img_filename", "image_name", "image", "image_id",
    "id",
)  # fmt: skip
PREDICTED_COLUMNS = (
    "prediction", "predicted", "predicted_class", "predicted_label", "pred", "pred_class", "pred_label", "y_pred",
    "predictions", "preds",
)  # fmt: skip
NOT_SCORES = ("", "label", "class", "target", "y", "y_true", "index", "img_id", "split", "place", "group", "confidence")
SCORE_WORD = "(?:probability|proba|prob|p|score|logit|pred|output)s?"
SCORE_HEADER = re.compile(rf"{SCORE_WORD}(?:[ _.:(\[-]+|(?=\d))(.+?)[)\]]?|(.+?)[ _.:-]+{SCORE_WORD}", re.IGNORECASE)
# The best of the top k, as timm's inference.py and others head it. The scores beside it are in the same order.
RANKED_COLUMNS = (
    "index_0", "label_0", "class_0", "pred_0", "index_1", "label_1", "class_1", "pred_1", "top1", "top1_label",
    "top1_class", "top1_index",
)  # fmt: skip
NO_VALUE = ("", "nan", "#n/a", "n/a", "na", "null")


class Predictions:
    """A row for each file, with the predicted class or with a score for each class.

    Where only the class is given, its logit is 0 and all others tie far below.
    """

    def __init__(self, path: Path, dataset: Dataset) -> None:
        self.name = str(path)
        table = read_table(path, FILE_COLUMNS + PREDICTED_COLUMNS)
        if (sources := dataset.sources) is None:
            raise CompogenError(f"{dataset.path} was not imported from files, so {path} cannot be matched to it.")
        self._sources = sources
        file_column, images = _images(table, sources)
        if unmatched := [cell for cell, image in zip(table.column(file_column), images, strict=True) if image < 0]:
            say(f"{counted(len(unmatched), 'row')} of {path} name no image of the data, such as {unmatched[0]!r}.")
        kept = np.flatnonzero(images >= 0)
        table = Table(path, table.headers, [table.rows[row] for row in kept], [table.lines[row] for row in kept])
        classes = dataset.labels.object_names if dataset.labels else ()
        # A predicted class is the model's own decision, so it comes before scores.
        column = next(filter(table.has, PREDICTED_COLUMNS), None) or _ranked_column(table)
        self._logits, self.output_names = _read(table, column, classes)
        self.has_scores = column is None
        self.outputs = self._logits.shape[1]
        self._rows = np.full(len(sources), -1)
        for row, image in enumerate(images[kept]):
            if (earlier := self._rows[image]) >= 0 and not torch.equal(self._logits[earlier], self._logits[row]):
                raise CompogenError(
                    f"{table.where(row)} and line {table.lines[earlier]} differ about {sources[image]!r}. Keep one."
                )
            self._rows[image] = row
        first = {source: image for image, source in reversed(list(enumerate(sources)))}
        self._rows = self._rows[[first[source] for source in sources]]  # the data may list a file twice

    @property
    def fingerprint(self) -> str:
        return cache_key(self._logits.numpy().tobytes(), self._rows.tobytes(), self.output_names)

    def covered(self, indices: np.ndarray) -> np.ndarray:
        """Those of these images that have a row."""
        return indices[self._rows[indices] >= 0]

    def logits(self, indices: Sequence[int] | np.ndarray) -> Tensor:
        """Float32 [image, output]."""
        if missing := [repr(self._sources[index]) for index in indices if self._rows[index] < 0]:
            raise CompogenError(
                f"{self.name} has no row for {len(missing):,} of the {counted(len(indices), 'image')} to score: "
                f"{first_few(missing, 3)}. Add a row for each."
            )
        return self._logits[self._rows[np.asarray(indices, dtype=int)]]


def _parts(file: str) -> tuple[str, ...]:
    return PurePosixPath(label_key(file).replace("\\", "/")).parts


def _images(table: Table, sources: Sequence[str]) -> tuple[str, np.ndarray]:
    """The column that names files, and each row's image or -1. One of the two paths must end with the other."""
    exact = {source: image for image, source in reversed(list(enumerate(sources)))}
    whole: dict[tuple[str, ...], list[int]] = {}
    ends: dict[tuple[str, ...], list[int]] = {}
    for source, image in exact.items():
        *folders, name = _parts(source) or ("",)
        for parts in {(*folders, name), (*folders, PurePosixPath(name).stem)}:
            whole.setdefault(parts, []).append(image)
            for start in range(1, len(parts)):
                ends.setdefault(parts[start:], []).append(image)

    def find(row: int, cell: str) -> int:
        if cell in exact:
            return exact[cell]
        parts = _parts(cell)
        tails = (whole[parts[start:]] for start in range(len(parts)) if parts[start:] in whole)
        found = whole.get(parts) or ends.get(parts) or next(tails, [-1])
        if len(found) > 1:
            alike = first_few(sorted(repr(sources[image]) for image in found), 3)
            raise CompogenError(f"{table.where(row)}: {cell!r} could be any of {alike}. Give its whole path.")
        return found[0]

    columns = [column for column in FILE_COLUMNS if table.has(column)]
    for column in columns:
        images = np.array([find(row, cell) for row, cell in enumerate(table.column(column))])
        if (images >= 0).any():
            return column, images
    cause = f"names none of the data's images in its {columns[0]} column" if columns else "has no filename column"
    raise CompogenError(f"{table.path} {cause}. Give the path of each image, such as {sources[0]!r}.")


def _number(cell: str) -> float | None:
    """Spreadsheets may write a decimal comma, a percentage or a typeset minus."""
    text = "".join(label_key(cell).split()).replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None


def _ranked_column(table: Table) -> str | None:
    """Columns such as `pred_0` may hold scores too, and `label_0` one-hot labels, so the cells decide."""
    numbered = [table.column(header) for header in table.headers if re.fullmatch(rf"(?i){SCORE_WORD}[ _]?\d+", header)]
    scores = np.array([[_number(cell) for cell in column] for column in numbered], dtype=float)
    scores = scores[(scores != scores.round()).any(axis=1)] if numbered else scores
    for column in filter(table.has, RANKED_COLUMNS):
        numbers = list(map(_number, table.column(column)))
        if all(number is None or number.is_integer() for number in numbers):
            is_ranked = len(scores) > 0 and bool((np.diff(scores, axis=0) <= 0).all())
            return column if is_ranked or None in numbers or re.match("index|top", column) else None
    return "index" if table.has("index") and table.has("prob") else None  # timm's top 1


def _read(table: Table, column: str | None, classes: Sequence[str]) -> tuple[Tensor, tuple[str, ...] | None]:
    if column is None:
        return _scores(table, _score_columns(table, classes))
    cells = list(map(tidy, table.filled(column)))
    distinct = sorted(set(cells))
    known = {cell for cell in distinct if named_outputs(classes, [cell])[0]}
    for cell in distinct:
        if cell not in known and label_key(cell) in NO_VALUE:
            raise CompogenError(f"{table.where(cells.index(cell))} predicts {cell}, which is no class. Predict again.")
    numbers = {cell: number for cell in distinct if (number := _number(cell)) is not None}
    # Where the classes are called 0, 1, 2, ..., a predicted 2 may be a name or an output's number.
    is_numbered = set(classes) == set(map(str, range(len(classes))))
    if (len(known) < len(distinct) or is_numbered) and len(numbers) == len(distinct):
        if not all(number.is_integer() for number in numbers.values()):
            return _scores(table, {column: "LABEL_0"})
        cells = [str(int(numbers[cell])) for cell in cells]
        is_index = is_numbered or str(column).startswith("index") or not set(cells) <= set(classes)
        if is_index and all(0 <= number < MOST_CLASSES for number in numbers.values()):
            return _one_hot(list(map(int, cells)), max(len(classes), int(max(numbers.values())) + 1)), None
        known = set(cells) & set(classes)
    spellings = {label_key(cell): cell for cell in sorted(set(cells))}
    if len(spellings) > MOST_CLASSES:
        raise CompogenError(f"{table.path} predicts {len(spellings):,} classes. Check its {column} column.")
    names = list(spellings.values())
    if known:  # a class that never won is an output too
        names += [name for name, outputs in zip(classes, named_outputs(names, classes), strict=True) if not outputs]
    outputs_of = {key: index for index, key in enumerate(spellings)}
    return _one_hot([outputs_of[label_key(cell)] for cell in cells], len(names)), tuple(names)


def _one_hot(winners: list[int], outputs: int) -> Tensor:
    losing = torch.full((len(winners), outputs), math.log(LEAST_PROBABILITY))
    return losing.scatter_(1, torch.tensor(winners)[:, None], 0)


def _score_columns(table: Table, classes: Sequence[str]) -> dict[str, str]:
    """The class of each header that holds scores: all like `prob_cat`, or else bare names."""
    styles: dict[str, dict[str, str]] = {}
    for header in table.headers:
        if (match := SCORE_HEADER.fullmatch(header)) and not named_outputs(classes, [header])[0]:
            start, end = match.span(match.lastindex or 0)
            styles.setdefault(column_key(header[:start] + header[end:]), {})[header] = header[start:end]
    for style in sorted(styles.values(), key=len, reverse=True):
        if len(style) > 1 or any(named_outputs(list(style.values()), classes)):
            return style
    reserved = set(map(column_key, FILE_COLUMNS + NOT_SCORES))
    numeric = [
        header
        for header, *cells in zip(table.headers, *table.rows, strict=True)
        if column_key(header) not in reserved and any(_number(cell) is not None for cell in cells)
    ]
    named = named_outputs(table.headers, classes)
    if named and all(named):  # other columns are outputs too if they all add up to 1
        totals = sum(np.array([_number(cell) for cell in table.column(header)], dtype=float) for header in numeric)
        if not np.allclose(totals, 1, atol=0.02):
            return {table.headers[index]: table.headers[index] for found in named for index in found}
    if len(numeric) < 2 and not any(named_outputs(numeric, classes)):
        raise CompogenError(
            f"{table.path} has no predictions among its columns, {first_few(table.headers)}. Call the predicted class "
            "`prediction`, or give a column of scores for each class, named after it."
        )
    return {header: header for header in numeric}


def _scores(table: Table, columns: dict[str, str]) -> tuple[Tensor, tuple[str, ...] | None]:
    if all(name.isdecimal() for name in columns.values()):
        columns = dict(sorted(columns.items(), key=lambda column: int(column[1])))
    cells = [table.column(header) for header in columns]
    numbers = [[math.nan if (number := _number(cell)) is None else number for cell in column] for column in cells]
    scores = torch.tensor(numbers).T.contiguous()
    if scores.shape[1] > 1:
        scores[scores == -math.inf] = torch.finfo().min / 2  # the logarithm of a probability of 0
    for row, column in (~scores.isfinite()).nonzero()[:1].tolist():
        raise CompogenError(
            f"{table.where(row)} has {cells[column][row]!r} for {list(columns)[column]}, which is NaN or no number. "
            "Give a finite score."
        )
    name, ending = str(table.path), ending_of(scores)
    if all("logit" in header.lower() for header in columns):
        ending = "logits"
    elif len(columns) == 1 and ending == "logits":
        raise CompogenError(
            f"{name} has one column of scores, {next(iter(columns))!r}, and they are no probabilities. "
            "Give a column for each class."
        )
    return as_logits(name, scores, ending), tidy_names(name, list(columns.values()), len(columns))
