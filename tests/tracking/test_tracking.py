import csv
import json
from dataclasses import dataclass

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import compogen
from compogen.cli.main import main
from compogen.data.io.mask_folder import mask_folder
from compogen.data.video.finding import videos_and_pictures
from compogen.data.video.streams import Video, open_video
from compogen.data.video.track_files import write_movie
from compogen.interfaces.forecasts import Detections
from compogen.metrics import video_scores
from compogen.runs.segmentation_config import PatchesConfig, SegmentationConfig
from compogen.segmentation.encoder import scene_grid
from compogen.segmentation.regions import Decomposition
from compogen.tracking.close_ups import best_window
from compogen.tracking.config import TrackerConfig
from compogen.tracking.motion import spans
from compogen.tracking.tracker import follow, tracks_of

RED, BLUE, GREEN = (220, 30, 30), (30, 30, 220), (30, 200, 30)
SIZE = 48, 96
PATCHES = PatchesConfig(fewest=128, most=128)
SEEING = SegmentationConfig(patches=PATCHES)
NO_CLOSE_UPS = TrackerConfig(zoom=1)


@dataclass
class SeesColour:
    """Stands for the backbone and a segmenter that makes one object of all vivid pixels that touch."""

    config: SegmentationConfig = SEEING
    halo: float = 0  # in patches
    missed: tuple = ()  # the calls in which it finds nothing
    calls: int = 0

    def with_features(self, picture):
        pixels, grid = np.array(picture), scene_grid(picture, self.config.patches)
        spots = torch.tensor([RED, BLUE, GREEN, (60,) * 3, (120,) * 3, (200,) * 3]).float()
        shares = (-torch.cdist(torch.from_numpy(pixels).float(), spots[None]) / 10).softmax(dim=2).permute(2, 0, 1)
        vivid, self.calls = (np.ptp(pixels, axis=2) > 100) & (self.calls not in self.missed), self.calls + 1
        side = 1 + 2 * round(self.halo * len(pixels) / grid[0])
        count, labels = cv2.connectedComponents(cv2.dilate(vivid.view(np.uint8), np.ones((side, side))))
        scene = Decomposition(torch.from_numpy(labels).byte(), torch.full((count - 1,), 0.9), torch.eye(count), 0, 0)
        return scene, torch.nn.functional.adaptive_avg_pool2d(shares, grid).permute(1, 2, 0)

    def __call__(self, picture, search, close_up):
        return self.with_features(picture)[0]


def film(length, *things, pan=0, pole=None, grey=90):
    """Frames and masks of squares (colour, left, top, speed), on a textured ground that slides by `pan` a frame."""
    noise = np.random.default_rng(0).normal(size=(SIZE[0], SIZE[1] + pan * length))
    ground = (grey + 100 * cv2.GaussianBlur(noise, None, 1.5)).clip(0, 255).astype(np.uint8)
    grain = 80 * cv2.GaussianBlur(noise[::-1, :96], None, 1.5)
    frames, masks = [], np.zeros((length, *SIZE), dtype=int)
    for time, mask in enumerate(masks):
        for number, (_, left, top, speed) in enumerate(things, start=1):
            mask[top : top + 16, max(0, left + speed * time) : max(0, left + speed * time + 16)] = number
        if pole:
            mask[:, slice(*pole)] = 0
        colours = np.array([(0, 0, 0), *(thing[0] for thing in things)], dtype=np.uint8)
        shades = np.zeros(SIZE)
        for number, (_, left, _, speed) in enumerate(things, start=1):  # which move with their squares
            shades[mask == number] = np.roll(grain, left + speed * time, axis=1)[mask == number]
        squares = (colours[mask] + shades[..., None]).clip(0, 255).astype(np.uint8)
        frames.append(Image.fromarray(np.where(mask[..., None], squares, ground[:, pan * time :, None][:, :96])))
    return frames, masks


def tracked(frames, encoder=None, config=NO_CLOSE_UPS):
    return np.stack([one.labels for one in follow(frames, frames, encoder or SeesColour(), 9, config=config)])


