"""Reads a user's text file, in the encodings that editors and spreadsheets save."""

import logging
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from yaml.constructor import SafeConstructor

from compogen.support.errors import CompogenError

# Tried after a byte-order mark. The order is fixed, as statistical detectors take short UTF-8 tables for the second.
ENCODINGS = ["utf-8", "windows-1252"]
MOST_BYTES = 256 * 2**20
MOST_JSON_BYTES = 1024 * 2**20
Fields = TypeVar("Fields", bound=BaseModel)

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # the error below says more than its warning


def read_text(path: Path, kind: str, most_bytes: int = MOST_BYTES) -> str:
    """`kind` is what the file should be, such as `CSV`."""
    from bs4.dammit import UnicodeDammit  # slow to load

    if not path.is_file():
        raise CompogenError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Give a {kind} file.")
    if path.stat().st_size > most_bytes:
        raise CompogenError(f"{path} is larger than {most_bytes // 2**20} MiB, the limit. Remove what is not used.")
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=ENCODINGS)
    text, known = decoded.unicode_markup or "", (*ENCODINGS, decoded.detector.sniffed_encoding)
    if text and ("\0" in text or decoded.contains_replacement_characters or decoded.original_encoding not in known):
        raise CompogenError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as {kind} in UTF-8.")
    return text


def read_lines(path: Path) -> list[str]:
    """Those that hold anything, stripped."""
    return [line.strip() for line in read_text(path, "text").splitlines() if line.strip()]


def read_fields(path: Path, fields: type[Fields], kind: str, remedy: str) -> Fields:
    """JSON with these fields. `kind` is what the file should be, such as `a LabelMe file`."""
    try:
        return fields.model_validate_json(read_text(path, "JSON", MOST_JSON_BYTES))
    except ValidationError as error:
        problem = error.errors()[0]
        steps = problem["loc"][:-1] if "[key]" in problem["loc"] else problem["loc"][:3]  # deeper ones name types
        place = ".".join(map(str, steps)) or "the file"
        raise CompogenError(f"{path} is not {kind} ({place}: {problem['msg']}). {remedy}") from None


# Reads a YAML file of settings as plain data. Stored runs are YAML 1.1. A reader of 1.2 would take their class names
# and hashes, such as `089` or `12e3`, for numbers.
MOST_YAML_DEPTH = 20
MOST_YAML_BYTES = 2**20
MOST_YAML_VALUES = 100_000
TOO_DEEP = f"nesting is over the limit of {MOST_YAML_DEPTH} levels"
TEXT = yaml.SafeLoader.DEFAULT_SCALAR_TAG


def as_number(value: Any) -> Any:
    """The number for text such as `1e-4` or `2e3`, from a file or a flag. Any other value is left as it is."""
    if not (isinstance(value, str) and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,2}", value)):
        return value
    number = float(value)
    return int(number) if number.is_integer() else number


def read_yaml(path: Path) -> dict[str, Any]:
    """A mapping of plain data, in which keys, dates and numbers such as `007` stay as they were typed."""
    text = read_text(path, "YAML", MOST_YAML_BYTES)
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode) or not root.tag.endswith(":map"):
            raise CompogenError(f"{path} should hold `name: value` lines.")
        for node in _nodes(root):
            _keep_as_typed(node)
        return SafeConstructor().construct_document(root)
    except RecursionError:
        raise CompogenError(f"{path} cannot be read as YAML: {TOO_DEEP}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Use plain spaces, not tabs or no-break spaces." if re.search("[\t\xa0]", text) else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise CompogenError(f"{path}{line} cannot be read as YAML: {cause}.{hint}") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # the last three are from `!!int a`
        raise CompogenError(f"{path} cannot be read as YAML: {error}") from error


def _nodes(root: yaml.Node) -> Iterator[yaml.Node]:
    """Aliases let a small file stand for a vast or endless one, so it is measured as if written out."""
    nodes, size = [(root, 1)], 0
    for node, depth in nodes:
        if isinstance(node, yaml.ScalarNode):
            size += len(node.value)
        else:
            inner = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            nodes += [(one, depth + 1) for one in inner]
        if depth > MOST_YAML_DEPTH:
            raise yaml.MarkedYAMLError(problem=TOO_DEEP, problem_mark=node.start_mark)
        if size > MOST_YAML_BYTES or len(nodes) > MOST_YAML_VALUES:
            limits = f"{MOST_YAML_VALUES:,} values or {MOST_YAML_BYTES // 2**20} MiB"
            raise yaml.MarkedYAMLError(problem=f"with aliases written out, it is over the limit of {limits}")
        yield node


def _keep_as_typed(node: yaml.Node) -> None:
    is_whole = isinstance(node, yaml.ScalarNode) and node.tag.endswith(":int")
    is_octal_or_time = is_whole and re.match(r"[-+]?0[0-9]|.*:", node.value)
    if is_octal_or_time or node.tag.endswith((":timestamp", ":value")):
        node.tag = TEXT
    names = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
            if key.value in names:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            names.add(key.value)
            key.tag = TEXT
