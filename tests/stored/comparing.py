"""Compares today's results with the release's, closely, and on any CPU."""

import json

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

# Each is about ten times the largest difference between instruction sets.
STORED = 1e-3
TRAINED = 2e-2  # Adam takes whole steps along gradients that are only rounding
SMOOTH = "mse", "psnr", "ssim", "jis", "interaction", "similarity"  # the other metrics count, or rank
MEASURED = "value", "low", "high", "between", "chance", "l1_strength"


def flat(tree, prefix=""):
    found = {}
    for name, value in tree.items():
        found |= flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return found


def assert_includes(now, recorded):
    """Later releases may add fields."""
    now, recorded = flat(now), flat(recorded)
    assert {name: now.get(name, "absent") for name in recorded} == recorded


def config(run):
    stored = yaml.safe_load((run / "config.yaml").read_text("utf-8"))
    return stored["config"] | {"data": {name: value for name, value in stored["data"].items() if "path" not in name}}


def losses(run):
    lines = [json.loads(line) for line in (run / "log.jsonl").read_text("utf-8").splitlines()]
    return {
        (line["stage"], line["step"], term): line[term] for line in lines for term in line.keys() - {"stage", "step"}
    }


def weights(folder):
    """Changes if any of them is written again, even with the same values."""
    files = [path for path in folder.rglob("*.safetensors") if path.parent.name != "latents"]
    return {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in files}


def assert_same_arrays(now, file, tolerance):
    with np.load(file) as recorded:
        for name, expected in recorded.items():
            assert now[name].shape == expected.shape, name
            if name.endswith("masks"):  # where two slots tie, rounding decides
                assert (now[name] == expected).mean() > 0.98, name
            elif expected.dtype.kind == "f":
                assert_allclose(now[name], expected, atol=tolerance, rtol=tolerance, err_msg=name)
            else:
                assert now[name].tolist() == expected.tolist(), name


def rows(run):
    return json.loads((run / "results.json").read_text("utf-8"))["rows"]


def assert_same_rows(now, recorded):
    """Later releases may add rows and fields."""
    keys = "method", "variant", "split", "metric", "encoder"
    by_key = {tuple(map(row.get, keys)): row for row in now}
    tipped = []
    for row in recorded:
        key = tuple(map(row.get, keys))
        measured = {name: value for name, value in row.items() if name in MEASURED}
        assert_includes(by_key[key] | measured, row)
        if {name: by_key[key][name] for name in measured} != pytest.approx(measured, rel=STORED, abs=1e-4):
            assert not row["metric"].startswith(SMOOTH), (by_key[key], row)
            assert by_key[key]["value"] == pytest.approx(row["value"], abs=1.01 / row["n"]), key
            tipped.append(key)
    assert len(tipped) <= 2 + len(recorded) // 20, tipped  # rounding may tip a tie, in one item of a few rows
