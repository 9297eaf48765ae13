"""Stores the videos that a reader has found as one dataset. They are streamed into it a frame at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from compogen.data.importers.image_import import LARGEST_KEPT_SIDE, SMALLEST_PHOTO_SIDE
from compogen.data.importers.listing import read_each
from compogen.data.importers.request import ImportRequest
from compogen.data.splits.episodes import Parts, given_splits, named_split, parts_by_video, split_episodes
from compogen.data.store.annotations import PackedAnnotation, Size
from compogen.data.store.dataset import ABSENT
from compogen.data.store.photos import encode_photo, stored_size
from compogen.data.store.writer import DatasetWriter, create_dataset
from compogen.data.video.recording import Recording, VideoFrame, VideoSet, check_moves, decoded
from compogen.data.video.tables import Actions, read_action_table
from compogen.support.errors import CompogenError, counted, require_between
from compogen.support.progress import progress, say

LARGEST_DEFAULT_RESOLUTION = 64
UNSTEADY = 1.6  # the longest step between frames, over the shortest


@dataclass(frozen=True)
class Clip:
    """A stored episode: frames `start` to `start + length` of recording number `video`."""

    video: int
    start: int
    length: int


@dataclass(frozen=True)
class _Prepared:
    """A frame that waits until its clip is full, and so holds no large image."""

    pixels: np.ndarray
    mask: np.ndarray | None
    state: np.ndarray | None
    ignored: np.ndarray | None
    photo: tuple[bytes, Size, PackedAnnotation | None] | None
    numbers: set[int]


def _looks_filmed(width: int, height: int) -> bool:
    """Rendered data comes as small squares."""
    return max(width, height) >= SMALLEST_PHOTO_SIDE and (width != height or width > LARGEST_KEPT_SIDE)


class EpisodeStore:
    def __init__(self, writer: DatasetWriter, source: VideoSet, request: ImportRequest) -> None:
        self._writer, self._source = writer, source
        self._resolution, self._clip_length = request.resolution, request.clip_length
        self.clips: list[Clip] = []
        self.size: Size = (0, 0)
        self.stacked = 0  # images in a frame
        self.keeps_photos = False
        self.object_count = 0  # the most that a state, or the masks of an episode, have shown
        self.track_count = 0  # objects in the masks, each once a video
        self.dropped_frames = 0
        self.unsteady: list[Recording] = []  # with a variable frame rate
        self._photo_size: Size | None = None  # of the video
        self._in_episode: set[int] = set()
        self._in_video: set[int] = set()

    def add(self, video: int, recording: Recording, parts: Parts | None, on_frame: Callable[[], None]) -> int:
        """Store recording number `video`, and count its frames.

        It is cut into clips if they have a length, and those after the last full one are dropped. Otherwise each of
        its `parts` is an episode, and the frames between them are dropped.
        """
        spans = [] if parts is None or self._clip_length else list(parts.values())
        waiting: list[_Prepared] = []
        start = length = 0
        last_time, shortest_step, longest_step = None, np.inf, 0.0
        self._photo_size, self._in_video = None, set()
        for length, frame in enumerate(recording.frames(), start=1):
            on_frame()
            if frame.time is not None and last_time is not None:
                step = frame.time - last_time
                shortest_step, longest_step = min(shortest_step, step), max(longest_step, step)
            last_time = frame.time
            if length <= start:
                continue
            waiting.append(self._prepare(frame, recording))
            if len(waiting) == (self._clip_length or 1):
                for prepared in waiting:
                    self._write(prepared)
                waiting.clear()
            if length - start == self._clip_length or (len(spans) > 1 and length == spans[0].stop):
                self._end(Clip(video, start, length - start), recording.actions)
                spans = spans[1:]
                start = spans[0].start if spans else length
        self._check_length(recording, length)
        if not self._clip_length and length > start:
            self._end(Clip(video, start, length - start), recording.actions)
        if longest_step > UNSTEADY * shortest_step:
            self.unsteady.append(recording)
        self.dropped_frames += len(waiting)
        self.track_count += len(self._in_video)
        return length

    def _prepare(self, frame: VideoFrame, recording: Recording) -> _Prepared:
        if not self.stacked:
            self._settle_sizes(frame)
        if len(frame.pictures) != self.stacked:
            raise CompogenError(
                f"{recording} has {3 * len(frame.pictures)} channels, and the episodes before it have "
                f"{3 * self.stacked}. Import files of one kind at a time."
            )
        ignored = photo = None
        if self.keeps_photos:
            ignored, size = frame.ignored_pixels(self.size), self._size_of_photo(frame, recording)
            photo = encode_photo(frame.pictures[0], frame.file), size, frame.annotation(size, recording.classes)
        pixels, mask = frame.pixels(self.size), frame.mask_pixels(self.size)
        return _Prepared(pixels, mask, frame.state, ignored, photo, frame.numbers())

    def _write(self, frame: _Prepared) -> None:
        self._writer.add_frame(frame.pixels, masks=frame.mask, states=frame.state, ignored=frame.ignored)
        if frame.photo:
            self._writer.add_photo(*frame.photo)
        self._in_episode |= frame.numbers
        self._in_video |= frame.numbers
        shown = len(self._in_episode) if frame.state is None else int(frame.state.any(axis=1).sum())
        self.object_count = max(self.object_count, shown)

    def _settle_sizes(self, first: VideoFrame) -> None:
        own, always = first.pictures[0].size, self._source.keeps_photos
        side = self._resolution or min(max(own), LARGEST_DEFAULT_RESOLUTION)
        self.size, self.stacked = (side, side), len(first.pictures)
        self.keeps_photos = self._resolution is None and _looks_filmed(*own) if always is None else always

    def _size_of_photo(self, frame: VideoFrame, recording: Recording) -> Size:
        size = stored_size(frame.pictures[0])
        self._photo_size = self._photo_size or size
        if size != self._photo_size:
            raise CompogenError(
                f"{frame.file or recording} has another size than the frames before it. "
                "Give a video's frames one size, or fit them to a square with --resolution."
            )
        return size

    def _check_length(self, recording: Recording, length: int) -> None:
        check_moves(recording, length)
        if self._clip_length and length < self._clip_length:
            raise CompogenError(
                f"{recording} has {length} frames, fewer than a clip of {self._clip_length}. "
                "Remove it, or lower --clip-length."
            )

    def _end(self, clip: Clip, actions: np.ndarray | None) -> None:
        if actions is not None:
            # Only now is it known which frame is the last, so the actions follow their frames into the store.
            taken = actions[clip.start : clip.start + clip.length - 1]
            none = np.full((1, *actions.shape[1:]), ABSENT if actions.ndim == 1 else 0, dtype=actions.dtype)
            no_frames = np.empty((0, *self.size, 3 * self.stacked), dtype=np.uint8)
            self._writer.add_frames(no_frames, actions=np.concatenate([taken, none]))
        self._writer.end_episode()
        self.clips.append(clip)
        self._in_episode = set()


HORIZON_WITH_ACTIONS, HORIZON_WITHOUT, HORIZON_OF_REAL_VIDEO = 10, 3, 10
LEAST = {"seed": 0, "actions_per_object": 0, "horizon": 1, "clip_length": 2}
MOST_PAIRS = 3000
MOST_BYTES = 200 * 2**20  # pairs wait in memory to be shuffled

Pair = tuple[np.ndarray, np.ndarray, int, int]  # before, after, object, kind of change


def check_video_options(request: ImportRequest) -> None:
    for name, least in LEAST.items():
        if (value := getattr(request, name)) is not None:
            require_between(f"--{name.replace('_', '-')}", value, least)


def store_videos(source: VideoSet, request: ImportRequest) -> None:
    if request.skip_unreadable:
        source = replace(source, recordings=[*read_each(source.recordings, decoded, "video", skip=True).values()])
    if request.path.is_dir():
        say(f"{request.path} is read as {source.format}, with {counted(len(source.recordings), 'video')}.")
    seed, actions, horizon, clip_length = request.seed, request.actions, request.horizon, request.clip_length
    recordings = source.recordings
    names = [_relative(recording, request.path) for recording in recordings]
    taken = _own_actions(source) if actions is None else read_action_table(Path(actions), recordings, names)
    if taken:
        recordings = [replace(one, actions=own) for one, own in zip(recordings, taken.by_video, strict=True)]
    properties = _properties(source, taken, request.actions_per_object)
    given = given_splits(
        [one.split or named_split(name, one.index is not None) for name, one in zip(names, recordings, strict=True)]
    )
    parts = parts_by_video(source, given, horizon or HORIZON_OF_REAL_VIDEO, clip_length)

    with create_dataset(request.out, request.provenance({"layout": source.format})) as writer:
        store = EpisodeStore(writer, source, request)
        _store_each(store, recordings, parts, request)
        if store.keeps_photos:
            say(f"The frames are kept in their own shape. Small models use copies of {store.size[0]} pixels.")
            properties["horizon"] = HORIZON_OF_REAL_VIDEO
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
            found = pairs_from_actions(recordings, held_out, store.size, objects, kinds)
            for index in rng.permutation(len(found)):
                writer.add_pair(*found[index])
            say(f"Taking action a to change object a // {kinds}: held-out steps give {counted(len(found), 'pair')}.")
        writer.properties.update(properties)


def _store_each(
    store: EpisodeStore, recordings: Sequence[Recording], parts: Mapping[int, Parts], request: ImportRequest
) -> None:
    frames = sum(one.length for one in recordings)  # 0 where they are not counted beforehand
    with progress("Importing frames" if frames else "Importing videos", frames or len(recordings)) as advance:
        for video, recording in enumerate(recordings):
            try:
                length = store.add(video, recording, parts.get(video), lambda: advance(1 if frames else 0))
            except CompogenError:
                _refuse_unreadable(recordings, video)
                raise
            if recording.actions is not None and (count := len(recording.actions)) not in (length - 1, length):
                raise CompogenError(
                    f"{recording} has {length} frames and {counted(count, 'action')} in "
                    f"{request.actions or recording.path}. Give the action taken after each frame: {length - 1} of "
                    f"them, or {length} with the last unused."
                )
            if request.horizon and (last := store.clips[-1].length) <= request.horizon:
                raise CompogenError(
                    f"{recording} gives an episode of {last} frames, and a horizon of {request.horizon} steps needs "
                    f"{request.horizon + 1}. Remove it, or use --horizon {last - 1}."
                )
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


def _fit_horizon(recordings: Sequence[Recording], clips: Sequence[Clip], usual: int) -> int:
    shortest = min(clips, key=lambda clip: clip.length)
    if shortest.length <= usual:
        say(
            f"{recordings[shortest.video]} gives an episode of only {shortest.length} frames, so predictions "
            f"will be scored after {counted(shortest.length - 1, 'step')} instead of the usual {usual}."
        )
    return min(usual, shortest.length - 1)


def pairs_from_actions(
    recordings: Sequence[Recording], clips: Sequence[Clip], size: Size, objects: int, kinds: int
) -> list[Pair]:
    """The first visible changes in `clips`, up to an equal share for each object."""
    found: list[list[Pair]] = [[] for _ in range(objects)]
    for video, group in groupby(clips, key=lambda clip: clip.video):
        wanted = {time for clip in group for time in range(clip.start, clip.start + clip.length - 1)}
        actions = recordings[video].actions
        assert actions is not None
        for time, frames in enumerate(pairwise(recordings[video].frames())):
            if time in wanted:
                before, after = (frame.pixels(size) for frame in frames)
                share = min(MOST_PAIRS, MOST_BYTES // (2 * before.nbytes)) // objects
                changed, kind = divmod(int(actions[time]), kinds)
                if len(found[changed]) < share and not np.array_equal(before, after):
                    found[changed].append((before, after, changed, kind))
    return [pair for pairs in found for pair in pairs]
