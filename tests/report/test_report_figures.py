from compogen.report import figures, page
from compogen.report.tables import results_table
from compogen.runs.report_content import Grid

SCORES = {"id": {"cwm": 0.9, "no-dynamics": 0.2, "untrained": 0.1}, "ood": {"cwm": 0.5, "no-dynamics": 0.3}}
ROWS = [
    {"method": method, "split": split, "metric": metric, "value": value, "chance": 0.2}
    for split, scores in SCORES.items()
    for method, value in scores.items()
    for metric in ("hits@1/1", "mrr/1", "separability")
]


def test_seen_and_unseen_videos_are_shown_apart():
    headline = figures.video_headline(ROWS)
    assert (
        "90.0% of held-out clips, against 20.0%" in headline
        and "never seen in training, it is nearest in 50.0%" in headline
    )
    lines = [axes.lines[0].get_ydata().tolist() for axes in figures.horizon_figure(ROWS).axes]
    assert lines == [[0.9], [0.9], [0.5], [0.5]]
    assert [axes.patches[0].get_width() for axes in figures.separability_figure(ROWS).axes] == [0.9, 0.5]


def test_the_headline_ends_with_the_last_stage_that_the_run_has():
    scores = {"encoder": 0.25, "replay": 0.5, "replay+search": 0.75}
    rows = [{"method": name, "split": "test", "metric": "accuracy", "value": value} for name, value in scores.items()]
    assert page._headline(rows[:2]) == "Test accuracy: 25.00% with the encoder alone, 50.00% after replay."
    assert page._headline(rows) == "Test accuracy: 25.00% with the encoder alone, 75.00% after replay and search."


def test_labels_are_drawn_as_typed():
    names = ["$x_1$", r"$\bad{$", "50%"]
    grid = Grid(row_title="a", column_title="b", rows=["<b>"], columns=names, train=[[1, 0, 1]], ood=[[0, 1, 0]])
    with figures.style():
        figure = figures.coverage_figure(grid)
        figures.render(figure)
    drawn = figure.axes[0].get_xticklabels()
    assert [label.get_text() for label in drawn] == names and not any(label.get_parse_math() for label in drawn)


def test_a_score_that_rounds_to_zero_has_no_sign():
    row = {"method": "encoder", "split": "id", "metric": "fg-ari", "value": -1e-5}
    assert results_table([row]).lines == [("encoder", ["0.000"])]
