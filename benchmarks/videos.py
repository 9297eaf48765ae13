"""The figures on tracking. Scores keep the segmenter's work in the cache.

python -m benchmarks.videos davis FOLDER [--sam2]   each clip of DAVIS
python -m benchmarks.videos rigid                   episodes of `rigid-varied`
python -m benchmarks.videos mot FOLDER              HOTA on a sequence of MOT15, by trackeval
python -m benchmarks.videos forecast RUN DATA GT    a run's forecasts on such a sequence, against its true boxes
"""

import itertools
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import trackeval
import tyro
from PIL import Image
from pycocotools.mask import iou
from scipy.optimize import linear_sum_assignment

import compogen
from benchmarks.bench import davis_labels
from compogen.backbones.hub_files import quietly
from compogen.backbones.pretrained import IMAGENET
from compogen.data import Dataset
from compogen.data.io.pictures import reduced
from compogen.data.store.annotations import windows
from compogen.data.video.streams import open_video
from compogen.interfaces.real_videos import stretches
from compogen.metrics import video_scores
from compogen.metrics.segmentation import fixed_blocks
from compogen.pipeline.scoring.real_videos import STANDING_STILL, _constant_velocity
from compogen.runs.segmentation_config import PHOTO_SLOTS, SLOTS, SegmentationConfig
from compogen.runs.settings import override
from compogen.segmentation.encoder import SceneEncoder
from compogen.segmentation.sam2 import CHECKPOINT
from compogen.support.devices import choose_device
from compogen.tracking.config import FINE
from compogen.tracking.tracker import follow
from compogen.worlds.video.rigid import rigid_varied

Scores = dict[str, dict[str, float]]  # by method and metric
LEAST_OVERLAP, MATCHED = 0.1, 0.5  # of masks in two frames, and of a track's box with a person's


def _encoder(segmenter: str = "replay") -> SceneEncoder:
    config = override(SegmentationConfig(segmenter=segmenter, slots=PHOTO_SLOTS), FINE)
    return SceneEncoder.of(config, choose_device()).remembering()


def _tracks(frames: list[Image.Image], encoder: SceneEncoder, slots: int) -> Iterator[np.ndarray]:
    """Numbered by track, and not by slot."""
    for frame in follow(frames, frames, encoder, slots):
        yield np.array([frame.numbers.get(slot, 0) for slot in range(slots)], np.int16)[frame.labels]


