"""Changes, restores and exports the split of a stored dataset. A replaced split is always kept."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np

from compogen.data.io.tables import write_table
from compogen.data.splits.assigning import Split, own_test, split_by, split_by_combinations
from compogen.data.splits.combinations import KINDS, names_of, parse_combination, read_combinations, values_of
from compogen.data.splits.twins import twins_of
from compogen.data.store.dataset import SPLITS, Dataset, read_splits, write_splits
from compogen.support.checksums import recording
from compogen.support.errors import CompogenError, counted, plain_arguments
from compogen.support.files import PathLike, exclusive, write_atomically
from compogen.support.progress import say


@plain_arguments
def split(
    data: Dataset | PathLike,
    by: str | None = None,
    *,
    hold_out: Sequence[str] | str = (),
    hold_out_file: PathLike | None = None,
    seed: int = 0,
    restore: int | None = None,
    export: PathLike | None = None,
) -> Dataset:
    """Give a dataset a new split, export its split, or both. The split that is replaced is kept.

    Args:
        data: The dataset, or its folder.
        by: Hold out half of the combinations of objects with `background`, `texture` or `object`, as Brady et al. do.
        hold_out: Combinations to hold out, such as `object=cat,background=grass`. As a flag, repeat it for more.
        hold_out_file: A CSV file of them, with columns from `object`, `object2`, `texture` and `background`.
        seed: Draws the held-out combinations, `val` and `id`.
        restore: Go back to the earlier split with this number.
        export: A new CSV file for each image's labels and split.

    Example:
        >>> data = compogen.data.split("data/photos", hold_out="object=cat,background=grass")
    """
    dataset = Dataset(data.path if isinstance(data, Dataset) else data)
    chosen = (by is not None) + (bool(hold_out) or hold_out_file is not None) + (restore is not None)
    if chosen > 1:
        raise CompogenError("A split has one rule. Give only one of --by, --hold-out (or its file) and --restore.")
    if not chosen and export is None:
        raise CompogenError("Say what to do: split with --by, --hold-out, --hold-out-file or --restore, or --export.")
    if export is not None and Path(export).exists():
        raise CompogenError(f"{export} already exists. Choose another file for --export, or remove it first.")

    if restore is not None:
        dataset = _replace(dataset, _kept_split(dataset, restore))
    elif chosen:
        if dataset.labels is None:
            raise CompogenError(
                f"{dataset.path} has no object labels, so no combination can be held out. "
                "Import images with a labels.csv, or keep the split that it has."
            )
        test, twins = own_test(dataset), twins_of(dataset)
        if by is not None:
            new = split_by(dataset.labels, by, seed, test, twins)
        else:
            combinations = [parse_combination(text) for text in hold_out]
            combinations += [] if hold_out_file is None else read_combinations(Path(hold_out_file))
            new = split_by_combinations(dataset.labels, combinations, seed, test, twins)
        if (unused := len(dataset) - sum(map(len, new.parts.values()))) and test is None:
            say(f"{counted(unused, 'image')} will be in no split, to keep twins from falling into two of them.")
        elif unused:
            say(
                f"The data's own test images remain id and ood. {counted(unused, 'other image')} with a held-out "
                "combination will be in no split."
            )
        dataset = _replace(dataset, new)
    if export is not None:
        _export(dataset, Path(export))
    return dataset


def _kept_path(dataset: Dataset, number: int) -> Path:
    return dataset.path / f"splits.{number}.json"


def _replace(dataset: Dataset, new: Split) -> Dataset:
    with exclusive(dataset.path / ".lock", dataset.path), recording(dataset.path):
        old = Dataset(dataset.path)  # as it is now that no other command can change it
        if old.split_rule == new.rule and all(np.array_equal(old.splits[name], new.parts[name]) for name in SPLITS):
            say(f"{old.path} already has this split.")
            return old
        content = (old.path / "splits.json").read_bytes()
        for number in count(1):
            kept = _kept_path(old, number)
            if not kept.exists() or kept.read_bytes() == content:
                break
        write_atomically(kept, content)
        write_splits(old.path, new.parts, new.rule)
    say(
        f"Replaced the split by {old.split_rule.get('by')}, which is kept as {kept.name}. Runs that were trained on "
        f"it need it back: compogen data split {old.path} --restore {number}"
    )
    return Dataset(dataset.path)


def _kept_split(dataset: Dataset, number: int) -> Split:
    path = _kept_path(dataset, number)
    if not path.exists():
        numbers = sorted(kept.name.split(".")[1] for kept in dataset.path.glob("splits.*.json"))
        remedy = f"Choose from: {', '.join(numbers)}." if numbers else "Its split has never been replaced."
        raise CompogenError(f"{dataset.path} has no earlier split {number}. {remedy}")
    return Split(*read_splits(path, len(dataset)))


def _export(dataset: Dataset, path: Path) -> None:
    """One row for each episode, with the columns that `import_dataset` reads."""
    columns: dict[str, Sequence[object]] = {"episode": range(len(dataset))}
    if sources := dataset.sources:
        columns["filename"] = sources
    for kind in KINDS:
        if dataset.labels is not None and (names := names_of(dataset.labels, kind)):
            for place, values in enumerate(values_of(dataset.labels, kind).T.tolist(), start=1):
                header = kind if kind == "background" else f"{kind}{place}"
                columns[header] = [names[value] if value >= 0 else "" for value in values]
    split_of = {episode: name for name, part in dataset.splits.items() for episode in part.tolist()}
    columns["split"] = [split_of.get(episode, "") for episode in range(len(dataset))]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_table(path, list(columns), zip(*columns.values(), strict=True))
    say(f"Wrote the split to {path}.")
