from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from compogen.data import import_dataset
from compogen.data.video.track_files import write_movie

SAMPLE = Path(__file__).parents[4] / "shared/samples/movi_a_1.gif"


def fading(length, height=32, width=32):
    """Frame t is grey at 10 t, with a red upper left corner."""
    frames = np.tile(10 * np.arange(length, dtype=np.uint8)[:, None, None, None], (1, height, width, 3))
    frames[:, : height // 2, : width // 2] = 255, 0, 0
    return frames


def save_gif(path, frames):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest)
    return path


def test_frames_and_folders_are_in_natural_order_with_uneven_lengths(formats, tmp_path):
    videos = {2: formats.noise(12, 0), 10: formats.noise(5, 1)}
    for number, frames in videos.items():
        formats.folder(tmp_path / f"in/clip{number}", frames, "frame{}.PNG")
    for junk in ".DS_Store", "._frame1.png", "Thumbs.db":
        (tmp_path / "in/clip2" / junk).write_text("junk")
    dataset = import_dataset(tmp_path / "in", tmp_path / "data")
    assert np.array_equal(dataset.frames, np.concatenate(list(videos.values())))
    assert (dataset.offsets.tolist(), dataset.sources) == ([0, 12, 17], ["clip2", "clip10"])
    assert dataset.manifest["properties"] == {"markov": False, "horizon": 3}


def test_the_steve_layout(formats, tmp_path):
    frames = formats.noise(4)
    formats.folder(tmp_path / "in/00000000", frames, "{:08}_image.png")
    formats.folder(tmp_path / "in/00000000", frames[..., 0], "{:08}_mask_01.png")
    assert np.array_equal(import_dataset(tmp_path / "in", tmp_path / "data").frames, frames)


def test_the_slotdiffusion_layout(formats, tmp_path, capsys):
    masks = formats.noise(4, shape=(32, 32)) % 2 * 5
    for split in "test", "train", "validation":
        formats.folder(tmp_path / f"in/{split}/00000000", fading(4), "{:06}.jpg")
        formats.folder(tmp_path / f"in/{split}/00000000", masks, "{:06}_mask.png")
    dataset = import_dataset(tmp_path / "in", tmp_path / "data")
    assert [part.tolist() for part in dataset.splits.values()] == [[1], [2], [0], []]
    assert np.array_equal(dataset.masks[:4], masks)
    assert np.unique(import_dataset(tmp_path / "in", tmp_path / "small", resolution=12).masks).tolist() == [0, 5]
    (tmp_path / "in/train/00000000/000002_mask.png").unlink()
    assert import_dataset(tmp_path / "in", tmp_path / "bare").masks is None
    assert "000002.jpg has none" in capsys.readouterr().err


def test_folders_of_classes_and_loose_images_are_not_taken_for_videos(formats, tmp_path):
    for name in "cat", "dog":
        formats.folder(tmp_path / "named" / name, formats.noise(3), "{}.png")
    for name in "0", "1":
        formats.folder(tmp_path / "digits" / name, formats.noise(3), name + "{}7.png")
    formats.folder(tmp_path / "take1", formats.noise(3), "{}.gif")
    for name in "named", "digits", "take1":
        assert not import_dataset(tmp_path / name, tmp_path / "data" / name).is_video


def test_a_missing_frame_is_pointed_out(formats, tmp_path, capsys):
    formats.folder(tmp_path / "in", formats.noise(6))
    (tmp_path / "in/frame3.png").unlink()
    import_dataset(tmp_path / "in", tmp_path / "data", kind="videos")
    assert "frame2.png" in capsys.readouterr().err


def test_bad_folders_are_refused(formats, refused, tmp_path):
    folder = tmp_path / "in/clip1"
    refused(folder, "does not exist")
    folder.mkdir(parents=True)
    refused(folder, "holds no video")
    formats.folder(folder, formats.noise(1))
    refused(folder, "clip1 has 1 frame")
    formats.folder(folder, formats.noise(5))
    refused(folder, "clip1", "5 frames", "--horizon 4", horizon=5)
    refused(folder, "clip1", "--clip-length", clip_length=6)
    refused(folder, "--resolution must be from 8 to 1024, not 0", resolution=0)
    save_gif(tmp_path / "in/other.gif", fading(3))
    refused(tmp_path / "in", "other.gif", "one kind at a time")
    (folder / "frame4.png").write_text("damaged")
    refused(folder, "frame4.png", "not a readable image")
    formats.folder(folder, formats.noise(5), "depth{}.png")
    refused(folder, "depth0.png and frame0.png")


