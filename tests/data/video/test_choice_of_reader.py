"""Which reader takes a folder that could be read in several ways."""

import numpy as np
import pytest

from compogen import CompogenError
from compogen.data import import_dataset


@pytest.fixture
def folder(formats, tmp_path):
    """Two folders of three numbered pictures."""
    for number in 1, 2:
        formats.folder(tmp_path / f"in/{number}", formats.noise(3, number))
    return tmp_path / "in"


def test_the_kind_settles_whether_numbered_folders_are_videos(folder, tmp_path):
    assert import_dataset(folder, tmp_path / "guessed").is_video
    assert not import_dataset(folder, tmp_path / "told", kind="images").is_video


def test_a_table_wins_unless_videos_are_asked_for(folder, tmp_path):
    (folder / "labels.csv").write_text("filename,object1\n1/frame0.png,cat\n2/frame0.png,dog\n")
    assert import_dataset(folder, tmp_path / "guessed").labels.object_names == ("cat", "dog")
    assert import_dataset(folder, tmp_path / "told", horizon=1).is_video


def test_a_clip_among_many_pictures_is_passed_over(folder, tmp_path):
    (folder / "1/live.mov").touch()
    assert len(import_dataset(folder, tmp_path / "guessed")) == 6
    with pytest.raises(CompogenError, match=r"video files \(live.mov\) and folders of frames"):
        import_dataset(folder, tmp_path / "told", kind="videos")


def test_videos_of_all_kinds_count_together_against_pictures(folder, tmp_path):
    for name in "a.h5", "b.h5", "c.h5", "a.mp4", "b.mp4", "a.tfrecord":
        (folder / name).touch()
    with pytest.raises(CompogenError, match="one kind at a time"):
        import_dataset(folder, tmp_path / "data")


@pytest.mark.parametrize(("folder", "name"), [("{}", "{}.png"), ("class_{}", "img{:03}.jpg"), ("train/s{}", "{}.pgm")])
def test_numbered_classes_and_numbered_videos_are_told_apart_by_their_pictures(folder, name, formats, tmp_path, capsys):
    for number in range(3):
        formats.folder(tmp_path / "stills" / folder.format(number), formats.noise(8, number), name)
        walk = np.zeros((8, 24, 24, 3), dtype=np.uint8)
        for time, frame in enumerate(walk):
            frame[8:16, 2 * time : 2 * time + 8] = 200
        formats.folder(tmp_path / "moving" / folder.format(number), walk, name)
    classes = tuple(folder.format(number).removeprefix("train/") for number in range(3))
    assert import_dataset(tmp_path / "stills", tmp_path / "a").labels.object_names == classes
    assert "--kind videos" in capsys.readouterr().err
    assert import_dataset(tmp_path / "moving", tmp_path / "b").offsets.tolist() == [0, 8, 16, 24]
    assert "--kind images" in capsys.readouterr().err
    assert import_dataset(tmp_path / "moving", tmp_path / "c", kind="images").labels.object_names == classes


@pytest.mark.parametrize(
    ("still", "movie", "is_video"),
    [("IMG_{}.JPG", "IMG_{}.MOV", False), ("PXL_{}.jpg", "PXL_{}.mp4", False), ("walk{}.jpg", "walk{}.mp4", True)],
)
def test_a_phones_photographs_stay_photographs_and_thumbnails_do_not(still, movie, is_video, formats, tmp_path, capsys):
    formats.folder(tmp_path / "100APPLE", formats.noise(3), still)
    for number in range(3):
        formats.movie(tmp_path / "100APPLE" / movie.format(number), formats.noise(2))
    dataset = import_dataset(tmp_path / "100APPLE", tmp_path / "guessed")
    assert (len(dataset), dataset.is_video) == (3, is_video)
    assert f"Left out 3 {'images' if is_video else 'videos'}" in capsys.readouterr().err
    assert len(import_dataset(tmp_path / "100APPLE", tmp_path / "told", kind="videos").frames) == 6


def test_one_folder_of_frames_is_not_split_at_random_in_silence(folder, tmp_path, capsys):
    import_dataset(folder / "1", tmp_path / "data")
    assert "seem to be frames of a video" in capsys.readouterr().err