@pytest.mark.parametrize("stride", [1, 5])
@pytest.mark.parametrize(
    "things, pole",
    [
        ([(RED, 2, 8, 3), (RED, 78, 22, -3)], None),  # twins cross
        ([(RED, 40, 10, 0), (BLUE, 2, 10, 3)], None),  # one hides the other wholly
        ([(RED, 34, 10, -1), (BLUE, 46, 14, 1)], None),  # they start as one region
        ([(RED, 6, 10, 2)], (34, 58)),  # a wall hides it
        ([(RED, 50, 6, 3), (BLUE, -40, 26, 3)], None),  # one leaves and one enters
        ([(RED, 20, 10, 0), (BLUE, 60, 20, 0)], None),  # nothing moves
    ],
)
def test_each_object_has_one_track(things, pole, stride):
    frames, masks = film(28, *things, pole=pole)
    labels = tracked(frames, config=TrackerConfig(zoom=1, stride=stride))
    scores = video_scores(labels, masks)
    assert scores["video-mbo"] > 0.75 and scores["id-switches"] == 0
    assert len(np.unique(labels)) == len(things) + 1


def test_an_object_that_the_segmenter_misses_for_a_while_is_filled_in_with_less_confidence():
    frames, masks = film(26, (RED, 10, 16, 2))
    found = list(follow(frames, frames, SeesColour(missed=(2, 3)), 9, config=NO_CLOSE_UPS))
    assert video_scores([one.labels for one in found], masks)["video-mbo"] > 0.8
    assert [found[at].confidences for at in (5, 10, 20)] == [{1: pytest.approx(one)} for one in (0.9, 0.45, 0.9)]


def test_a_passing_region_and_one_that_stays_in_a_corner_get_no_track():
    frames, masks = film(40, (RED, 30, 20, 1), (BLUE, 0, 0, 0))
    frames[20].paste(GREEN, (10, 30, 22, 42))
    labels = tracked(frames, config=TrackerConfig(zoom=1, sure=(0.7, 0.95)))
    assert set(labels.flat) == {0, 1} and video_scores(labels, masks == 1)["video-mbo"] > 0.85
    assert tracked(frames).max() == 2  # a sure object may stand in a corner


def test_the_scenery_that_other_frames_show_takes_the_halo_off_a_moving_object():
    frames, masks = film(24, (RED, 6, 16, 3))
    halo, fitted = (
        video_scores(tracked(frames, SeesColour(halo=0.5), TrackerConfig(zoom=1, moved=moved)), masks)["video-mbo"]
        for moved in (99, 0.5)
    )
    assert halo < 0.65 and fitted > 0.85


def test_a_close_up_parts_small_neighbours():
    frames, masks = film(16, (RED, 10, 16, 2), (BLUE, 31, 16, 2))
    merged, parted = (tracked(frames, SeesColour(halo=0.45), TrackerConfig(zoom=zoom, large=40)) for zoom in (1, 2))
    assert merged.max() == 1 and parted.max() == 2 and video_scores(parted, masks)["video-mbo"] > 0.7


def test_a_close_up_takes_the_window_that_holds_most():
    interest = np.zeros((20, 40))
    interest[2:4, 1:3], interest[10:13, 30:38] = 1, 1
    assert best_window(interest, 80).tolist() == [29, 9, 39, 14]
    assert best_window(interest, 900).tolist() == [0, 1, 39, 14]


def test_the_segmenter_sees_every_fifth_frame_and_both_sides_of_a_jump():
    frames = film(13, (RED, 20, 16, 1))[0] + film(4, (BLUE, 40, 16, 1), grey=200)[0]
    assert [len(span.frames) for span in spans(frames, PATCHES, NO_CLOSE_UPS)] == [1, 5, 5, 2, 1, 3]


def test_objects_are_followed_under_a_moving_camera_and_a_cut_ends_their_tracks():
    (first, masks), (second, later) = film(8, (RED, 20, 16, 3), pan=2), film(6, (BLUE, 40, 16, 3), grey=200)
    found = list(follow(first + second, first + second, SeesColour(), 9))
    assert [frame.is_cut for frame in found] == [index == 8 for index in range(14)]
    assert [[*frame.numbers.values()] for frame in found] == [[1]] * 8 + [[2]] * 6
    assert video_scores([frame.labels for frame in found], [*masks, *2 * later])["video-mbo"] > 0.8
    (box,) = Detections.of(found[4].labels).boxes
    assert box[:2] == pytest.approx((40, 24), abs=1.5) and box[2:] == pytest.approx((16, 16), abs=2)


