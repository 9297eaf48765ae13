"""Finds the user's code that a study's workers must load. They get only what this process has loaded itself."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from compogen.studies.tasks import Task, Train, World
from compogen.support.errors import CompogenError
from compogen.support.registry import (
    DECODERS,
    ENCODERS,
    OWN_FAMILIES,
    OWN_IMAGE_WORLDS,
    OWN_VIDEO_WORLDS,
    SEGMENTERS,
    Registry,
    Source,
)
from compogen.worlds.registry import check_world


def file_digests(names: Iterable[object], folders: Iterable[object] = ()) -> tuple[str, ...]:
    """Of the files that register any of the names, and of the weights in any folders. A change makes a new run."""
    registries, names = (OWN_FAMILIES, ENCODERS, DECODERS, SEGMENTERS, OWN_IMAGE_WORLDS, OWN_VIDEO_WORLDS), list(names)
    files = [source.file for one in registries for name, source in one.sources.items() if source and name in names]
    files += [file for one in folders if isinstance(one, str) for file in Path(one).glob("*.safetensors")]
    return tuple(sorted({hashlib.sha256(file.read_bytes()).hexdigest() for file in files}))


def sources_of(tasks: Iterable[Task]) -> tuple[Source, ...]:
    """The modules that register what the tasks, or any that they need, are made from."""
    sources = []
    for name, registry in (found for task in tasks for found in _own_names(task)):
        if (source := registry.sources[name]) is None:
            raise CompogenError(
                f"The {registry.kind} {name!r} is registered in a script or notebook, which a study's workers cannot "
                "import. Move it to a file of its own, and import that."
            )
        sources.append(source)
    return tuple(dict.fromkeys(sources))


def _own_names(task: Task) -> Iterator[tuple[str, Registry]]:
    if isinstance(task, World) and (registry := check_world(task.name)):
        yield task.name, registry
    if isinstance(task, Train):
        if task.preset in OWN_FAMILIES:
            yield task.preset, OWN_FAMILIES
        for setting, registry in ("encoder.kind", ENCODERS), ("decoder.kind", DECODERS), ("segmenter", SEGMENTERS):
            if (name := task.settings.get(setting, "")) in registry:
                yield name, registry
    for need in task.needs:
        yield from _own_names(need)
