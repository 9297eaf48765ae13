"""Runs that the release left unfinished go on, once they are given the settings that their refusal lists."""

import pytest

import compogen
from compogen.cli.main import main
from tests.stored import cases
from tests.stored.comparing import TRAINED, assert_same_arrays, losses


@pytest.mark.parametrize("name", cases.INTERRUPTED)
def test_an_interrupted_run_ends_as_an_unbroken_one(name, release, copied, blank_figures):
    run = copied(f"interrupted/{name}")
    begun = losses(run)
    cases.resume(name, release, run)
    assert begun and begun.items() < losses(run).items()  # a run that began again would lack the line of the stop
    assert not list(run.rglob("*.resume.safetensors"))
    assert_same_arrays(cases.outputs(name, release, run), release / f"expected/{name}-trained.npz", TRAINED)


@pytest.mark.parametrize(
    ("preset", "data"),
    [("layered", "crowded"), ("supervised", "creatures"), ("seq-ae", "three-body"), ("slot-attention", "shapes")],
)
def test_the_refusal_of_a_preset_that_has_changed_lists_the_flags_that_resume_it(preset, data, release, copied):
    run, data = copied(f"full-size/{preset}-on-{data}"), release / "data" / data
    (run / "train.safetensors").touch()  # so that nothing has to be trained
    with pytest.raises(compogen.CompogenError, match="To resume it") as refusal:
        compogen.train(preset, data, run)
    flags = [f"--{name}={value}" for name, value in cases.stored_settings(refusal.value).items()]
    main(["train", preset, "--data", str(data), "--out", str(run), *flags])
