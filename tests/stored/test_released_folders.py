"""An audit and a study as the release left them. If one of these fails, mend the code: never the archive."""

import csv
import shutil

import pytest

import compogen
from tests.stored import cases
from tests.stored.comparing import assert_includes, assert_same_rows, config, rows, weights


def test_a_stored_audit_is_reported_and_compared(copied, blank_figures):
    run = copied("audit")
    for page in compogen.make_report(run), compogen.compare_audits([run]):
        assert all(name in page.read_text("utf-8") for name in ("pixels", "backbone"))


def test_a_comparison_replaces_an_earlier_one_and_no_other_page(copied, tmp_path, blank_figures):
    run, page = copied("audit"), tmp_path / "index.html"
    assert compogen.compare_audits([run], page) == compogen.compare_audits([run], page)
    page.write_text("mine")
    with pytest.raises(compogen.CompogenError, match="compogen did not write it"):
        compogen.compare_audits([run], page)
    assert page.read_text() == "mine"


def test_an_audit_finds_what_it_found(release, tmp_path, blank_figures):
    cases.audit(release, tmp_path)
    assert_includes(config(tmp_path), cases.within(release, config(release / "audit")))
    assert_same_rows(rows(tmp_path), cases.within(release, rows(release / "audit")))


def test_the_same_audit_is_not_measured_again(release, copied, blank_figures):
    run = copied("audit")
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace(f"- {cases.ROOT}", f"- {release}"))
    (run / "audit-2.json").unlink()  # the release knew a backbone by its features, which are rounded by the machine
    stored = run / "audit-1.json"
    stored.write_text(stored.read_text().replace('"untrained": "', '"untrained": "Kept: '))
    assert cases.audit(release, run)[0].untrained.startswith("Kept: ")


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_finished_study_is_not_run_again(release, copied, tmp_path, blank_figures):
    out, study = copied("study"), shutil.copy(release / "grid.yaml", tmp_path)
    before = weights(out)
    planned = compogen.study(study, out, dry_run=True)
    assert (planned.runs, planned.finished, planned.untrained) == (5, 5, 0)

    outcome = compogen.study(study, out, device="cpu")
    assert not outcome.failures and outcome.pages[0].exists()
    assert weights(out) == before and not (out / "store/data").exists()
    for name in "results.csv", "summary.csv":
        recorded, now = table(release / "study/grid" / name), table(out / "grid" / name)
        assert recorded and [{column: row[column] for column in recorded[0]} for row in now] == recorded
