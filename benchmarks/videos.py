"""The figures on tracking. Scores keep the backbone's work in the cache.

python -m benchmarks.videos davis FOLDER      each clip of DAVIS 2016, whose masks are binary
python -m benchmarks.videos rigid             episodes of `rigid-varied`
python -m benchmarks.videos growth VIDEO      time and memory of `segment` on a clip, and on ten times as much of it
"""

import os
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import tyro
from PIL import Image

from compogen.data.io.images import list_images
from compogen.data.video.streams import open_video
from compogen.data.video.track_files import write_movie
from compogen.metrics import video_scores
from compogen.metrics.segmentation import fixed_blocks
from compogen.runs.segmentation_config import SLOTS, SegmentationConfig
from compogen.segmentation.encoder import SceneEncoder
from compogen.tracking.tracker import follow
from compogen.worlds.video.rigid import rigid_varied

Scores = dict[str, dict[str, float]]  # by method and metric


def _encoder(slots: int) -> SceneEncoder:
    return SceneEncoder.of(SegmentationConfig(slots=slots), torch.device("cpu")).remembering()


def _scores(frames: list[Image.Image], truth: list[np.ndarray], encoder: SceneEncoder) -> Scores:
    """`unlinked` is `segment` on each frame as a photograph, which numbers objects by their prominence."""
    size, slots = (frames[0].height, frames[0].width), encoder.config.slots
    methods = {
        "tracks": (frame.labels for frame in follow(frames, frames, encoder, slots)),
        "unlinked": (encoder(frame, True, close_up=False).mask(size) for frame in frames),
        "blocks": [fixed_blocks(size, slots) + 1] * len(frames),
    }
    return {method: video_scores(masks, truth) for method, masks in methods.items()}


def _show(title: str, clips: list[Scores]) -> None:
    for method, metrics in clips[0].items():
        means = (f"{metric} {np.mean([clip[method][metric] for clip in clips]):.3f}" for metric in metrics)
        print(title, method, *means, sep="\t", flush=True)


def davis(folder: Path, /, slots: int = SLOTS) -> None:
    encoder = _encoder(slots)
    for clip in sorted((folder / "JPEGImages" / "480p").iterdir()):
        files = list_images(folder / "Annotations" / "480p" / clip.name)
        truth = [np.array(Image.open(file).convert("L")) > 0 for file in files]
        _show(clip.name, [_scores([moment.picture for moment in open_video(clip)], truth, encoder)])


def rigid(seeds: tuple[int, ...] = (0, 1, 2), episodes: int = 6, resolution: int = 128, slots: int = SLOTS) -> None:
    encoder, world, clips = _encoder(slots), rigid_varied(resolution), []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for episode in (world.episode(rng, held_out=True) for _ in range(episodes)):
            clips.append(_scores(list(map(Image.fromarray, episode.frames)), list(episode.masks), encoder))
        _show(f"seed {seed}", clips[-episodes:])
    _show("all", clips)


def growth(video: Path, /, frames: int = 20, side: int = 768) -> None:
    source = open_video(video)
    for length in (frames, 10 * frames):
        with tempfile.TemporaryDirectory() as scratch:
            with write_movie(clip := Path(scratch, "clip.mp4"), source.rate) as movie:
                for moment in islice(source, length):
                    moment.picture.thumbnail((side, side))
                    movie.add(moment.picture)
            command = [sys.executable, "-m", "compogen", "segment", str(clip), "--out", f"{scratch}/out"]
            _, status, used = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
        if status:
            sys.exit("segment failed")
        print(
            f"{length} frames: {used.ru_utime + used.ru_stime:.0f} CPU s, {used.ru_maxrss / 1024:.0f} MiB", flush=True
        )


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"davis": davis, "rigid": rigid, "growth": growth})
