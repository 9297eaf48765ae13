import csv
import json
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from PIL import Image

from compogen.cli.main import main
from compogen.data import Dataset
from compogen.data.store import summary as previewing
from compogen.data.store.writer import create_dataset


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, fails=False):
        capsys.readouterr()
        if fails:
            with pytest.raises(SystemExit, match="1"):
                main(["data", *command.split()])
        else:
            main(["data", *command.split()])
        return capsys.readouterr()

    return run


@pytest.fixture
def made(run):
    assert "data: 600 images of 32 x 32 (400 train" in run("make creatures --out data --size 600").out
    return Dataset("data")


def test_show_prints_counts_and_coverage_and_saves_a_sheet(run, made):
    summary = json.loads(run("show data --json").out)
    assert (summary["episodes"], summary["frames"], summary["resolution"]) == (600, 600, [32, 32])
    assert summary["splits"] == {"train": 400, "val": 50, "id": 75, "ood": 75}
    assert np.shape(summary["coverage"]["train"]) == (32, 10)
    lines = run("show data").out.splitlines()
    row = next(line.split()[1:] for line in lines if line.startswith("bat "))
    assert [int(cell) if cell.isdigit() else 0 for cell in row] == summary["coverage"]["train"][0]
    assert lines[-1] == "Preview: data/preview.png"
    with Image.open("data/preview.png") as sheet:
        assert np.array_equal(np.array(sheet)[28:124:3, 4:100:3], made.frames[made.splits["train"][0]])


def test_show_takes_stacked_videos_in_a_read_only_folder(run, tmp_path, monkeypatch):
    with create_dataset("video", {}) as writer:
        writer.add_frames(np.broadcast_to(np.array([255, 0, 0, 0, 0, 255], dtype=np.uint8), (3, 8, 8, 6)))
        writer.end_episode()
        writer.set_splits({"train": np.array([0])}, {"by": "episode"})
    write = previewing.write_atomically

    def refuse_the_dataset(path, content):  # permissions would not stop root
        if path.parent.name == "video":
            raise PermissionError
        write(path, content)

    monkeypatch.setattr(previewing, "write_atomically", refuse_the_dataset)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    summary = json.loads(run("show video --json").out)
    assert (summary["episodes"], summary["frames"], summary["coverage"]) == (1, 3, None)
    with Image.open(summary["preview"]) as sheet:
        assert sheet.getpixel((50, 50)) == (0, 0, 255)
    assert "no object labels" in run("split video --by object", fails=True).err


def test_a_replaced_split_is_announced_and_can_be_restored(run, made):
    assert "--restore 1" in run("split data --by texture --seed 1").err
    assert Dataset("data").hash != made.hash
    assert json.loads(run("show data --json").out)["coverage"]["column_title"] == "texture"
    assert "already has this split" in run("split data --by texture --seed 1").err
    assert "Choose from: 1." in run("split data --restore 7", fails=True).err
    run("split data --restore 1")
    assert Dataset("data").hash == made.hash


def test_own_rules_are_held_out_and_exported(run, made, tmp_path):
    (tmp_path / "rule.csv").write_text("object,texture\nfish,spots\n")
    flags = "--hold-out object=cat,texture=spots --hold-out object=owl,texture=spots --hold-out-file rule.csv"
    run(f"split data {flags} --export split.csv")
    rows = list(csv.DictReader((tmp_path / "split.csv").read_text().splitlines()))
    assert len(rows) == 600
    for row in rows:
        held = any(row[f"object{i}"] in ("cat", "owl", "fish") and row[f"texture{i}"] == "spots" for i in (1, 2))
        assert (row["split"] == "ood") == held


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("make creatures --out data", "already exists"),
        ("split data", "Say what to do"),
        ("split data --by object --restore 1", "only one of"),
        ("split data --by object --export data/manifest.json", "already exists"),
        ("show data --preview data/manifest.json", "already exists"),
        ("show nowhere", "does not exist"),
        ("import nowhere --out new", "does not exist"),
        ("compose --objects data --backgrounds data --out new", "holds no images"),
    ],
)
def test_a_mistake_gives_a_message_and_changes_nothing(run, made, command, message):
    printed = run(command, fails=True)
    assert message in printed.err and not printed.out
    assert Dataset("data").hash == made.hash


def test_import_takes_column_names(run, tmp_path):
    for index in range(8):
        Image.new("RGB", (9, 9)).save(tmp_path / f"{index}.png")
    (tmp_path / "labels.csv").write_text("filename,a,b,c\n" + "".join(f"{i}.png,cat,=1+1,sand\n" for i in range(8)))
    assert "8 images of 16 x 16" in run("import . --out data --objects a b --background c --resolution 16").out
    assert Dataset("data").labels.object_names == ("=1+1", "cat")


def test_the_data_layer_does_not_import_torch():
    code = "import sys, compogen.cli.data_commands, compogen.data, compogen.worlds, compogen.support.cache"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
