"""Writes a study's folder: the CSV files, the LaTeX table, the PDF figures and one offline page."""

import io
import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
import yaml

from compogen.data.io.tables import write_table
from compogen.report.figures import style
from compogen.report.page import panel, write_page
from compogen.runs.folder import Row
from compogen.studies.figures import chart_figure
from compogen.studies.plan import Cell, Plan
from compogen.studies.summary import Chart, Line, Result, charts, summarise
from compogen.support.files import write_atomically


def write_outputs(plan: Plan, results: list[Result], folder: Path) -> Path:
    study, seeds = plan.study, plan.study.spec.all_seeds
    lines = summarise(results)
    drawn = charts(plan, lines)
    write_csv(folder / "results.csv", tidy_rows(results))
    write_csv(folder / "summary.csv", summary_rows(lines))
    write_atomically(folder / "table.tex", latex(study.title, drawn, seeds))

    (folder / "figures").mkdir(exist_ok=True)
    sections, written = [], set()
    for number, chart in enumerate(drawn, start=1):
        name = "-".join([str(number), *re.findall("[a-z0-9]+", chart.title.lower()[:60])]) + ".pdf"
        section = {"chart": chart, "table": chart_table(chart, seeds), "file": name}
        if chart.panels:
            # TrueType fonts, because journals refuse Type 3. No date, so that the same results give the same file.
            with style(), matplotlib.rc_context({"pdf.fonttype": 42}):
                figure, buffer = chart_figure(chart), io.BytesIO()
                metadata = {"CreationDate": None, "Creator": f"compogen {name}"}
                figure.savefig(buffer, format="pdf", bbox_inches="tight", metadata=metadata)
                section["picture"] = panel(chart.title, "", figure)
            write_atomically(folder / "figures" / name, buffer.getvalue())
            written.add(name)
        sections.append(section)
    for old in (folder / "figures").glob("[0-9]*.pdf"):
        # A user's own file, or renamed copy of ours, does not hold its name.
        if old.name not in written and os.fsencode(f"(compogen {old.name})") in old.read_bytes():
            old.unlink()

    return write_page(
        folder / "report.html",
        "study.html",
        "compogen.studies",
        study=study,
        results=results,
        counts=Counter(result.status for result in results),
        sections=sections,
        metrics=sorted({line.metric for line in lines if line.metric}),
        missing=MISSING,
        settings=yaml.safe_dump(study.spec.model_dump(exclude_defaults=True), sort_keys=False, allow_unicode=True),
    )


# A study as CSV and LaTeX. A user's text stays text in both.
LEADING = "method", "variant", "split", "metric", "value", "n"
MISSING = "missing"
# Written so that each prints as itself in LaTeX's default fonts too.
_LATEX = str.maketrans(
    {character: rf"\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "[": "{[}",  # these two would be read as arguments of the line break before them
        "*": "{*}",
        "±": r"$\pm$",
        "★": r"$\star$",
    }
)


def _cell_columns(cell: Cell) -> Row:
    named = {"data": cell.data, "train_size": cell.train_size, "model": cell.model, "preset": cell.score.trained.preset}
    return named | {f"setting:{name}": value for name, value in cell.varied}


def tidy_rows(results: list[Result]) -> list[Row]:
    """One for each score of each run, and one without a value for each run that is not finished."""
    rows = []
    for result in results:
        cell = result.cell
        shared = _cell_columns(cell) | {"seed": cell.seed}
        run = {"run": Path("store", cell.score.folder).as_posix()}
        for row in result.rows:
            protocol = {name: value for name, value in row.items() if not isinstance(value, dict | list)}
            rows.append(shared | {name: row.get(name) for name in LEADING} | {"status": "finished"} | run | protocol)
        if not result.complete:
            rows.append(shared | dict.fromkeys(LEADING) | {"status": result.status} | run)
    return rows


def summary_rows(lines: list[Line]) -> list[Row]:
    return [
        _cell_columns(line.cell)
        | {name: getattr(line, name) for name in LEADING[:4]}
        | {"mean": line.mean, "standard_error": line.error, "seeds": len(line.values)}
        | {"missing_seeds": " ".join(map(str, line.missing))}
        for line in lines
    ]


def write_csv(path: Path, rows: list[Row]) -> None:
    def text(value: object) -> object:
        if isinstance(value, float):  # without an exponent, or a small negative number would be guarded as a formula
            return np.format_float_positional(value, trim="0")
        return "" if value is None else value

    headers = list(dict.fromkeys(name for row in rows for name in row))
    write_table(path, headers, ([text(row.get(name)) for name in headers] for row in rows))


class ChartTable(NamedTuple):
    headers: list[str]
    lines: list[list[str]]
    labels: int  # the leading columns, which hold no numbers


def number(value: float) -> str:
    """Three decimals, or three digits of what is small."""
    leading_place = int(f"{value:.2e}".partition("e")[2]) if 0 < abs(value) < 0.1 else -1
    return f"{value:.{2 - leading_place}f}"


def _mean(line: Line | None) -> str:
    if line is None or line.mean is None:
        return MISSING
    mean = number(line.mean)
    return mean if line.error is None else f"{mean} ± {line.error:.{len(mean.partition('.')[2])}f}"


def chart_table(chart: Chart, seeds: list[int]) -> ChartTable:
    """The numbers behind a figure. A column that is blank throughout is left out."""
    labels = ["metric", "data", "split", "size", "model"]
    headers = [*labels, "mean ± s.e.", *(f"seed {seed}" for seed in seeds), chart.spec.against or ""]
    lines = [
        [
            *(panel.metric if len(chart.spec.metrics) > 1 else "", panel.data, panel.split),
            *(str(line.cell.train_size or ""), line.label + (" ★" if panel.is_best(line) else ""), _mean(line)),
            *(number(line.values[seed]) if seed in line.values else MISSING * (seed in line.seeds) for seed in seeds),
            _mean(cost) if chart.spec.against else "",
        ]
        for panel in chart.panels
        for line, cost in zip(panel.lines, panel.costs, strict=True)
    ]
    kept = [index for index in range(len(headers)) if any(line[index] for line in lines)]
    headers, *lines = ([line[index] for index in kept] for line in (headers, *lines))
    return ChartTable(headers, lines, sum(index < len(labels) for index in kept))


def latex_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX).replace("--", "-{}-{}")


def latex(title: str, charts: list[Chart], seeds: list[int]) -> str:
    """A table for each figure."""
    parts = ["% Needs \\usepackage{longtable}."]
    for chart in (chart for chart in charts if chart.panels):
        table = chart_table(chart, seeds)
        head, *body = (" & ".join(map(latex_text, line)) + r" \\" for line in (table.headers, *table.lines))
        caption = f"{title}: {chart.title} ({', '.join(chart.spec.metrics)})."
        caption += f" ★ {chart.best_note}" if chart.best_note else ""
        # Model names wrap, so that long ones do not push the numbers off the page.
        columns = "l" * (table.labels - 1) + r"p{0.25\linewidth}" + "r" * (len(table.headers) - table.labels)
        parts += [
            rf"\begingroup\footnotesize\setlength{{\tabcolsep}}{{3pt}}\begin{{longtable}}{{{columns}}}",
            rf"\caption{{{latex_text(caption)}}} \\",
            rf"\hline {head} \hline \endfirsthead",
            rf"\hline {head} \hline \endhead",
            *body,
            r"\hline \end{longtable}\endgroup",
            "",
        ]
    return "\n".join(parts)
