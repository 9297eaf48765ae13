"""Which of a model's outputs stand for which of the data's classes."""

import csv
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compogen.auditing.models.imagenet import WORDNET_ID, first_output, groups_of, singulars
from compogen.data.importers.listing import first_few
from compogen.data.io.images import natural_key
from compogen.data.io.tables import DELIMITERS, has_columns, label_key, read_table, tidy
from compogen.data.io.text_files import MOST_YAML_BYTES, read_text, read_yaml
from compogen.support.errors import CompogenError, counted, plain, unknown_name
from compogen.support.files import PathLike
from compogen.support.progress import say

ClassMapping = Mapping[Any, Any] | Sequence[str] | PathLike
COLUMNS = ("output", "class")
MAPPING_HINT = (
    "Give a list of its outputs' names, or a mapping from its outputs, by name or number, to the data's classes."
)


class Match(NamedTuple):
    members: Tensor  # bool [class, output]. Each class has an output or several, and no output has two classes.
    note: str  # tells the user how they were matched
    orders: Sequence[Tensor] = ()  # for outputs without names: `members` under each usual order of the classes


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


def bare_name(name: str) -> str:
    """Folders are often numbered, as in `001.Albatross`."""
    return re.sub(r"^(n\d{8}|\d+)[. _-]+(?=[^\W\d])", "", name)


@cache
def _aliases(name: str) -> set[str]:
    """ImageNet lists synonyms with commas, at times after a WordNet id."""
    bare = bare_name(name)
    return {name_key(part) for part in [name, bare, *bare.split(","), *WORDNET_ID.findall(name)] if part.strip()}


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
    output_names: Sequence[str] | None,
    outputs: int,
    class_names: Sequence[str],
    mapping: ClassMapping | None = None,
    knows_every_output: bool = True,
) -> Match:
    """By `mapping`, then by name, and by order only where the model has no names.

    A table of predicted classes does not know every output, since it shows only those that ever won.
    """
    members, notes = torch.zeros(len(class_names), outputs, dtype=torch.bool), []
    given = None if mapping is None else read_mapping(mapping, class_names)
    if output_names is not None and list(output_names) == list(map(str, range(outputs))):
        output_names = None  # numbers may be placeholders even where the classes are called so
    if isinstance(given, tuple) and output_names is not None and not knows_every_output:
        raise CompogenError("The table names its classes, so a list of names cannot stand for them. Give a mapping.")
    if isinstance(given, tuple):
        given = (f"not {given[0]}", *given) if len(given) == 1 else given
        if len(given) < outputs or (knows_every_output and len(given) > outputs):
            raise CompogenError(f"The model has {outputs:,} outputs, and the list has {len(given):,} names for them.")
        output_names, members = given, torch.zeros(len(class_names), len(given), dtype=torch.bool)
    elif given is not None:
        notes += _apply(given, output_names, class_names, members, knows_every_output)
    grouped: list[int] = []
    # Outputs without names are ImageNet's only if nothing else explains them.
    if output_names is not None or (given is None and outputs != len(class_names)):
        grouped, note = _match_imagenet(output_names, class_names, members)
        notes += [note] * bool(grouped)
    if output_names is not None:
        notes += _match_names(output_names, class_names, members, grouped)
    elif given is None and not grouped:
        return _by_order(outputs, class_names)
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
    if spare := (~members.any(0)).nonzero()[:, 0].tolist():
        listed = first_few([repr(output_names[output] if output_names else output) for output in spare], 5)
        notes.append(f"{counted(len(spare), 'output stands', 'outputs stand')} for no class: {listed}.")
    return Match(members[:, :outputs], " ".join(notes))


def _by_order(outputs: int, class_names: Sequence[str]) -> Match:
    """Ours and timm's order puts 2 before 10, and ignores case. torchvision, Keras and scikit-learn sort plain text."""
    if outputs != len(class_names):
        raise CompogenError(
            f"The model has {counted(outputs, 'output')} without names, and the data has "
            f"{counted(len(class_names), 'class', 'classes')}. {MAPPING_HINT}"
        )
    natural = sorted(class_names, key=natural_key)
    usual = [natural if all(name.isdecimal() for name in class_names) else class_names, natural, sorted(class_names)]
    orders = [
        torch.tensor([[name == output for output in order] for name in class_names])
        for order in dict.fromkeys(map(tuple, usual))
    ]
    note = f"The model's outputs have no names, and are taken as {in_order(orders[0], class_names)}."
    return Match(orders[0], note, orders)


def in_order(members: Tensor, class_names: Sequence[str]) -> str:
    return first_few([class_names[row] for row in members.int().argmax(0).tolist()], 12)


