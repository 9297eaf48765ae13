import json

import pytest

from compogen.studies.plan import plan_study
from compogen.studies.spec import read_study


@pytest.fixture
def write(tmp_path):
    """Writes a study file, on one small world unless it is given `data`."""

    def write_study(name="grid", **fields):
        data = {"shapes": {"world": "shapes", "size": 3, "resolution": 20}}
        path = tmp_path / f"{name}.yaml"
        path.write_text(json.dumps({"seeds": [0], "data": data} | fields))  # JSON is YAML
        return path

    return write_study


@pytest.fixture
def plan(write, tmp_path):
    return lambda **fields: plan_study(read_study(write(**fields), None, tmp_path))
