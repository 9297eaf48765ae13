"""Result rows as one table: a line for each method, a column for each split and metric."""

from typing import Any, NamedTuple

Row = dict[str, Any]
HEADLINE = (
    "accuracy",
    "accuracy/objects",
    "accuracy/count",
    "accuracy/worst-group",
    "mbo",
    "fg-ari",
    "mse",
    "mse/features",
)


class ResultsTable(NamedTuple):
    columns: list[tuple[str, str]]  # (metric, split)
    lines: list[tuple[str, list[str]]]  # a method, and a cell for each column


def box_metrics(rows: list[Row]) -> tuple[str, ...]:
    """They lead only where the truth has boxes. Beside true masks, CorLoc is a detail."""
    return ("corloc", "recall") if any(row["metric"] == "recall" for row in rows) else ()


def method_label(row: Row, rows: list[Row]) -> str:
    """The method, with its variant wherever it is not simply the paper's."""
    both = len({other.get("variant") for other in rows if other["method"] == row["method"]}) > 1
    return f"{row['method']} ({row['variant']})" if both or row.get("variant") == "ours" else row["method"]


def results_table(rows: list[Row], metrics: tuple[str, ...] | None = None) -> ResultsTable:
    """Of the `metrics` named, or of all."""
    shown = [row for row in rows if metrics is None or row["metric"] in metrics]
    order = list(dict.fromkeys(row["metric"] for row in shown))
    columns = sorted(dict.fromkeys((row["metric"], row["split"]) for row in shown), key=lambda key: order.index(key[0]))
    cells: dict[str, dict[tuple[str, str], str]] = {}
    for row in shown:
        digits = 4 if row["metric"] == "mse" else 3
        cells.setdefault(method_label(row, rows), {})[row["metric"], row["split"]] = f"{row['value']:z.{digits}f}"
    return ResultsTable(columns, [(label, [line.get(key, "") for key in columns]) for label, line in cells.items()])


def as_text(table: ResultsTable) -> str:
    """Plain aligned text, with each metric named once above its splits."""
    labels = ["", "method", *(label for label, _ in table.lines)]
    blocks = [[label.ljust(max(map(len, labels))) for label in labels]]
    for metric in dict.fromkeys(metric for metric, _ in table.columns):
        chosen = [index for index, column in enumerate(table.columns) if column[0] == metric]
        lines = [
            [table.columns[index][1] for index in chosen],
            *([cells[i] for i in chosen] for _, cells in table.lines),
        ]
        block = [metric, *(" ".join(cell.rjust(6) for cell in line) for line in lines)]
        blocks.append([line.rjust(max(map(len, block))) for line in block])
    return "\n".join("   ".join(parts).rstrip() for parts in zip(*blocks, strict=True))


def aligned(table: list[list[str]]) -> list[str]:
    """Lines of text in which each column is as wide as its widest cell."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
