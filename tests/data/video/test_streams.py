"""The one reader of videos, and the writer of movies."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from compogen import CompogenError
from compogen.data.video.streams import open_video
from compogen.data.video.track_files import write_movie


def corner(height=32, width=48):
    """Red in the upper left corner, so that every turn and mirror image differs."""
    picture = np.full((height, width, 3), (40, 160, 90), dtype=np.uint8)
    picture[: height // 2, : width // 3] = 200, 30, 30
    return picture


def encode(path, prepare=lambda stream: None, codec="mpeg4", **conversion):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25)
        stream.height, stream.width, stream.bit_rate = 32, 48, 2_000_000
        prepare(stream)
        for _ in range(12):
            frame = av.VideoFrame.from_ndarray(corner(), format="rgb24").reformat(format="yuv420p", **conversion)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def differs(video, expected):
    return max(np.abs(np.asarray(moment.picture) - expected.astype(float)).mean() for moment in video)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, -1])
def test_a_phones_video_is_upright(turns, mirrored, tmp_path):
    video = open_video(encode(tmp_path / "a.mov", lambda stream: stream.set_display_rotation(90 * turns, mirrored)))
    expected = np.rot90(corner(), turns)[:, :: -1 if mirrored else 1]
    assert video.size == expected.shape[:2]
    assert differs(video, expected) < 4


def test_wide_pixels_become_square(tmp_path):
    path = encode(tmp_path / "a.mp4", lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(2)))
    assert differs(open_video(path), corner(32, 96)) < 4


def test_the_colours_of_high_definition_video_follow_its_tag(tmp_path):
    def tag(stream):
        stream.codec_context.colorspace = 1

    assert differs(open_video(encode(tmp_path / "a.mp4", tag, "libx264", dst_colorspace="itu709")), corner()) < 3


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mpg", "mpeg2video"), ("a.MTS", "libx264"), ("a.wmv", "wmv2"), ("a.webm", "libvpx")]
)
def test_other_containers_count_their_time_from_zero(name, codec, tmp_path):
    video = open_video(encode(tmp_path / name, codec=codec))
    assert (video.length, video.rate) == (12, pytest.approx(25))
    assert [moment.time for moment in video] == pytest.approx(np.arange(12) / 25)


@pytest.mark.parametrize("times", [[0], [0, 0.1, 0.2], [0, 0.02, 0.04, 1.5, 1.6]])
def test_a_written_movie_reads_back_with_its_times_however_they_vary(times, tmp_path):
    with write_movie(tmp_path / "a.mp4", 10) as movie:
        for time in times:
            movie.add(Image.fromarray(corner()), time)
    video = open_video(tmp_path / "a.mp4")
    assert [moment.time for moment in video] == pytest.approx(times)
    assert (video.length, video.rate) == (len(times), pytest.approx(2.5 if len(times) == 5 else 10))
    assert differs(video, corner()) < 4


@pytest.mark.parametrize(("size", "written"), [((33, 47), (32, 48)), ((1, 1), (2, 2)), ((40, 3840), (20, 1920))])
def test_a_movie_has_a_size_and_an_encoding_that_browsers_play(size, written, tmp_path):
    with write_movie(tmp_path / "a.mp4", 29.97) as movie:
        movie.add(Image.fromarray(corner(*size)))
    with av.open(str(tmp_path / "a.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, (codec.height, codec.width)) == ("h264", "yuv420p", written)
    content = (tmp_path / "a.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


def test_an_interrupted_movie_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_movie(tmp_path / "a.mp4", 10) as movie:
        for _ in range(20):
            movie.add(Image.fromarray(corner()))
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_truncated_movie_is_refused_on_opening(formats, tmp_path):
    path = formats.movie(tmp_path / "a.mkv", formats.noise(40))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(CompogenError, match=r"truncated.* of 4\.0 seconds"):
        open_video(path)


def test_a_gif_keeps_its_times(formats, tmp_path):
    first, *rest = map(Image.fromarray, formats.noise(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=[50, 0, 350])
    video = open_video(tmp_path / "a.gif")
    assert [(moment.time, moment.picture.mode) for moment in video] == [
        (pytest.approx(time), "RGB") for time in (0, 0.05, 0.15)
    ]
    assert video.rate == pytest.approx(6)


def test_a_folder_gives_its_frames_in_order_without_their_masks(formats, tmp_path):
    frames = formats.noise(11)
    formats.folder(tmp_path, frames, "{}.png")
    formats.folder(tmp_path, frames[..., 0], "{}_mask.png")
    moments = list(open_video(tmp_path))
    assert np.array_equal([moment.picture for moment in moments], frames)
    assert moments[10].file == tmp_path / "10.png"
    Image.fromarray(corner()).save(tmp_path / "11.png")
    with pytest.raises(CompogenError, match=r"11\.png is 48 x 32, and 0\.png is 16 x 16"):
        list(open_video(tmp_path))
