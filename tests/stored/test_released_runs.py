"""Runs of every preset as the release stored them. If one of these fails, mend the code: never the archive."""

import pytest

import compogen
from tests.stored import cases
from tests.stored.comparing import STORED, assert_same_arrays, assert_same_rows, rows, weights

every_case = pytest.mark.parametrize("name", cases.CASES)


def assert_reported(path, name, recorded):
    page = path.read_text("utf-8")
    assert f"preset: {cases.CASES[name].preset}" in page and "<img" in page
    assert all(row["method"] in page for row in recorded)


@every_case
def test_a_stored_run_gives_the_same_answers(name, release, tmp_path):
    run = release / "runs" / name
    assert_same_arrays(cases.outputs(name, release, run), release / f"expected/{name}.npz", STORED)
    assert_same_arrays(cases.exported(run, tmp_path / "arrays"), release / f"expected/{name}-export.npz", STORED)


@every_case
def test_a_stored_run_is_reported_resumed_and_scored_again(name, release, copied, blank_figures):
    run = copied(f"runs/{name}")
    recorded, before = cases.within(release, rows(run)), weights(run)
    if not name.startswith("paper"):  # these store the same kinds of pictures, and scoring reports them below
        assert_reported(compogen.make_report(run), name, recorded)

    cases.resume(name, release, run)
    if name.endswith("seq-ae"):  # the release scored it on a path that it never trains
        recorded = [row for row in recorded if row["metric"] not in ("mse", "psnr", "ssim")]
    assert_same_rows(rows(run) if cases.CASES[name].learn else cases.score(name, run), recorded)
    assert_reported(run / "report.html", name, recorded)
    assert weights(run) == before
