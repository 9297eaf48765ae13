import csv
import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import compogen
from compogen.backbones.patches import Patches
from compogen.cli.main import main
from compogen.data.video.finding import videos_and_pictures
from compogen.data.video.streams import Video, open_video
from compogen.data.video.track_files import write_movie
from compogen.families.tracked_dynamics.model import _looks
from compogen.interfaces.forecasts import Detections
from compogen.metrics import video_scores
from compogen.runs.segmentation_config import SegmentationConfig
from compogen.segmentation.encoder import SceneEncoder
from compogen.tracking.foreground import Foreground, Frame, colour_bins
from compogen.tracking.linking import link
from compogen.tracking.tracker import DEFAULTS, follow, tracks_of

RED, BLUE, GREEN = (220, 30, 30), (30, 30, 220), (30, 200, 30)
SIZE = 48, 96


class SeesColour:
    """Stands for the backbone: a patch's features are its colours, and vivid patches are salient."""

    map, config = staticmethod(map), SegmentationConfig(slots=2)
    is_blank = SceneEncoder.is_blank

    def patches(self, picture):
        pixels = torch.from_numpy(np.array(picture)).float()
        spots = torch.tensor([RED, BLUE, GREEN, (60,) * 3, (120,) * 3, (200,) * 3]).float()
        shares = (-torch.cdist(pixels.flatten(0, 1), spots) / 10).softmax(dim=1).T.unflatten(1, pixels.shape[:2])
        features = torch.nn.functional.adaptive_avg_pool2d(shares, (4, 8)).permute(1, 2, 0)
        vivid = features[..., :3].sum(dim=2).flatten()
        return Patches(torch.zeros(6), 4 * features, (vivid[:, None] - vivid).abs(), vivid, vivid[:, None])


def film(length, *things, pan=0, pole=None, grey=90):
    """Frames and masks of squares (colour, left, top, speed), on a textured ground that slides by `pan` a frame."""
    noise = np.random.default_rng(0).normal(size=(SIZE[0], SIZE[1] + pan * length))
    ground = (grey + 100 * cv2.GaussianBlur(noise, None, 1.5)).clip(0, 255).astype(np.uint8)
    frames, masks = [], np.zeros((length, *SIZE), dtype=int)
    for time, mask in enumerate(masks):
        for number, (_, left, top, speed) in enumerate(things, start=1):
            mask[top : top + 16, max(0, left + speed * time) : max(0, left + speed * time + 16)] = number
        if pole:
            mask[:, slice(*pole)] = 0
        colours = np.array([(0, 0, 0), *(thing[0] for thing in things)], dtype=np.uint8)
        frames.append(Image.fromarray(np.where(mask[..., None], colours[mask], ground[:, pan * time :, None][:, :96])))
    return frames, masks


def linked(frames, masks):
    """The tracks that are found where the foreground is known."""
    still = np.zeros((4, 8, 2), dtype=np.float32)
    seen = (Frame(np.array(one), torch.zeros(4, 8, 2), None, None, still, np.eye(3), 0, DEFAULTS) for one in frames)
    found = (
        Foreground(one, colour_bins(one.pixels, DEFAULTS), mask > 0) for one, mask in zip(seen, masks, strict=True)
    )
    return np.stack([one.labels for one in link(found, DEFAULTS)])


@pytest.mark.parametrize(
    "things, pole",
    [
        ([(RED, 2, 10, 3), (RED, 78, 20, -3)], None),  # twins cross
        ([(RED, 40, 10, 0), (BLUE, 2, 10, 3)], None),  # one hides the other wholly
        ([(RED, 34, 10, -1), (BLUE, 46, 14, 1)], None),  # they start as one blob
        ([(RED, 20, 8, 1), (BLUE, 6, 24, 2)], None),  # one slides along the other, and they never part
        ([(RED, 2, 10, 2)], (30, 36)),  # a pole cuts it in two
        ([(RED, 2, 10, 3)], (30, 60)),  # a wall hides it
        ([(RED, 60, 4, 4), (BLUE, -50, 28, 4)], None),  # one leaves and one enters
    ],
)
def test_each_object_has_one_track(things, pole):
    frames, masks = film(24, *things, pole=pole)
    labels = linked(frames, masks)
    scores = video_scores(labels, masks)
    assert scores["video-mbo"] > 0.85 and scores["id-switches"] == 0
    assert len(np.unique(labels)) == len(things) + 1


def test_parts_that_travel_as_one_are_one_object_even_if_first_seen_apart():
    frames, masks = film(44, (RED, 2, 4, 1), (BLUE, 2, 20, 1))
    assert len(np.unique(linked(frames, masks))) == 2
    masks[:8, 15:25] = 0  # a sign hides its middle
    assert len(np.unique(linked(frames, masks))) == 2


def test_objects_are_followed_under_a_moving_camera_and_a_cut_ends_their_tracks():
    (first, masks), (second, later) = film(8, (RED, 20, 16, 3), pan=2), film(6, (BLUE, 40, 16, 3), grey=200)
    found = list(follow(first + second, first + second, SeesColour()))
    assert [frame.is_cut for frame in found] == [index == 8 for index in range(14)]
    assert [[*frame.numbers.values()] for frame in found] == [[1]] * 8 + [[2]] * 6
    assert video_scores([frame.labels for frame in found], [*masks, *2 * later])["video-mbo"] > 0.8
    (box,) = Detections.of(found[4].labels).boxes
    assert box[:2] == pytest.approx((40, 24), abs=1.5) and box[2:] == pytest.approx((16, 16), abs=2)
    assert _looks(found[4])[0, :3].argmax() == 0 and _looks(found[-1])[0, :3].argmax() == 1


def test_frames_come_out_before_the_clip_ends():
    frames, _ = film(100, (RED, 2, 16, 1))
    source = iter(frames)
    next(follow(source, frames, SeesColour()))
    assert 100 - len(list(source)) <= max(DEFAULTS.compared) + DEFAULTS.held + 3


def test_a_free_slot_is_used_again_by_a_new_track_and_the_files_say_so(tmp_path, capsys):
    from compogen.data.io.mask_folder import mask_folder

    frames, _ = film(16, (RED, 50, 4, 5), (BLUE, -40, 28, 5))
    (video,) = videos_and_pictures(frames, "videos")
    with mask_folder(tmp_path / "out", overlays=True) as folder:
        tracks = tracks_of(video, SeesColour(), folder)
    assert tracks.count == 2 and set(tracks.boxes[:, 2]) == {1}
    assert "Raise --slots" in capsys.readouterr().err
    mot = np.loadtxt(tmp_path / "out/video/tracks.txt", delimiter=",")
    assert (mot[:, :6] == tracks.boxes[:, [0, 1, 3, 4, 5, 6]] + (1, 0, 1, 1, 0, 0)).all()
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
    assert not any(frame.labels.any() for frame in follow(frames, frames, SeesColour()))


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
