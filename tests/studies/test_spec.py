from compogen.studies.spec import read_study

TYPED = """
title: Wide\u00a0codes 👩‍🔬
data:
  007: {world: cubes, size: 1e3}
models:
  on: &base {preset: cwm, data: 007, steps: 2e3, vary: {training.learning_rate: [1e-4, 3e-4]}}
  off: {<<: *base, steps: 5}
"""


def test_names_and_numbers_mean_what_was_typed(tmp_path):
    (tmp_path / "grid.yaml").write_text(TYPED, encoding="utf-8")
    spec = read_study(tmp_path / "grid.yaml", None, tmp_path).spec
    assert spec.title == "Wide\u00a0codes 👩‍🔬" and spec.data["007"].size == 1000
    assert {name: model.steps for name, model in spec.models.items()} == {"on": 2000, "off": 5}
    assert spec.models["off"].vary == {"training.learning_rate": [1e-4, 3e-4]}
