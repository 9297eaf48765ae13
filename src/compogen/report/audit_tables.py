"""An audit's scores as lines of text, for the terminal and the page."""

from compogen.runs.audit_record import Audit, Method
from compogen.support.errors import counted

METHODS: tuple[Method, ...] = ("encoder", "untrained", "chance")
HEADLINE = ("accuracy", "accuracy/objects", "accuracy/worst-group", "group-gap", "separability")
PRINTED_FAILURES = 5


def score_lines(audit: Audit) -> list[tuple[str, str, int, list[str]]]:
    """A line for each metric and split: those, the number scored, and a cell for each method."""
    counts = {(score.metric, score.split): score.n for score in audit.scores}
    metrics = list(dict.fromkeys(metric for metric, _ in counts))
    lines = []
    for metric, split in sorted(counts, key=lambda key: metrics.index(key[0])):
        scores = (audit.score(split, metric, method) for method in METHODS)
        cells = [f"{score.value:.3f} ({score.low:.3f}-{score.high:.3f})" if score else "" for score in scores]
        lines.append((metric, split, counts[metric, split], cells))
    return lines


def protocol(audit: Audit) -> str:
    fit, blank = audit.fits["encoder"], audit.fits["untrained"]
    shape = (
        f"one vector of {fit.dim:,}" if audit.features == "flat" else f"{fit.tokens} {audit.features} of {fit.dim:,}"
    )
    heads = fit.head if fit.head == blank.head else f"{fit.head}, and {blank.head} for untrained"
    return (
        f"Features: {shape} values. Head: {heads}, fitted on {counted(audit.config.train_images, 'image')} of train "
        f"and chosen on val. Untrained is {audit.untrained}."
    )


def audit_text(audit: Audit) -> str:
    table = [["", "", "n", *METHODS]]
    table += [[metric, split, f"{n:,}", *cells] for metric, split, n, cells in score_lines(audit) if metric in HEADLINE]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [audit.encoder, audit.verdict, ""]
    lines += ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
    lines += ["", f"Brackets hold 95% intervals. {protocol(audit)}", *audit.notes]
    if audit.failures:
        lines.append("Combinations that fail most:")
    for failure in audit.failures[:PRINTED_FAILURES]:
        instead = f", most often for {failure.instead}" if failure.instead else ""
        lines.append(f"  {failure.combination}: missed in {failure.missed} of {failure.images}{instead}")
    return "\n".join(lines)
