"""Writes a study's folder: the CSV files, the LaTeX table, the PDF figures and one offline page."""

import io
import os
import re
from collections import Counter
from pathlib import Path

import matplotlib
import yaml

from compogen.report.figures import style
from compogen.report.page import panel, write_page
from compogen.studies.figures import chart_figure
from compogen.studies.plan import Plan
from compogen.studies.summary import Result, charts, summarise
from compogen.studies.tables import MISSING, chart_table, latex, summary_rows, tidy_rows, write_csv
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
