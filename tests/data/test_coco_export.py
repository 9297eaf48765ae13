import csv
import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from compogen.data.io.mask_folder import mask_folder


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pycocotools_scores_our_masks_against_cocos_own(tmp_path):
    mask = np.zeros((16, 24), dtype=np.uint8)
    mask[2:10, 2:10], mask[12:, 20:] = 1, 2
    with mask_folder(tmp_path / "out", coco=True) as folder:
        folder.add("val2017/000000000034.jpg", mask)
        folder.add("val2017/000000000009.jpg", mask * 0)
    square = {"category_id": 1, "segmentation": [[2, 2, 10, 2, 10, 10, 2, 10]], "area": 64, "iscrowd": 0}
    truth = COCO()
    truth.dataset = {
        "images": [{"id": number, "height": 16, "width": 24} for number in (9, 34)],
        "annotations": [square | {"id": number, "image_id": number} for number in (9, 34)],
        "categories": [{"id": 1}],
    }
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(COCO(tmp_path / "out/coco.json").dataset["annotations"]), "segm")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert (scorer.stats[0], scorer.stats[6]) == (pytest.approx(51 / 101), 0.5)  # precision, and recall from one region


def test_pictures_of_one_name_each_have_their_own_mask(tmp_path):
    names = [f"{day}/{number}.png" for day in ("monday", "tuesday") for number in range(2)]
    with mask_folder(tmp_path / "out", coco=True) as folder:
        for width, name in enumerate(names, start=1):
            folder.add(name, np.ones((1, width), dtype=np.uint8))
    rows, coco = list(csv.DictReader((tmp_path / "out/index.csv").open())), COCO(tmp_path / "out/coco.json")
    assert [row["input"] for row in rows] == names and len({row["mask"] for row in rows}) == 4
    assert [coco.imgs[one["image_id"]]["file_name"] for one in coco.anns.values()] == names


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_manuals_recipe_scores_against_any_ids_and_categories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mask = np.eye(40, dtype=np.uint8)  # small by its pixels, and not by its box
    with mask_folder(Path("masks"), coco=True) as folder:
        folder.add("photos/a.jpg", mask)
    (own,) = json.loads(Path("masks/coco.json").read_text())["annotations"]
    truth = {
        "images": [{"id": n, "file_name": f"{name}.jpg", "height": 40, "width": 40} for n, name in enumerate("ab")],
        "annotations": [own | {"id": n + 1, "image_id": n, "category_id": 0} for n in range(2)],
        "categories": [{"id": 0}],
    }
    Path("annotations").mkdir()
    Path("annotations/instances_val2017.json").write_text(json.dumps(truth))
    recipe = (Path(__file__).parents[2] / "docs/formats.md").read_text().split("with pycocotools")[1]
    exec(recipe.split("```python")[1].split("```")[0], names := {"COCO": COCO, "COCOeval": COCOeval, "Path": Path})
    scorer = names["scorer"]
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1) and scorer.cocoDt.anns[1]["area"] == 40
