"""The figures of reports, in colours that stay apart under colour blindness."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from compogen.metrics.intervals import Z
from compogen.report.tables import Row, method_label
from compogen.runs.report_content import Gallery, Grid, Heatmap

SEEN, UNSEEN, NEITHER = "#4477aa", "#ee7733", "#eeeeee"
_LARGEST = (40, 44, 60)
_SLOTS = np.array(
    [(238, 119, 51), (51, 187, 238), (238, 51, 119), (0, 153, 136), (240, 228, 66), (170, 68, 153), (187, 187, 187)]
)


def paint_masks(masks: np.ndarray) -> np.ndarray:
    """Soft masks [image, slot, H, W] as uint8 pictures. The largest slot, most likely the background, is dark."""
    count, slots = masks.shape[:2]
    largest = masks.sum(axis=(2, 3)).argmax(axis=1)
    palettes = _SLOTS[(np.arange(slots) - (np.arange(slots) > largest[:, None])) % len(_SLOTS)]
    palettes[np.arange(count), largest] = _LARGEST
    return np.einsum("nkhw,nkc->nhwc", masks, palettes).round().clip(0, 255).astype(np.uint8)


SPLIT_TITLES = {"id": "seen combinations (ID)", "ood": "unseen combinations (OOD)", "test": "test"}
LONGEST_LABEL = 18
MOST_TICKS = 64
DPI = 150
# Matplotlib's own font lacks Chinese, Japanese and Korean, among others. These come with Linux, macOS or Windows.
FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "WenQuanYi Micro Hei", "Droid Sans Fallback", "Arial Unicode MS"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
)


@contextmanager
def style() -> Iterator[None]:
    """Draw and render inside this. Users' labels stay text: `$x_1$` is not mathematics."""
    installed = set(fontManager.get_font_names())
    plain = matplotlib.rc_context(
        {
            "text.parse_math": False,
            "text.usetex": False,
            "font.family": ["DejaVu Sans", *(name for name in FALLBACK_FONTS if name in installed)],
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
    )
    with plain, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        yield


def render(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, bbox_inches="tight")
    return buffer.getvalue()


def _shorten(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…"


def score_figure(rows: list[Row], metric: str, title: str) -> Figure:
    scores = [row for row in rows if row["metric"] == metric]
    scores = [row for row in scores if row["split"] != "test"] or scores  # test is the other two together
    methods = list(dict.fromkeys(method_label(row, rows) for row in scores))
    splits = list(dict.fromkeys(row["split"] for row in scores))
    figure = Figure(figsize=(max(5, 1.2 * len(methods) + 2.5), 3.6))
    axes = figure.subplots()
    width = 0.8 / len(splits)
    for index, split in enumerate(splits):
        chosen = [row for row in scores if row["split"] == split]
        places = [methods.index(method_label(row, rows)) + (index + 0.5) * width - 0.4 for row in chosen]
        colour = UNSEEN if split == "ood" else SEEN
        bars = axes.bar(places, [row["value"] for row in chosen], width, color=colour, label=SPLIT_TITLES[split])
        axes.bar_label(bars, fmt="%.3f", fontsize=9, padding=2)
    axes.set_xticks(range(len(methods)), [method.replace(" (", "\n(") for method in methods])
    axes.set(ylim=(0, 1.08), ylabel=title)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure


def coverage_figure(grid: Grid) -> Figure:
    cells = np.where(np.array(grid.train) > 0, 1, np.where(np.array(grid.ood) > 0, 2, 0))
    sides = [(grid.row_title, grid.rows), (grid.column_title, grid.columns)]
    if len(grid.rows) > len(grid.columns):
        cells, sides = cells.T, sides[::-1]
    figure = Figure(figsize=(min(10, 2 + 0.4 * cells.shape[1]), min(10, 1 + 0.3 * cells.shape[0])))
    axes = figure.subplots()
    colours = ListedColormap([NEITHER, SEEN, UNSEEN])
    axes.pcolormesh(cells, cmap=colours, vmin=0, vmax=2, edgecolors="white", linewidth=cells.shape[1] <= MOST_TICKS)
    for axis, (title, names), turn in zip((axes.yaxis, axes.xaxis), sides, (0, 90), strict=True):
        shown = names if len(names) <= MOST_TICKS else []
        axis.set_ticks(np.arange(len(shown)) + 0.5, [_shorten(name) for name in shown], rotation=turn, fontsize=9)
        axis.set_label_text(title)
    axes.set(aspect="equal", frame_on=False, ylim=(cells.shape[0], 0))
    axes.tick_params(length=0)
    keys = [Patch(color=SEEN, label="seen in training"), Patch(color=UNSEEN, label="held out")]
    axes.legend(handles=keys, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return figure


def gallery_figure(gallery: Gallery) -> Figure:
    """Laid out by hand, in inches, so that captions of any height fit under their pictures."""
    strips = [(strip, strip.pictures()) for strip in gallery.strips]
    shape = np.array(strips[0][1][0].shape[:2])
    side = min(max(1.1, shape.max() / DPI), 1.6)  # photographs are shown pixel for pixel
    tile_height, tile_width = side * shape / shape.max()
    heights = [tile_height + 0.1 + 0.15 * max(len(text.splitlines()) for text in strip.captions) for strip, _ in strips]
    width, height = (side + 0.1) * len(strips[0][1]), sum(heights)
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1))  # one for all pictures: each axes costs as much as a small plot
    for row, (strip, pictures) in enumerate(strips):
        top = sum(heights[:row])
        axes.text(-0.05, top + tile_height / 2, strip.label, rotation=90, ha="right", va="center")
        for column, (picture, caption) in enumerate(zip(pictures, strip.captions, strict=True)):
            left, bottom = (side + 0.1) * column, top + tile_height
            axes.imshow(picture, interpolation="nearest", extent=(left, left + tile_width, bottom, top))
            text = "\n".join(map(_shorten, caption.splitlines()))
            axes.text(left + tile_width / 2, bottom + 0.04, text, fontsize=8, ha="center", va="top")
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    return figure


def curves_figure(log: list[Row]) -> Figure:
    stages = list(dict.fromkeys(line["stage"] for line in log))
    figure = Figure(figsize=(3.4 * len(stages) + 0.6, 3.4), layout="constrained")
    for axes, stage in zip(figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
        lines = [line for line in log if line["stage"] == stage]
        for term in [term for term in lines[0] if term not in ("stage", "step")]:
            steps, values = ([line[key] for line in lines] for key in ("step", term))
            axes.plot(steps, values, label=term, marker="o" if len(lines) < 5 else "")
        low, high = axes.dataLim.intervaly
        axes.set(title=stage, xlabel="step", yscale="log" if 0 < 100 * low < high else "linear")
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.legend(frameon=False, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.25), ncols=3)
    return figure


# The report's figures and headline for a run on videos.
BASELINE_COLOURS = {
    "no-dynamics": UNSEEN,
    "constant-velocity": "#cc3311",
    "untrained": "#999999",
    "frozen-features": "#555555",
    "frozen-mean": "#777777",
}
MODEL_COLOURS = SEEN, "#228833", "#aa3377", "#33bbee"
RANKINGS = {"hits@1/": "hits@1", "mrr/": "mean reciprocal rank"}
CONTROL = "separability/control"
MOST_GROUPS_NAMED = 16
FILM_WIDTH, LABEL_WIDTH, CAPTION_HEIGHT, GAP = 960, 90, 28, 6
FRAME_MILLISECONDS, END_MILLISECONDS = 450, 1200


def _step(row: Row) -> int | None:
    """The horizon in a metric such as `hits@1/10`."""
    name, _, step = row["metric"].rpartition("/")
    return int(step) if name and step.isdigit() else None


def without_inner_horizons(rows: list[Row]) -> list[Row]:
    """A table has room for the first and last horizons. The figure shows the others."""
    last = max((_step(row) or 1 for row in rows), default=1)
    return [row for row in rows if _step(row) in (None, 1, last)]


def headline_metrics(rows: list[Row]) -> tuple[str, ...]:
    last = max((_step(row) or 1 for row in rows), default=1)
    if any(row["metric"] == "position-error/1" for row in rows):
        return f"position-error/{last}", f"hits@1/{last}", "separability", CONTROL, "video-mbo", "video-fg-ari"
    return "hits@1/1", f"hits@1/{last}", f"mrr/{last}", "separability", "recoverability/worst", "ssim", "lpips"


def video_headline(rows: list[Row]) -> str | None:
    seen, unseen = (
        {(row["method"], row["metric"]): row for row in rows if (row["split"] == "ood") == is_unseen}
        for is_unseen in (False, True)
    )
    last = max((_step(row) or 1 for row in rows), default=1)
    own, hits, position = rows[0]["method"] if rows else None, f"hits@1/{last}", f"position-error/{last}"
    sentences = []
    if (own, position) in seen:
        ours, still, steady = (seen[one, position]["value"] for one in (own, "no-dynamics", "constant-velocity"))
        sentences.append(
            f"At step {last} an object is forecast {ours:.1f} px from where the model's own track finds it, against "
            f"{still:.1f} with no dynamics and {steady:.1f} at constant velocity."
        )
    if (own, hits) in seen:
        sentences.append(
            f"At step {last} the prediction is nearest to the true frame in {seen[own, hits]['value']:.1%} "
            f"of held-out clips, against {seen['no-dynamics', hits]['value']:.1%} with no dynamics."
        )
    if (own, hits) in unseen:
        sentences.append(f"On combinations never seen in training, it is nearest in {unseen[own, hits]['value']:.1%}.")
    if (own, "separability") in seen:
        sentences.append(
            f"A linear probe names the object that changed in {seen[own, 'separability']['value']:.1%} of pairs, "
            f"against {seen['untrained', 'separability']['value']:.1%} before training."
        )
    if ("cwm", CONTROL) in seen:
        sentences.append(_separability_answer(seen))
    return " ".join(sentences) or None


def _separability_answer(rows: dict[tuple[str, str], Row]) -> str:
    """Saanum et al.'s question, asked of composed pairs."""
    own, untrained, frozen = (rows[method, "separability"] for method in ("cwm", "untrained", "frozen-features"))
    answers = []
    for rival, name in (untrained, "an untrained head"), (frozen, "the frozen features"):
        gap = own["value"] - rival["value"]
        noise = Z * math.sqrt(sum(row["value"] * (1 - row["value"]) / row["n"] for row in (own, rival)))
        relation = "about as separable as" if abs(gap) <= noise else f"{'more' if gap > 0 else 'less'} separable than"
        answers.append(f"{relation} {name} ({rival['value']:.1%})")
    return (
        f"A linear probe on the next-state code names the object that moved in {own['value']:.1%} of pairs, and "
        f"in {rows['cwm', CONTROL]['value']:.1%} of the control's. The code is {', and '.join(answers)}."
    )


def _by_split(rows: list[Row]) -> dict[str, list[Row]]:
    """By the split's title, which is empty where there is only one."""
    splits = list(dict.fromkeys(row["split"] for row in rows))
    return {SPLIT_TITLES[split] * (len(splits) > 1): [row for row in rows if row["split"] == split] for split in splits}


def _colours(rows: list[Row]) -> dict[str, str]:
    models = dict.fromkeys(row["method"] for row in rows if row["method"] not in BASELINE_COLOURS)
    return dict(zip(models, cycle(MODEL_COLOURS))) | BASELINE_COLOURS


def horizon_figure(rows: list[Row], titles: dict[str, str] = RANKINGS, top: float | None = 1) -> Figure:
    """A panel for each of the `titles`, by the start of their metrics' names."""
    colours, splits = _colours(rows), _by_split([row for row in rows if row["metric"].startswith(tuple(titles))])
    figure = Figure(figsize=(3.6 + 2.4 * len(titles), 0.4 + 3 * len(splits)), layout="constrained")
    grid = figure.subplots(len(splits), len(titles), sharey=True, squeeze=False)
    for panels, (split, scored) in zip(grid, splits.items(), strict=True):
        for axes, (metric, title) in zip(panels, titles.items(), strict=True):
            scores = [row for row in scored if row["metric"].startswith(metric)]
            for method in dict.fromkeys(row["method"] for row in scores):
                line = [row for row in scores if row["method"] == method]
                steps, values = [_step(row) for row in line], [row["value"] for row in line]
                axes.plot(steps, values, "o-", color=colours[method], label=method_label(line[0], rows))
            axes.set(xlabel="steps predicted", ylabel=title)
            axes.set_title(split, fontsize=10)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    grid[0, 0].set_ylim((-0.03 * top, 1.03 * top) if top else (0, None))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def separability_figure(rows: list[Row]) -> Figure:
    splits, colours = _by_split([row for row in rows if row["metric"] == "separability"]), _colours(rows)
    if controls := [row for row in rows if row["metric"] == CONTROL]:
        splits = {"pasted objects": splits[""], "control: their outlines, filled with ground": controls}
    figure = Figure(figsize=(6, sum(1.2 + 0.35 * len(scores) for scores in splits.values())), layout="constrained")
    grid = figure.subplots(len(splits), squeeze=False)[:, 0]
    for axes, (split, scores) in zip(grid, splits.items(), strict=True):
        labels, values = [method_label(row, rows) for row in scores], [row["value"] for row in scores]
        shades = [*(colours[row["method"]] for row in scores), "#dddddd"]
        bars = axes.barh([*labels, "chance"], [*values, scores[0]["chance"]], color=shades)
        axes.bar_label(bars, fmt="%.3f", fontsize=9, padding=3)
        axes.set(xlim=(0, 1.1), xlabel="accuracy of the probe")
        axes.set_title(split, fontsize=10)
        axes.invert_yaxis()
    return figure


def similarity_figure(heatmaps: list[Heatmap]) -> Figure:
    figure = Figure(figsize=(4.6 * len(heatmaps) + 0.8, 3.9), layout="constrained")
    for axes, heatmap in zip(figure.subplots(1, len(heatmaps), squeeze=False)[0], heatmaps, strict=True):
        image = axes.imshow(heatmap.values(), vmin=0, vmax=1, cmap=matplotlib.colormaps["viridis"])
        middles = np.cumsum(heatmap.sizes) - np.array(heatmap.sizes) / 2 - 0.5
        named = len(middles) if len(middles) <= MOST_GROUPS_NAMED else 0
        axes.set_yticks(middles[:named], heatmap.labels[:named], fontsize=9)
        axes.set(xticks=[], frame_on=False)
        axes.set_title(heatmap.title, fontsize=10)
        axes.tick_params(length=0)
    figure.colorbar(image, label="cosine similarity", shrink=0.85)
    return figure


def animation(film: Gallery) -> bytes:
    """A GIF whose frame t shows picture t of each strip, one above the other."""
    reels = [strip.pictures() for strip in film.strips]
    height, width = reels[0][0].shape[:2]
    zoom = max(1, min(FILM_WIDTH // width, 200 // height))
    pitch, font, frames = zoom * height + GAP, ImageFont.load_default(16), []
    for time, caption in enumerate(film.strips[0].captions):
        frame = Image.new("RGB", (LABEL_WIDTH + zoom * width, CAPTION_HEIGHT + len(reels) * pitch), "white")
        pen = ImageDraw.Draw(frame)
        pen.text((LABEL_WIDTH + zoom, 4), caption, fill="black", font=font)
        for row, (strip, reel) in enumerate(zip(film.strips, reels, strict=True)):
            top = CAPTION_HEIGHT + row * pitch
            pen.text((0, top + zoom * height // 2 - 10), strip.label, fill="black", font=font)
            frame.paste(Image.fromarray(reel[time].repeat(zoom, axis=0).repeat(zoom, axis=1)), (LABEL_WIDTH, top))
        frames.append(frame)
    # One palette for all frames, or still things would flicker.
    palette = Image.fromarray(np.concatenate([np.asarray(frame) for frame in frames])).quantize()
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    buffer, durations = io.BytesIO(), [*(len(frames) - 1) * [FRAME_MILLISECONDS], END_MILLISECONDS]
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return buffer.getvalue()