def test_frames_come_out_before_the_clip_ends():
    frames, _ = film(120, (RED, 20, 16, 0))
    source = iter(frames)
    next(follow(source, frames, SeesColour(), 9))
    assert 120 - len(list(source)) <= 90


def test_a_free_slot_is_used_again_by_a_new_track_and_the_files_say_so(tmp_path, capsys):
    frames, _ = film(60, (RED, 50, 6, 2), (BLUE, -30, 26, 1))
    (video,) = videos_and_pictures(frames, "videos")
    with mask_folder(tmp_path / "out", overlays=True) as folder:
        tracks = tracks_of(video, SeesColour(), 2, folder, TrackerConfig(zoom=1, patience=5, held=5))
    assert tracks.count == 2 and set(tracks.boxes[:, 2]) == {1}
    assert "Raise --slots" in capsys.readouterr().err
    mot = np.loadtxt(tmp_path / "out/video/tracks.txt", delimiter=",")
    assert (mot[:, :6] == tracks.boxes[:, [0, 1, 3, 4, 5, 6]] + (1, 0, 1, 1, 0, 0)).all()
    assert mot[:, 6] == pytest.approx(tracks.confidences, abs=1e-4) and mot[0, 6] == 0.9
    assert (np.array(Image.open(tmp_path / "out/video/00015.png")) == tracks.mask(15)).all()
    assert (tmp_path / "out/video/slots.csv").read_text().splitlines()[2].startswith("2,1,")


def test_the_command_takes_videos_frames_and_photographs_together(tmp_path, small_photo, capsys):
    frames, _ = film(2, (RED, 20, 16, 3))
    (tmp_path / "clip").mkdir()
    with write_movie(tmp_path / "clip.mp4", 10) as movie:
        for index, frame in enumerate(frames):
            movie.add(frame)
            frame.save(tmp_path / "clip" / f"frame{index}.png")
    frames[0].save(tmp_path / "clip.png")
    inputs, out = [str(tmp_path / name) for name in ("clip.mp4", "clip.png", "clip")], tmp_path / "out"
    main(["segment", *inputs, "--out", str(out), "--coco", "--cutouts", "--backbone", small_photo["backbone"]])
    rows = list(csv.DictReader((out / "index.csv").read_text().splitlines()))
    assert [row["frame"] for row in rows] == ["0", "1", "", "0", "1"]
    assert [row["input"] for row in rows[1:4]] == [*inputs[:2], str(tmp_path / "clip" / "frame0.png")]
    assert len({row["mask"] for row in rows}) == len(json.loads((out / "coco.json").read_text())["images"]) == 5
    assert {Image.open(out / row["mask"]).size for row in rows} == {SIZE[::-1]}
    assert len(list(open_video(out / rows[0]["overlay"]))) == 2
    assert "through 4 frames" in capsys.readouterr().out


@pytest.mark.parametrize("shape", [(1, 40, 30, 3), (2, 1, 1, 3), (2, 2, 400, 3)])
def test_single_tiny_and_thin_frames_work(shape, small_photo):
    frames = np.random.default_rng(0).integers(0, 256, shape[1:], dtype=np.uint8)[None].repeat(shape[0], axis=0)
    (tracks,) = compogen.segment(frames, kind="videos", backbone=small_photo["backbone"])
    assert tracks.frames == shape[0] and tracks.mask(0).shape == shape[1:3]


def test_blank_frames_have_no_tracks():
    frames = [Image.new("RGB", (96, 48))] * 3
    assert not any(frame.labels.any() for frame in follow(frames, frames, SeesColour(), 9))


def test_kind_decides_what_a_folder_is(tmp_path):
    for name in ("JPEGImages/a/x.png", "JPEGImages/a/y.png", "JPEGImages/b/x.png", "Annotations/a/x.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    assert [(video.path.name, video.length) for video in videos_and_pictures(tmp_path, "videos")] == [
        ("a", 2),
        ("b", 1),
    ]
    assert [isinstance(one, Video) for one in videos_and_pictures(tmp_path)] == [False] * 4
    with pytest.raises(compogen.CompogenError, match="is a video"):
        videos_and_pictures(tmp_path / "clip.mp4", "images")
    with pytest.raises(compogen.CompogenError, match="videos"):
        videos_and_pictures(tmp_path, "video")
