"""Stores the videos that a reader has found as one dataset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from compogen.data.importers.listing import read_each
from compogen.data.importers.request import ImportRequest
from compogen.data.splits.episodes import given_splits, named_split, split_episodes
from compogen.data.splits.time_splits import Parts, parts_by_video
from compogen.data.store.annotations import Size
from compogen.data.store.writer import create_dataset
from compogen.data.video.action_table import Actions, read_action_table
from compogen.data.video.recording import Recording, VideoSet, decoded
from compogen.data.video.storing import Clip, EpisodeStore
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import progress, say

HORIZON_WITH_ACTIONS, HORIZON_WITHOUT, HORIZON_OF_FOOTAGE = 10, 3, 10
LEAST = {"seed": 0, "actions_per_object": 0, "horizon": 1, "clip_length": 2}
MOST_PAIRS = 3000
MOST_BYTES = 200 * 2**20  # pairs wait in memory to be shuffled

Pair = tuple[np.ndarray, np.ndarray, int, int]  # before, after, object, kind of change


def check_video_options(request: ImportRequest) -> None:
    for name, least in LEAST.items():
        if (value := getattr(request, name)) is not None and value < least:
            raise CompogenError(f"--{name.replace('_', '-')} is {value}. Make it {least} or more.")


def store_videos(source: VideoSet, request: ImportRequest) -> None:
    if request.skip_unreadable:
        source = replace(source, recordings=[*read_each(source.recordings, decoded, "video", skip=True).values()])
    if request.path.is_dir():
        say(f"{request.path} is read as {source.format}, with {counted(len(source.recordings), 'video')}.")
    seed, actions, horizon, clip_length = request.seed, request.actions, request.horizon, request.clip_length
    recordings = source.recordings
    names = [_relative(recording, request.path) for recording in recordings]
    taken = _own_actions(source) if actions is None else read_action_table(Path(actions), recordings, names)
    properties = _properties(source, taken, request.actions_per_object)
    given = given_splits(
        [one.split or named_split(name, one.index is not None) for name, one in zip(names, recordings, strict=True)]
    )
    parts = parts_by_video(source, given, horizon or HORIZON_OF_FOOTAGE, clip_length)

    with create_dataset(request.out, request.provenance({"layout": source.format})) as writer:
        store = EpisodeStore(writer, source, request.resolution, clip_length)
        _store_each(store, recordings, taken, parts, request)
        if store.keeps_photos:
            say(f"The frames are kept in their own shape. Small models use copies of {store.size[0]} pixels.")
            properties["horizon"] = HORIZON_OF_FOOTAGE
        properties["horizon"] = horizon or _fit_horizon(recordings, store.clips, properties["horizon"])
        measured = {"object_count": store.object_count, "track_count": store.track_count}
        properties |= {name: count for name, count in measured.items() if count}
        if rates := [one.rate for one in recordings if one.rate]:
            properties["frame_rate"] = float(np.median(rates))

        is_cut = [bool(clip_length) or video in parts for video in range(len(recordings))]
        twins = writer.set_sources(
            [_source(names[clip.video], recordings[clip.video], clip, is_cut[clip.video]) for clip in store.clips]
        )
        if parts:
            splits = _split_by_parts(recordings, store.clips, given, parts)
        else:
            splits = split_episodes(np.array([clip.video for clip in store.clips]), given, seed, twins)
        if not len(splits["id"]):
            copies = ", apart from its copies" * (len(store.clips) > 1)
            say(f"There is one episode{copies}, so nothing is held out. Add videos, or cut it up with --clip-length.")
        writer.set_splits(splits, {"by": "time" if parts else "episode", "seed": seed})

        rng = np.random.default_rng(seed)
        if pair_table := request.pair_table:
            pair_table.write(writer, store.size, store.stacked, rng)
            properties = {"object_count": len(pair_table.object_names)} | properties | pair_table.properties
        elif taken and (kinds := properties.get("actions_per_object")):
            objects = properties["action_count"] // kinds
            held_out = [store.clips[episode] for episode in (*splits["id"], *splits["val"])]
            found = pairs_from_actions(recordings, taken.by_video, held_out, store.size, objects, kinds)
            for index in rng.permutation(len(found)):
                writer.add_pair(*found[index])
            say(f"Taking action a to change object a // {kinds}: held-out steps give {counted(len(found), 'pair')}.")
        writer.properties.update(properties)


def _store_each(
    store: EpisodeStore,
    recordings: Sequence[Recording],
    taken: Actions | None,
    parts: Mapping[int, Parts],
    request: ImportRequest,
) -> None:
    frames = sum(one.length for one in recordings)  # 0 where they are not counted beforehand
    with progress("Importing frames" if frames else "Importing videos", frames or len(recordings)) as advance:
        for video, recording in enumerate(recordings):
            actions = taken.by_video[video] if taken else None
            try:
                length = store.add(recording, actions, parts.get(video), lambda: advance(1 if frames else 0))
            except CompogenError:
                _refuse_unreadable(recordings, video)
                raise
            if actions is not None:
                _check_actions(recording, length, len(actions), request.actions or recording.path)
            if request.horizon:
                _check_horizon(recording, store.clips[-1], request.horizon)
            advance(0 if frames else 1)
    if store.dropped_frames:
        say(f"Left out {counted(store.dropped_frames, 'frame')} after the last full clip of a video.")
    if store.unsteady:
        say(
            f"Warning: {counted(len(store.unsteady), 'video has', 'videos have')} a variable frame rate, such as "
            f"{store.unsteady[0]}. Each frame is one step, so motion seems uneven. Export at a constant rate."
        )


def _refuse_unreadable(recordings: Sequence[Recording], failed: int) -> None:
    """After storing one has failed: if it cannot be read at all, name it with every other such video."""
    try:
        decoded(recordings[failed])
    except CompogenError:
        read_each(recordings, decoded, "video", skip=False)


def _relative(recording: Recording, root: Path) -> Path:
    return Path(root.absolute().name) if recording.path == root else recording.path.relative_to(root)


def _source(name: Path, recording: Recording, clip: Clip, is_cut: bool) -> str:
    episode = "" if recording.index is None else f"#{recording.index}"
    return name.as_posix() + episode + (f"@{clip.start}" if is_cut else "")


def _split_by_parts(
    recordings: Sequence[Recording], clips: Sequence[Clip], given: Sequence[str], parts: Mapping[int, Parts]
) -> dict[str, np.ndarray]:
    """A clip that lies between two parts is in no split."""
    for video, own in parts.items():
        spans = ", ".join(f"{name} is frames {span.start:,} to {span.stop - 1:,}" for name, span in own.items())
        say(f"{recordings[video]} is split by time, with gaps: {spans}.")

    def holds(name: str, clip: Clip) -> bool:
        return clip.start in parts[clip.video].get(name, ()) if clip.video in parts else given[clip.video] == name

    return {name: np.flatnonzero([holds(name, clip) for clip in clips]) for name in ("train", "val", "id")}


def _own_actions(source: VideoSet) -> Actions | None:
    by_video = [recording.actions for recording in source.recordings if recording.actions is not None]
    return Actions(by_video, count=max(int(actions.max()) for actions in by_video) + 1) if by_video else None


def _properties(source: VideoSet, actions: Actions | None, actions_per_object: int | None) -> dict[str, Any]:
    """What is known before any frame is read."""
    properties: dict[str, Any] = {
        "markov": actions is not None,
        "horizon": HORIZON_WITHOUT if actions is None else HORIZON_WITH_ACTIONS,
        **source.properties,
    }
    kinds = properties.pop("actions_per_object", None)
    kinds = kinds if actions_per_object is None else actions_per_object
    if actions and actions.count:
        properties["action_count"] = actions.count
    if actions and actions.names:
        properties["action_names"] = actions.names
    if kinds:
        if not actions or not actions.count or actions.names:
            raise CompogenError("--actions-per-object needs actions that are whole numbers. Give them with --actions.")
        objects = -(-actions.count // kinds)
        properties |= {"actions_per_object": kinds, "object_count": objects, "action_count": objects * kinds}
    return properties


def _check_actions(recording: Recording, frames: int, actions: int, origin: object) -> None:
    if actions not in (frames - 1, frames):
        raise CompogenError(
            f"{recording} has {frames} frames and {counted(actions, 'action')} in {origin}. "
            f"Give the action taken after each frame: {frames - 1} of them, or {frames} with the last unused."
        )


def _check_horizon(recording: Recording, clip: Clip, horizon: int) -> None:
    if clip.length <= horizon:
        raise CompogenError(
            f"{recording} gives an episode of {clip.length} frames, and a horizon of {horizon} steps needs "
            f"{horizon + 1}. Remove it, or use --horizon {clip.length - 1}."
        )


def _fit_horizon(recordings: Sequence[Recording], clips: Sequence[Clip], usual: int) -> int:
    shortest = min(clips, key=lambda clip: clip.length)
    if shortest.length <= usual:
        say(
            f"{recordings[shortest.video]} gives an episode of only {shortest.length} frames, so predictions "
            f"will be scored after {counted(shortest.length - 1, 'step')} instead of the usual {usual}."
        )
    return min(usual, shortest.length - 1)


def _steps(recording: Recording, clips: Sequence[Clip], size: Size) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    wanted = {time for clip in clips for time in range(clip.start, clip.start + clip.length - 1)}
    for time, (before, after) in enumerate(pairwise(recording.frames())):
        if time in wanted:
            yield before.pixels(size), after.pixels(size), time


def pairs_from_actions(
    recordings: Sequence[Recording],
    actions: Sequence[np.ndarray],
    clips: Sequence[Clip],
    size: Size,
    objects: int,
    kinds: int,
) -> list[Pair]:
    """The first visible changes in `clips`, up to an equal share for each object."""
    found: list[list[Pair]] = [[] for _ in range(objects)]
    for video, group in groupby(clips, key=lambda clip: clip.video):
        for before, after, time in _steps(recordings[video], list(group), size):
            share = min(MOST_PAIRS, MOST_BYTES // (2 * before.nbytes)) // objects
            changed, kind = divmod(int(actions[video][time]), kinds)
            if len(found[changed]) < share and not np.array_equal(before, after):
                found[changed].append((before, after, changed, kind))
    return [pair for pairs in found for pair in pairs]
