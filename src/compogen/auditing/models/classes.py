"""Which of a model's outputs stand for which of the data's classes."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compogen.data.importers.spellings import first_few
from compogen.data.io.tables import DELIMITERS, has_columns, label_key, read_table, tidy
from compogen.data.io.text_files import read_text
from compogen.data.io.yaml_files import MOST_YAML_BYTES, read_yaml
from compogen.support.errors import CompogenError, counted, unknown_name
from compogen.support.files import PathLike
from compogen.support.progress import say

ClassMapping = Mapping[Any, Any] | PathLike
COLUMNS = ("output", "class")
MAPPING_HINT = "Give a mapping from the model's outputs, by name or by number from 0, to the data's classes."


class Match(NamedTuple):
    members: Tensor  # bool [class, output]. Each class has an output or several, and no output has two classes.
    note: str  # tells the user how they were matched


def tidy_names(model: str, names: Any, width: int | None = None) -> tuple[str, ...] | None:
    """Names from a list, `{number: name}` or `{name: number}`, for `width` outputs, or None if they say nothing."""
    if names is None:
        return None
    if isinstance(names, Mapping):
        turned = all(isinstance(value, int) for value in names.values()) and all(isinstance(key, str) for key in names)
        by_number = {str(value if turned else key): key if turned else value for key, value in names.items()}
        names = [by_number[key] for key in map(str, range(len(names))) if key in by_number]
    listed = tuple(tidy(str(name)) for name in names) if isinstance(names, Iterable) else ()
    if all(re.fullmatch(f"LABEL_{number}", name) for number, name in enumerate(listed)):
        return None
    if width == 1 and len(listed) == 1:
        return f"not {listed[0]}", listed[0]
    if width is not None and len(listed) != max(2, width):
        say(f"Warning: {model} has {counted(len(listed), 'class name')} for {width} outputs, so they are not used.")
        return None
    return listed


@cache
def name_key(name: str) -> str:
    """Equal for `Black_footed Albatross` and `black-footed albatross`. A sign or a point in a number counts."""
    return re.sub(r"(?!^-\d|(?<=\d)\.\d)[\W_]", "", label_key(name)) or label_key(name)


@cache
def _aliases(name: str) -> set[str]:
    """ImageNet lists synonyms with commas, and folders are often numbered, as in `001.Albatross`."""
    bare = re.sub(r"^(n\d{8}|\d+)[. _-]+(?=[^\W\d])", "", name)
    return {name_key(part) for part in [name, bare, *bare.split(",")] if part.strip()}


def named_outputs(output_names: Sequence[str], wanted: Sequence[str]) -> list[list[int]]:
    """For each wanted name, the outputs that have it. An output belongs to the names that fit it most closely."""
    found: list[list[int]] = [[] for _ in wanted]
    for keys in (lambda name: {label_key(name)}, lambda name: {name_key(name)}, _aliases):
        taken = {output for outputs in found for output in outputs}
        having: dict[str, set[int]] = {}
        for output, name in enumerate(output_names):
            for key in keys(name) if output not in taken else ():
                having.setdefault(key, set()).add(output)
        for outputs, name in zip(found, wanted, strict=True):
            if not outputs:
                outputs += sorted({output for key in keys(name) for output in having.get(key, ())})
    return found


def match_classes(
    output_names: Sequence[str] | None, outputs: int, class_names: Sequence[str], mapping: ClassMapping | None = None
) -> Match:
    """By `mapping`, then by name, and by order only where the model has no names."""
    numbers = list(map(str, range(outputs)))
    if output_names is None or list(output_names) == numbers:
        output_names = numbers if set(numbers) == set(class_names) else None
    members, notes = torch.zeros(len(class_names), outputs, dtype=torch.bool), []
    if mapping is not None:
        notes += _apply(read_mapping(mapping, class_names), output_names, class_names, members)
    if output_names is not None:
        notes += _match_names(output_names, class_names, members)
    elif mapping is None:
        if outputs != len(class_names):
            raise CompogenError(
                f"The model has {counted(outputs, 'output')} without names, and the data has "
                f"{counted(len(class_names), 'class', 'classes')}. {MAPPING_HINT}"
            )
        members.fill_diagonal_(True)
        order = first_few([f"{number} is {name}" for number, name in enumerate(class_names)])
        notes.append(f"The model's outputs have no names, so they are taken in the order of the classes: {order}.")
    if missing := [repr(name) for name, row in zip(class_names, members, strict=True) if not row.any()]:
        have = f" Its outputs are {first_few(list(map(repr, output_names)))}." if output_names else ""
        which = "any of the data's classes" if len(missing) == len(class_names) else "these of the data's classes"
        raise CompogenError(f"No output of the model matches {which}: {first_few(missing)}.{have} {MAPPING_HINT}")
    for output in (members.sum(0) > 1).nonzero()[:1, 0].tolist():
        both = " and ".join(repr(name) for name, has in zip(class_names, members[:, output], strict=True) if has)
        raise CompogenError(
            f"The output {output_names[output] if output_names else output!r} would stand for both {both}. "
            "Give a mapping in which it has one class."
        )
    if spare := int((~members.any(0)).sum()):
        notes.append(f"{counted(spare, 'output stands', 'outputs stand')} for no class.")
    return Match(members, " ".join(notes))


def _match_names(output_names: Sequence[str], class_names: Sequence[str], members: Tensor) -> list[str]:
    """Fills in the outputs that the mapping left free."""
    mapped, free = members.any(1).tolist(), (~members.any(0)).tolist()
    found = [[output for output in outputs if free[output]] for outputs in named_outputs(output_names, class_names)]
    for row, output in members.nonzero().tolist():
        if _aliases(class_names[row]) & _aliases(output_names[output]):
            found[row] = []  # the mapping chose among namesakes, such as ImageNet's two cranes
    if len(class_names) == 2 and len(output_names) == 2 and output_names[0] == f"not {output_names[1]}" and free[0]:
        known = [bool(outputs) or was for outputs, was in zip(found, mapped, strict=True)]
        if sum(known) == 1 and [0] not in found:
            found[known.index(False)] = [0]
    for row, outputs in enumerate(found):
        members[row, outputs] = True
    if not any(found):
        return []
    loose = [
        f"{name} is {' or '.join(repr(output_names[output]) for output in outputs)}"
        for name, outputs in zip(class_names, found, strict=True)
        if len(outputs) > 1 or any(name_key(output_names[output]) != name_key(name) for output in outputs)
    ]
    how = "Other outputs are" if any(mapped) else "The model's outputs are"
    return [f"{how} matched to the classes by name{': ' + first_few(loose, 4) if loose else ''}."]


def _apply(
    pairs: list[tuple[str, str]], output_names: Sequence[str] | None, class_names: Sequence[str], members: Tensor
) -> list[str]:
    unknown = []
    sides = [[bool(_lookup(pair[side], class_names, 0)) for pair in pairs] for side in (0, 1)]
    if all(sides[0]) and not any(sides[1]):  # written the other way round, as torchvision's `class_to_idx` is
        pairs = [(output, name) for name, output in pairs]
    keys, targets = (list(dict.fromkeys(pair[side] for pair in pairs)) for side in (0, 1))
    outputs = {key: _lookup(key, output_names or (), members.shape[1]) for key in keys}
    classes = {target: _lookup(target, class_names, 0) for target in targets}
    for key, target in pairs:
        if len(classes[target]) != 1:
            raise CompogenError(f"In the mapping: {unknown_name('class', target, class_names)}")
        members[classes[target][0], outputs[key]] = True
        unknown += [] if outputs[key] else [repr(key)]
    if not members.any():
        have = first_few(list(map(repr, output_names))) if output_names else f"0 to {members.shape[1] - 1}"
        raise CompogenError(f"The mapping names none of the model's outputs, which are {have}. {MAPPING_HINT}")
    notes = [f"The mapping gives {counted(int(members.any(0).sum()), 'output')} a class."]
    if unknown:  # no error, since a table of predicted classes shows only the outputs that ever won
        notes.append(f"It also names {first_few(unknown)}, which the model does not have.")
        say(f"Warning: the mapping names outputs that the model does not have: {first_few(unknown)}.")
    return notes


def _lookup(key: str, names: Sequence[str], count: int) -> list[int]:
    """By name, or else by number."""
    if found := named_outputs(names, [key])[0]:
        return found
    number = re.fullmatch(r"(?:label_)?([0-9]{1,9})(?:\.0)?", label_key(key))
    return [int(number[1])] if number and int(number[1]) < count else []


def read_mapping(mapping: ClassMapping, class_names: Sequence[str]) -> list[tuple[str, str]]:
    """(output, class) pairs, from `{output: class}`, `{class: [outputs]}`, or a file of either or of two columns."""
    if not isinstance(mapping, Mapping):
        path = Path(mapping)
        if path.suffix.lower() not in (".json", ".yaml", ".yml"):
            return _read_pairs(path, class_names)
        mapping = _read_json(path) if path.suffix.lower() == ".json" else read_yaml(path)
    pairs = []
    for key, value in mapping.items():
        if isinstance(value, list | tuple | set | range):
            pairs += [(str(output), str(key)) for output in value]
        elif isinstance(value, bool):  # YAML reads the classes `yes` and `no` so
            spellings = ("true", "yes", "on") if value else ("false", "no", "off")
            pairs.append((str(key), next((name for name in class_names if label_key(name) in spellings), str(value))))
        elif value is not None:
            pairs.append((str(key), str(value)))
    return pairs


def _read_pairs(path: Path, class_names: Sequence[str]) -> list[tuple[str, str]]:
    """The columns `output` and `class`, or else the only two, with or without a header."""
    if has_columns(path, COLUMNS):
        table = read_table(path, COLUMNS)
        rows = [list(row) for row in zip(*map(table.column, COLUMNS), strict=True)]
    else:
        lines = read_text(path, "CSV", MOST_YAML_BYTES).splitlines()
        readings = (filter(any, csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in DELIMITERS[::-1])
        rows = next((found for found in map(list, readings) if {len(row) for row in found} == {2}), [])
        if not rows:
            raise CompogenError(f"{path} should have two columns, `output` and `class`. {MAPPING_HINT}")
        rows = rows if any(_lookup(cell, class_names, 0) for cell in rows[0]) else rows[1:]
    return [(output.strip(), name.strip()) for output, name in rows if name.strip()]


def _read_json(path: Path) -> Mapping[str, Any]:
    try:
        found = json.loads(read_text(path, "JSON", MOST_YAML_BYTES))
    except (ValueError, RecursionError) as error:
        raise CompogenError(f"{path} cannot be read as JSON: {error}") from error
    if not isinstance(found, dict):
        raise CompogenError(f'{path} should hold an object such as {{"tabby": "cat"}}. {MAPPING_HINT}')
    return found
