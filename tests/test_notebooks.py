"""Every notebook is run at a tiny size, in an empty folder and with no download, and must display pictures.

A notebook sets its sizes and paths in a cell tagged `parameters`. After that cell, each name that it has set is
replaced by its value in the fixture `tiny_parameters`.
"""

from io import BytesIO
from pathlib import Path

import jupytext
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from PIL import Image
from torch import nn
from traitlets.config import Config

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.py"))


@pytest.fixture
def tiny_parameters(snapshots, small_photo):
    classifier = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    classifier.pretrained_cfg = {"input_size": (3, 32, 32), "mean": (0.5,) * 3, "std": (0.5,) * 3}  # as timm says it
    photographs = {"PHOTOS": snapshots, "BACKBONE": small_photo["backbone"], "SETTINGS": small_photo}
    return photographs | {"MODEL": classifier, "MASKS": "own", "SCENES": 8, "SIZE": 300, "STEPS": 5}


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.display_formatter.active_types = shell.display_formatter.format_types
    yield shell
    shell.cleanup()
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_displays_pictures(path, shell, tiny_parameters):
    cells = [cell for cell in jupytext.read(path).cells if cell.cell_type == "code"]
    (parameters,) = [cell for cell in cells if "parameters" in cell.metadata.get("tags", ())]
    with capture_output(stdout=False, stderr=False) as shown:
        for cell in cells:
            shell.run_cell(cell.source).raise_error()
            if cell is parameters:
                shell.push({name: value for name, value in tiny_parameters.items() if name in shell.user_ns})

    pictures = [output.data["image/png"] for output in shown.outputs if "image/png" in output.data]
    assert pictures
    for picture in pictures:
        assert len(Image.open(BytesIO(picture)).convert("RGB").getcolors(2**24)) > 1
