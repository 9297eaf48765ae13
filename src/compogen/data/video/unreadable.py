"""Finds all the videos that cannot be read, so that one attempt names them all."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from compogen.data.importers.unreadable import MOST_LISTED
from compogen.data.video.recording import Recording
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import say

Item = TypeVar("Item")
Read = TypeVar("Read")


def read_each(videos: Sequence[Item], read: Callable[[Item], Read], skip_unreadable: bool) -> list[Read]:
    results, causes = [], []
    for video in videos:
        try:
            results.append(read(video))
        except CompogenError as error:
            causes.append(str(error))
        if len(causes) == MOST_LISTED and not skip_unreadable:
            break
    if causes and not results and (skip_unreadable or len(videos) == 1):
        raise CompogenError("\n".join(causes[:MOST_LISTED]))
    if causes and not skip_unreadable:
        count = "At least " * (len(causes) == MOST_LISTED) + counted(len(causes), "video")
        remedy = "Mend or remove them, or add --skip-unreadable to leave them out."
        raise CompogenError("\n  ".join([f"{count} cannot be read. {remedy}", *causes]))
    if causes:
        say("\n  ".join([f"Left out {counted(len(causes), 'video')} that cannot be read:", *causes]))
    return results


def refuse_unreadable(recordings: Sequence[Recording], failed: int) -> None:
    """After storing one has failed: if it cannot be read at all, name it with every other such video."""
    try:
        decoded(recordings[failed])
    except CompogenError:
        read_each(recordings, decoded, skip_unreadable=False)


def decoded(recording: Recording) -> Recording:
    """The same recording, once every frame has been read."""
    check_moves(recording, sum(1 for _ in recording.frames()))
    return recording


def check_moves(recording: Recording, length: int) -> None:
    if length < 2:
        raise CompogenError(f"{recording} has {counted(length, 'frame')}, and a video needs two or more. Remove it.")
