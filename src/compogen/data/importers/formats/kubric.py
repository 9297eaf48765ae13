"""Reads the folders that Kubric renders, where `rgba_00000.png` lies beside its mask, depth and flow."""

from pathlib import Path

from compogen.data.importers.formats.frame_folders import read_folders
from compogen.data.importers.request import Request
from compogen.data.video.recording import Source
from compogen.data.video.sequences import frames_and_masks, kubric_layers

KIND = "videos"


def _scenes(request: Request) -> dict[Path, list[str]]:
    return {folder: names for folder, names in request.survey.stills.items() if kubric_layers(names)}


def claims(request: Request) -> bool:
    """Scenes of one frame are still images."""
    return any(len(frames_and_masks(names)[0]) > 1 for names in _scenes(request).values())


def read(request: Request) -> Source:
    return read_folders(request, _scenes(request), "Kubric frames")
