import csv

import pytest
from matplotlib.text import Text
from scipy.stats import sem

from compogen.report.figures import style
from compogen.studies.figures import chart_figure
from compogen.studies.page import latex_text, number, write_outputs
from compogen.studies.scheduling import Fault
from compogen.studies.summary import Result, charts, summarise


def results_of(plan, values):
    """`values(cell)` maps metrics to scores, or is None for a run that failed."""
    results = []
    for cell in plan.cells:
        scores = values(cell)
        shared = {"method": "cwm", "variant": "ours", "split": "test", "n": 9}
        rows = [shared | {"metric": metric, "value": value} for metric, value in (scores or {}).items()]
        results.append(Result(cell, rows, [], bool(scores), None if scores else Fault("<b>lost</b>", plan.study.home)))
    return results


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def texts(chart):
    with style():
        figure = chart_figure(chart)
        return {text.get_text() for text in figure.findobj(Text) if not text.get_parse_math()}


def test_every_output_shows_seeds_means_and_missing_runs_with_text_as_text(plan, tmp_path):
    scores = {"=1+1": [0.2, 0.4, 0.9], "_$x_1$": [0.5, None, None], "<script>": [None] * 3}
    planned = plan(
        title="<script>alert(1)</script>",
        seeds=[0, 1, 2],
        data={"50%": {"world": "cubes", "train_sizes": [5, 10]}},
        models={name: {"preset": "cwm"} for name in scores},
        figures={"../$\\nonsense$": {"metrics": "rsa"}, "None": {"metrics": "typo", "models": "=1+1"}},
    )
    results = results_of(planned, lambda cell: (value := scores[cell.model][cell.seed]) and {"rsa": value, "x": -1e-7})
    page = write_outputs(planned, results, tmp_path).read_text(encoding="utf-8")

    rows = [row for row in read_csv(tmp_path / "results.csv") if row["train_size"] == "5"]
    assert [row["value"] for row in rows if (row["model"], row["metric"]) == ("'=1+1", "rsa")] == ["0.2", "0.4", "0.9"]
    assert {float(row["value"]) for row in rows if row["metric"] == "x"} == {-1e-7}
    assert [row["value"] for row in rows if row["status"] == "failed"] == [""] * 5
    full, single, lost = [
        r for r in read_csv(tmp_path / "summary.csv") if r["train_size"] == "5" and r["metric"] != "x"
    ]
    assert (float(full["mean"]), float(full["standard_error"])) == pytest.approx((0.5, sem(scores["=1+1"])))
    assert (single["standard_error"], single["missing_seeds"], lost["missing_seeds"]) == ("", "1 2", "0 1 2")

    table = (tmp_path / "table.tex").read_text(encoding="utf-8")
    assert r"50\% & test & 5 & =1+1 & 0.500 $\pm$ 0.208 & 0.200 & 0.400 & 0.900 \\" in table
    assert r"\_\$x\_1\$ & 0.500 & 0.500 & missing & missing \\" in table
    assert r"\textless{}script\textgreater{} & missing & missing" in table and r"\nonsense" not in table

    assert "<script" not in page and "<b>" not in page and "http" not in page.split("base64,")[0]
    assert all(text in page for text in ("&lt;script&gt;alert(1)", "0.500 ± 0.208", "10 failed", "&lt;b&gt;lost"))
    assert "No finished run that this figure selects has typo" in page

    (pdf,) = (tmp_path / "figures").iterdir()
    assert pdf.name == "1-nonsense.pdf" and pdf.read_bytes().startswith(b"%PDF")
    drawn = texts(charts(planned, summarise(results))[0])
    assert {"=1+1", "_$x_1$", "50%, test", "../$\\nonsense$"} <= drawn
    assert any(text.startswith("Missing: _$x_1$ at 5 (2 of 3)") and "<script>" in text for text in drawn)

    (copy := pdf.with_name("1-for-the-paper.pdf")).write_bytes(pdf.read_bytes())
    renamed = plan(models={"cwm": {"preset": "cwm"}}, data={"d": {"world": "cubes"}}, figures={"B": {"metrics": "rsa"}})
    write_outputs(renamed, results_of(renamed, lambda cell: {"rsa": 1}), tmp_path)
    assert set(pdf.parent.iterdir()) == {copy, pdf.with_name("1-b.pdf")}


