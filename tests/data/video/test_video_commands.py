import json

import numpy as np
import pytest

from compogen.cli.main import main
from compogen.data import Dataset, import_dataset
from compogen.support.errors import CompogenError
from compogen.worlds import make
from compogen.worlds.registry import VIDEO_WORLDS


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("world", VIDEO_WORLDS)
def test_each_world_is_made_and_shown_by_name(world, capsys):
    if world.startswith("rigid"):
        pytest.importorskip("pybullet")
    main(f"data make {world} --out data --size 1 --resolution 20".split())
    capsys.readouterr()
    main(["data", "show", "data", "--json"])
    summary = json.loads(capsys.readouterr().out)
    assert summary["resolution"] == [20, 20]
    assert summary["splits"] == {"train": 1, "val": 2, "id": 2, "ood": 2 * (world == "habitats")}
    assert Dataset("data").manifest["provenance"]["world"] == world


def test_a_world_of_videos_holds_out_no_combinations():
    with pytest.raises(CompogenError, match="split by episode"):
        make("cubes", "data", by="texture")


def test_import_passes_on_its_video_options(formats, tmp_path):
    formats.folder(tmp_path / "in", formats.noise(12))
    (tmp_path / "actions.csv").write_text("action\n" + "0\n3\n" * 6)
    flags = "--actions actions.csv --actions-per-object 2 --horizon 2 --clip-length 4 --resolution 8"
    main(f"data import in --out data {flags}".split())
    dataset = Dataset("data")
    assert dataset.frames.shape == (12, 8, 8, 3)
    assert np.bincount(dataset.pairs.objects).tolist() == [4, 2]
    assert dataset.manifest["properties"]["horizon"] == 2


def test_the_kind_is_guessed_unless_it_is_given(formats, tmp_path):
    for number in range(5):
        formats.folder(tmp_path / f"in/take{number}", formats.noise(4, number))
    assert import_dataset("in", "guessed").is_video
    assert not import_dataset("in", "stills", kind="images").is_video
    assert import_dataset("in/take0", "one", kind="videos").is_video
    with pytest.raises(CompogenError, match="cannot be mixed"):
        import_dataset("in", "mixed", objects=["animal"], horizon=2)