def _match_imagenet(
    output_names: Sequence[str] | None, class_names: Sequence[str], members: Tensor
) -> tuple[list[int], str]:
    """Fills in classes such as `dog`, and returns their rows. A narrower class, such as `pug`, keeps its outputs."""
    if (first := first_output(output_names, members.shape[1])) is None:
        return [], ""
    names, keys = output_names or (), [name_key(bare_name(name)) for name in class_names]
    groups = [[first + output for output in group] for group in groups_of(keys)]
    taken = set(members.any(0).nonzero()[:, 0].tolist())
    for row, own in enumerate(named_outputs(names, class_names)):
        if members[row].any():
            groups[row] = []
        elif not groups[row] and not own:
            groups[row] = next(filter(None, named_outputs(names, singulars(keys[row]))), [])
        elif not groups[row]:
            taken.update(own)
    told = {}
    for row in sorted(range(len(groups)), key=lambda row: len(groups[row])):
        if free := [output for output in groups[row] if output not in taken]:
            members[row, free] = True
            taken.update(free)
            listed = first_few([repr(bare_name(names[at]).split(",")[0]) if names else str(at) for at in free], 3)
            told[row] = f"{class_names[row]} is {f'{len(free)} outputs ({listed})' if len(free) > 1 else listed}"
    how = "The model's outputs are" if names else "The model's 1,000 outputs have no names, and are taken as"
    return sorted(told), f"{how} ImageNet's classes, of which {first_few([told[row] for row in sorted(told)], 20)}."


def _match_names(
    output_names: Sequence[str], class_names: Sequence[str], members: Tensor, settled: Sequence[int]
) -> list[str]:
    """Fills in the outputs that the mapping left free, for the classes that are not `settled`."""
    mapped, free = members.any(1).tolist(), (~members.any(0)).tolist()
    found = [[output for output in outputs if free[output]] for outputs in named_outputs(output_names, class_names)]
    for row, output in members.nonzero().tolist():
        if row in settled or _aliases(class_names[row]) & _aliases(output_names[output]):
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
    pairs: list[tuple[str, str]],
    output_names: Sequence[str] | None,
    class_names: Sequence[str],
    members: Tensor,
    knows_every_output: bool,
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
    if unknown and knows_every_output:
        raise CompogenError(
            f"The mapping names outputs that the model does not have: {first_few(unknown)}. Correct it."
        )
    notes = [f"The mapping gives {counted(int(members.any(0).sum()), 'output')} a class."]
    return notes + [f"It also names {first_few(unknown)}, which the table never predicts."] * bool(unknown)


def _lookup(key: str, names: Sequence[str], count: int) -> list[int]:
    """By name, or else by number."""
    if found := named_outputs(names, [key])[0]:
        return found
    number = re.fullmatch(r"(?:label_)?([0-9]{1,9})(?:\.0)?", label_key(key))
    return [int(number[1])] if number and int(number[1]) < count else []


def read_mapping(mapping: Any, class_names: Sequence[str]) -> list[tuple[str, str]] | tuple[str, ...]:
    """A tuple of the outputs' names, or (output, class) pairs from `{output: class}` or `{class: [outputs]}`.

    A file holds any of those, or two columns, or a name on each line.
    """
    if isinstance(mapping, str | os.PathLike):
        path = Path(mapping)
        if path.suffix.lower() not in (".json", ".yaml", ".yml"):
            return _read_pairs(path, class_names)
        mapping = read_structured(path)
    if not isinstance(mapping := plain(mapping), Mapping):
        if not isinstance(mapping, list | tuple) or not all(isinstance(name, str | int) for name in mapping):
            raise CompogenError(f"The classes are given as {mapping!r:.80}. {MAPPING_HINT}")
        return tuple(tidy(str(name)) for name in mapping)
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


def _read_pairs(path: Path, class_names: Sequence[str]) -> list[tuple[str, str]] | tuple[str, ...]:
    """The columns `output` and `class`, or else the only two, with or without a header."""
    if has_columns(path, COLUMNS):
        table = read_table(path, COLUMNS)
        rows = [list(row) for row in zip(*map(table.column, COLUMNS), strict=True)]
    else:
        lines = read_text(path, "CSV", MOST_YAML_BYTES).splitlines()
        readings = (filter(any, csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in DELIMITERS[::-1])
        rows = next((found for found in map(list, readings) if {len(row) for row in found} == {2}), [])
        if not rows:
            return tuple(filter(None, map(tidy, lines)))
        rows = rows if any(_lookup(cell, class_names, 0) for cell in rows[0]) else rows[1:]
    return [(output.strip(), name.strip()) for output, name in rows if name.strip()]


def read_structured(path: Path) -> Any:
    """JSON or YAML, by its suffix."""
    if path.suffix.lower() != ".json":
        return read_yaml(path)
    try:
        return json.loads(read_text(path, "JSON", MOST_YAML_BYTES))
    except (ValueError, RecursionError) as error:
        raise CompogenError(f"{path} cannot be read as JSON: {error}") from error
