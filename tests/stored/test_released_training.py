"""Today's code, given the release's commands, trains as the release did."""

import re

import pytest

import compogen
from compogen.families.registry import BUILT_IN
from tests.stored import cases
from tests.stored.comparing import TRAINED, assert_includes, assert_same_arrays, assert_same_losses, config, losses

RETUNED = {preset for family in BUILT_IN for preset in family.retuned}


@pytest.mark.parametrize("name", cases.CASES)
def test_a_preset_trains_as_it_did(name, release, tmp_path, blank_figures):
    recorded = release / "runs" / name
    for stored in recorded.rglob("config.yaml"):  # a run that is begun keeps the settings that were retuned since
        if config(stored.parent)["preset"] in RETUNED or list(recorded.glob("supervised")):
            (begun := tmp_path / stored.parent.relative_to(recorded)).mkdir(exist_ok=True)
            (begun / stored.name).write_text(stored.read_text("utf-8").replace(cases.ROOT, release.as_posix()), "utf-8")
            (begun / "log.jsonl").touch()
    cases.command(name, release, tmp_path)
    for inner in [path.parent.relative_to(recorded) for path in recorded.rglob("config.yaml")]:
        assert_includes(config(tmp_path / inner), config(recorded / inner))
        assert_same_losses(tmp_path / inner, recorded / inner)
    assert_same_arrays(cases.outputs(name, release, tmp_path), release / f"expected/{name}-trained.npz", TRAINED)


@pytest.mark.parametrize("name", cases.INTERRUPTED)
def test_an_interrupted_run_ends_as_an_unbroken_one(name, release, copied, blank_figures):
    run = copied(f"interrupted/{name}")
    begun = losses(run)
    cases.command(name, release, run)
    assert begun and begun.items() < losses(run).items()  # a run that began again would lack the line of the stop
    assert not list(run.rglob("*.resume.safetensors"))
    assert_same_arrays(cases.outputs(name, release, run), release / f"expected/{name}-trained.npz", TRAINED)


@pytest.mark.parametrize(
    ("preset", "data", "settings"), [pytest.param(*one, id=f"{one[0]}-on-{one[1]}") for one in cases.full_size()]
)
def test_a_preset_at_its_full_size_has_the_settings_that_it_had(preset, data, settings, release, copied):
    # Another seed is refused with a list of all that differs, and so nothing has to be trained.
    run = copied(f"full-size/{preset}-on-{data}")
    (run / "train.resume.safetensors").touch()  # a run that has saved nothing takes any settings
    with pytest.raises(compogen.CompogenError, match="other settings") as refusal:
        compogen.train(preset, release / "data" / data, run, seed=1, settings=cases.within(release, settings))
    assert set(re.findall(r"(\S+): .* -> ", str(refusal.value))) - {"images.seed"} == {"seed"}


def test_only_a_released_run_keeps_retuned_settings(release, tmp_path, blank_figures):
    cases.command("supervised", release, tmp_path)
    settings = cases.CASES["supervised"].settings
    compogen.train("supervised", release / "data/creatures", tmp_path, seed=cases.SEED, steps=4, settings=settings)
    with pytest.raises(compogen.CompogenError, match=r"training\.steps: 4 -> 4800"):
        compogen.train("supervised", release / "data/creatures", tmp_path, seed=cases.SEED, settings=settings)
