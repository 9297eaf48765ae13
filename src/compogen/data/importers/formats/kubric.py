"""Reads the folders that Kubric renders, where `rgba_00000.png` lies beside its mask, depth and flow."""

from pathlib import Path

from compogen.data.importers.formats.frame_folders import read_folders
from compogen.data.importers.request import ImportRequest
from compogen.data.video.recording import VideoSet
from compogen.data.video.sequences import frames_and_masks, kubric_layers

KIND = "videos"


def _scenes(request: ImportRequest) -> dict[Path, list[str]]:
    return {folder: names for folder, names in request.survey.stills.items() if kubric_layers(names)}


def claims(request: ImportRequest) -> bool:
    """Scenes of one frame are still images."""
    return any(len(frames_and_masks(names)[0]) > 1 for names in _scenes(request).values())


def read(request: ImportRequest) -> VideoSet:
    return read_folders(request, _scenes(request), "Kubric frames")