def test_a_short_episode_lowers_the_horizon_and_is_named(formats, tmp_path, capsys):
    formats.folder(tmp_path / "in/long", formats.noise(8))
    formats.folder(tmp_path / "in/brief", formats.noise(3))
    dataset = import_dataset(tmp_path / "in", tmp_path / "data", kind="videos")
    assert dataset.manifest["properties"]["horizon"] == 2
    assert "brief gives an episode of only 3 frames" in capsys.readouterr().err


def test_a_wide_gif_is_padded_and_can_be_cut_into_clips(tmp_path):
    frames = fading(22, height=16)
    dataset = import_dataset(save_gif(tmp_path / "a.gif", frames), tmp_path / "data", clip_length=5)
    assert np.array_equal(dataset.frames[:, 8:24], frames[:20])
    assert (dataset.frames[:, :8] == 128).all()
    assert [part.tolist() for part in dataset.splits.values()] == [[0, 1], [2], [3], []]
    assert dataset.sources[1] == "a.gif@5"


@pytest.mark.skipif(not SAMPLE.exists(), reason="needs a MOVi video")
def test_a_real_gif(tmp_path):
    dataset = import_dataset(SAMPLE, tmp_path / "data")
    assert dataset.frames.shape == (24, 64, 64, 3)
    assert len({frame.tobytes() for frame in dataset.frames}) == 24


@pytest.mark.parametrize(("suffix", "turns"), [("mp4", 0), ("MKV", 0), ("avi", 0), ("mp4", 1), ("mov", 2), ("mp4", -1)])
def test_movies_keep_their_frames_and_are_turned_upright(suffix, turns, formats, tmp_path):
    path = formats.movie(tmp_path / f"a.{suffix}", fading(12), rotation=90 * turns)
    error = import_dataset(path, tmp_path / "data").frames - np.rot90(fading(12), turns, axes=(1, 2)).astype(float)
    assert np.abs(error).mean(axis=(1, 2, 3)).max() < 5


@pytest.mark.parametrize("share", [0, 0.3, 0.7])
@pytest.mark.parametrize("name", ["a.gif", "a.mp4", "streamed.mp4", "a.mkv", "a.avi"])
def test_a_truncated_video_is_refused(name, share, formats, refused, tmp_path):
    path, frames = tmp_path / name, formats.noise(40, shape=(32, 32, 3))
    if name == "a.gif":
        save_gif(path, frames[:7])
    else:
        formats.movie(path, frames, options={"movflags": "faststart"} if name == "streamed.mp4" else None)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    refused(path, name, "truncated")


def test_a_playlist_named_as_a_movie_is_not_followed(formats, refused, tmp_path):
    formats.movie(tmp_path / "other.mp4", fading(5))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    refused(tmp_path / "a.mp4", "a.mp4", "not a video")


@pytest.mark.parametrize("as_movies", [False, True])
def test_every_unreadable_video_is_listed_and_can_be_skipped(as_movies, formats, refused, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    for name in "abcd":
        if as_movies:
            last = formats.movie(tmp_path / f"in/{name}.mp4", fading(3))
        else:
            formats.folder(tmp_path / "in" / name, fading(3))
            last = tmp_path / "in" / name / "frame2.png"
        if name in "bd":
            last.write_bytes(last.read_bytes()[:60])
    refused(tmp_path / "in", "2 of 4 videos cannot be read", str(last), "--skip-unreadable")
    dataset = import_dataset(tmp_path / "in", tmp_path / "data", kind="videos", skip_unreadable=True)
    assert [Path(source).stem for source in dataset.sources] == ["a", "c"]
    assert str(last) in capsys.readouterr().err


@pytest.mark.parametrize("last", [0.2, 0.5])
def test_a_variable_frame_rate_is_pointed_out(last, tmp_path, capsys):
    with write_movie(tmp_path / "a.mp4", 10) as movie:
        for frame, time in zip(fading(3), (0, 0.1, last), strict=True):
            movie.add(Image.fromarray(frame), time)
    assert len(import_dataset(tmp_path / "a.mp4", tmp_path / "data").frames) == 3
    assert ("variable frame rate" in capsys.readouterr().err) == (last == 0.5)


def test_frames_of_deep_grey_share_one_scale(formats, tmp_path):
    formats.folder(tmp_path / "in", [np.full((8, 8), level, dtype=np.uint16) for level in (819, 4095)])
    assert import_dataset(tmp_path / "in", tmp_path / "data", kind="videos").frames[:, 0, 0, 0].tolist() == [51, 255]