def test_best_of_marks_the_highest_mean_and_keeps_every_cell(plan):
    planned = plan(
        seeds=[0, 1],
        models={"m": {"preset": "cwm", "vary": {"dim": [2, 4], "window": [2, 3]}}},
        figures={"Best": {"metrics": "a", "best_of": "window"}, "Cost": {"metrics": "a", "against": "b"}},
    )
    scores = {("2", "2"): [0.9, 0.1], ("2", "3"): [0.6, 0.6], ("4", "2"): [0.3, 0.3], ("4", "3"): [0.1, None]}

    def values(cell):
        value = scores[tuple(value for _, value in cell.varied)][cell.seed]
        return value and {"a": value, "b": 10 * value}

    best, cost = charts(planned, summarise(results_of(planned, values)))
    assert len(best.panels[0].lines) == 4
    assert [line.label for line in best.panels[0].best] == ["m (dim=2, window=3)", "m (dim=4, window=2)"]
    drawn = texts(best)
    assert {"★", "1 of 2 missing"} <= drawn and any("chosen on the TEST" in " ".join(t.split()) for t in drawn)
    assert [line.mean for line in cost.panels[0].costs] == pytest.approx([5, 6, 3, 1])
    assert "Missing: m (dim=4, window=3) (1 of 2)" in texts(cost)


def test_without_figures_the_headline_metrics_are_drawn(plan):
    planned = plan(models={"m": {"preset": "cwm"}})
    results = results_of(planned, lambda _: {"hits@1/2": 0.5, "hits@1/10": 0.2, "mrr/10": 0.3, "separability": 0.9})
    assert [chart.title for chart in charts(planned, summarise(results))] == ["hits@1/10", "separability"]
    (nothing,) = charts(planned, summarise(results_of(planned, lambda _: None)))
    assert "1 of 1 missing" in texts(nothing)


def test_latex_runs_nothing_of_a_name():
    assert latex_text(r"[a]\input{b} & #~") == r"{[}a]\textbackslash{}input\{b\} \& \#\textasciitilde{}"


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.01497, "0.0150"), (-0.002, "-0.00200"), (0.09999, "0.100"), (0, "0.000"), (12.5, "12.500"), (1e999, "inf")],
)
def test_numbers_keep_their_trailing_zeros(value, text):
    assert number(value) == text


@pytest.mark.parametrize("costs", [(37, 60), (37, 588), (11, 990), (0.0002, 1.8)])
def test_an_axis_of_costs_has_enough_numbers_to_read(plan, costs):
    models = {"cheap": {"preset": "cwm"}, "dear": {"preset": "cswm"}}
    planned = plan(models=models, figures={"Cost": {"metrics": "a", "against": "b"}})
    results = results_of(planned, lambda cell: {"a": 0.5, "b": costs[cell.model == "dear"]})
    (chart,) = charts(planned, summarise(results))
    with style():
        (axes,) = chart_figure(chart).axes
        low, high = axes.get_xlim()
        assert 2 <= sum(low <= tick <= high for tick in axes.get_xticks()) <= 6


@pytest.mark.parametrize("count", [4, 12])
def test_models_keep_their_colours_between_figures_while_there_are_enough(plan, count):
    names = [f"m{index}" for index in range(count)]
    shown = {"First": [names[0], names[-3]], "Second": [names[-3], names[-1]]}
    figures = {title: {"metrics": "a", "models": models} for title, models in shown.items()}
    planned = plan(models={name: {"preset": "cwm"} for name in names}, figures=figures)
    with style():
        first, second = (
            [bar.lines[0].get_color() for bar in chart_figure(chart).axes[0].containers]
            for chart in charts(planned, summarise(results_of(planned, lambda _: {"a": 0.5})))
        )
    assert len(set(first)) == len(set(second)) == 2
    assert (first[1] == second[0]) == (count == 4)