def by_overlap(masks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The trivial tracker: each frame's masks take the numbers of those that they overlap most in the frame before."""
    before, numbers, fresh = None, np.zeros(1, int), itertools.count(1)
    for mask in masks:
        own = np.zeros(int(mask.max()) + 1, np.int32)
        if before is not None:
            pairs = before.ravel().astype(int) * len(own) + mask.ravel()
            common = np.bincount(pairs, minlength=len(numbers) * len(own)).reshape(len(numbers), -1)
            overlaps = (common / (common.sum(axis=0) + common.sum(axis=1, keepdims=True) - common).clip(1))[1:, 1:]
            rows, columns = linear_sum_assignment(overlaps, maximize=True)
            own[1 + columns] = numbers[1 + rows] * (overlaps[rows, columns] > LEAST_OVERLAP)
        own[1:] = [one or next(fresh) for one in own[1:]]
        before, numbers = mask, own
        yield own[mask]


def _methods(frames: list[Image.Image], encoder: SceneEncoder, slots: int) -> dict[str, Iterable[np.ndarray]]:
    size = frames[0].height, frames[0].width
    alone = encoder.map(lambda frame: encoder(frame, True, close_up=False).mask(size), frames)
    return {"tracks": _tracks(frames, encoder, slots), "overlap": by_overlap(alone)}


def _scores(frames: list[Image.Image], truth: list[np.ndarray], encoder: SceneEncoder) -> Scores:
    blocks = [fixed_blocks((frames[0].height, frames[0].width), SLOTS) + 1] * len(frames)
    methods = _methods(frames, encoder, SLOTS) | {"blocks": blocks}
    return {method: video_scores(masks, truth) for method, masks in methods.items()}


@torch.no_grad()
def _sam2(frames: list[Image.Image], first: np.ndarray) -> Iterator[np.ndarray]:
    """Its video predictor, from those labels of the first frame. transformers' processor needs torchvision."""
    with quietly() as transformers:
        model = transformers.Sam2VideoModel.from_pretrained(CHECKPOINT).eval()
    side, (height, width), names = model.config.image_size, first.shape, [*windows(first)]
    pixels = torch.from_numpy(np.stack([one.resize((side, side), Image.Resampling.BILINEAR) for one in frames])) / 255
    video = ((pixels - torch.tensor(IMAGENET[0])) / torch.tensor(IMAGENET[1])).permute(0, 3, 1, 2)
    session = transformers.Sam2VideoInferenceSession(video, height, width, dtype=torch.float32)
    for name in names:
        mask = torch.nn.functional.interpolate(torch.tensor(first == name)[None, None].float(), (side, side))
        session.add_mask_inputs(session.obj_id_to_idx(name), 0, mask)
    session.obj_with_new_inputs = names.copy()
    for found in model.propagate_in_video_iterator(session, start_frame_idx=0):
        logits = torch.nn.functional.interpolate(found.pred_masks, (height, width), mode="bilinear")[:, 0]
        yield torch.cat([torch.zeros_like(logits[:1]), logits]).argmax(dim=0).numpy()


def _show(title: str, clips: list[Scores]) -> None:
    for method, metrics in clips[0].items():
        means = (f"{metric} {np.mean([clip[method][metric] for clip in clips]):.3f}" for metric in metrics)
        print(title, method, *means, sep="\t", flush=True)


def davis(folder: Path, /, sam2: int = 0) -> None:
    """With `sam2`, only so many first frames are tracked, by it too, with no cache and with their times."""
    for clip in sorted((folder / "JPEGImages" / "480p").iterdir()):
        frames = [moment.picture for moment in open_video(clip)][: sam2 or None]
        truth = davis_labels(clip)[: len(frames)]
        if not sam2:
            _show(clip.name, [_scores(frames, truth, _encoder())])
            continue
        started, (ours,) = time.perf_counter(), compogen.segment(frames, kind="videos", slots=SLOTS)
        for method, masks in ("tracks", map(ours.mask, range(sam2))), ("sam2", _sam2(frames, ours.mask(0))):
            _show(clip.name, [{method: video_scores(masks, truth) | {"seconds": time.perf_counter() - started}}])
            started = time.perf_counter()


def rigid(seeds: tuple[int, ...] = (0, 1, 2), episodes: int = 6, resolution: int = 128) -> None:
    encoder, world, clips = _encoder(), rigid_varied(resolution), []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for episode in (world.episode(rng, held_out=True) for _ in range(episodes)):
            clips.append(_scores(list(map(Image.fromarray, episode.frames)), list(episode.masks), encoder))
        _show(f"seed {seed}", clips[-episodes:])
    _show("all", clips)


def _people(file: Path, scale: float, frames: int) -> list[dict[int, np.ndarray]]:
    """In each frame: the left, top, width and height of each."""
    rows = np.loadtxt(file, delimiter=",")
    return [
        {int(row[1]): scale * (row[2:6] - (1, 1, 0, 0)) for row in rows[rows[:, 0] == at + 1]} for at in range(frames)
    ]


def _boxes(labels: np.ndarray) -> dict[int, np.ndarray]:
    return {name: np.subtract(box, (0, 0, *box[:2])) for name, box in windows(labels).items()}


def _overlaps(people: dict[int, np.ndarray], boxes: dict[int, np.ndarray]) -> np.ndarray:
    first, second = (np.reshape([*one.values()], (-1, 4)).astype(float) for one in (people, boxes))
    return np.reshape(iou(first, second, [0] * len(second)), (len(first), len(second)))


def _hota(truth: list[dict[int, np.ndarray]], found: list[dict[int, np.ndarray]]) -> float:
    data = {"similarity_scores": [*map(_overlaps, truth, found)]}
    for side, frames in ("gt", truth), ("tracker", found):
        names = np.unique([name for frame in frames for name in frame])
        data |= {f"{side}_ids": [np.searchsorted(names, [*frame]) for frame in frames]}
        data |= {f"num_{side}_ids": len(names), f"num_{side}_dets": sum(map(len, frames))}
    return float(trackeval.metrics.HOTA().eval_sequence(data)["HOTA"].mean())


def mot(folder: Path, /, segmenter: str = "replay", first: int = 0) -> None:
    """Only people are annotated, so the other tracks are also left out. Frames before the `first` are not used."""
    video = open_video(folder / "img1")
    frames = [reduced(moment.picture) for moment in video]
    truth = _people(folder / "gt/gt.txt", frames[0].width / video.size[1], len(frames))[first:]
    for method, masks in _methods(frames[first:], _encoder(segmenter), PHOTO_SLOTS).items():
        found = [*map(_boxes, masks)]
        best = (
            zip(one, _overlaps(people, one).max(axis=0, initial=0), strict=True)
            for people, one in zip(truth, found, strict=True)
        )
        persons = {name for name, overlap in itertools.chain(*best) if overlap >= MATCHED}
        kept = [{name: box for name, box in one.items() if name in persons} for one in found]
        _show(folder.name, [{method: {"HOTA": _hota(truth, found), "of tracks of people": _hota(truth, kept)}}])


def forecast(run: Path, data: Path, truths: Path, /, width: int = 1920, frames: int = 525) -> None:
    """How far off the predicted move of each tracked person is at the horizon, in pixels of the sequence's `width`."""
    model, dataset = compogen.load(run), Dataset(data)
    model.remember_pictures()
    (clip,), horizon = model.follow(dataset, stretches(dataset, "id", frames)), model.config.horizon
    scale, seen = clip.tracks.size[1] / width, clip.tracks.paths(model.config.context, horizon).seen
    truth, rows, moves = _people(truths, scale, frames)[-len(clip.frames) :], [], []  # `id` is the video's end
    for at, (now, later) in enumerate(zip(truth, truth[horizon:], strict=False)):
        overlaps = _overlaps(now, _boxes(clip.masks[at]))
        for person, place in np.argwhere((overlaps >= MATCHED) & (overlaps == overlaps.max(axis=0))):
            if at and (name := [*now][person]) in later:
                rows.append(clip.tracks.rows(at).start + place)
                moves.append((change := later[name] - now[name])[:2] + change[2:] / 2)
    rules = {"no dynamics": STANDING_STILL, "constant velocity": _constant_velocity(model, dataset)[0]}
    for method, centres in (
        {"model": model.ahead(clip.tracks)} | {name: rule(seen, horizon) for name, rule in rules.items()}
    ).items():
        errors = np.linalg.norm(centres[rows, -1, :2] - seen[rows, -1, :2] - moves, axis=1) / scale
        print(f"{method}: {errors.mean():.1f} px, of {len(rows)} boxes")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({command.__name__: command for command in (davis, rigid, mot, forecast)})
