"""The images in the report of a classifier's audit or repair."""

from collections.abc import Sequence

import numpy as np

from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.swaps import Clusters, Swaps
from compogen.auditing.classifiers.viewer import Viewer, real
from compogen.compositing.scenes import Recipe
from compogen.pipeline.scoring.photos import COLUMNS, even_steps, strip_of
from compogen.runs.classifier_record import Shortcut
from compogen.runs.report_content import Gallery, Strip

SHOWN_SHORTCUTS = 6
Answers = dict[str, np.ndarray]  # the classes given to the scenes of the tested objects, by their kind of `Recipe`


def _strip(viewer: Viewer, label: str, scenes: Sequence[Recipe], captions: list[str] | None = None) -> Strip:
    return strip_of(label, [viewer.image(scene) for scene in scenes], captions)


def _said(data: Labelled, answers: np.ndarray, truth: np.ndarray) -> list[str]:
    return [data.names[one] + "\n(wrong)" * int(one != true) for one, true in zip(answers, truth, strict=True)]


def _swapped(sources: np.ndarray, backgrounds: np.ndarray) -> list[Recipe]:
    return [Recipe("swapped", *pair) for pair in zip(sources.tolist(), backgrounds.tolist(), strict=True)]


def conditions_gallery(viewer: Viewer, data: Labelled, swaps: Swaps, answers: Answers) -> Gallery:
    shown = swaps.classes.argsort(kind="stable")[even_steps(len(swaps.objects))]
    objects, first = swaps.objects[shown], answers["swapped"].reshape(swaps.backgrounds.shape)[:, :, 0]
    conditions = {
        "unedited": (real(objects), answers["real"]),
        "own class's place": (_swapped(objects, swaps.backgrounds[shown, 0, 0]), first[:, 0]),
        "another's place": (_swapped(objects, swaps.backgrounds[shown, 1, 0]), first[:, 1]),
        "object alone": ([Recipe("object", index) for index in objects.tolist()], answers["object"]),
        "background alone": ([Recipe("background", index) for index in objects.tolist()], answers["background"]),
    }
    strips = [
        _strip(viewer, label, scenes, _said(data, given[shown], swaps.classes[shown]))
        for label, (scenes, given) in conditions.items()
    ]
    text = "Images at even steps through those tested, with its answers. Where the cut-outs are bad, so is the test."
    return Gallery(title="What the classifier was shown", text=text, strips=strips)


def shortcut_galleries(
    viewer: Viewer, data: Labelled, swaps: Swaps, answers: Answers, clusters: Clusters, shortcuts: list[Shortcut]
) -> list[Gallery]:
    """The flips of each shortcut, or where there is none, any flips."""
    moved = answers["swapped"].reshape(swaps.backgrounds.shape)[:, 1]
    flipped = (answers["real"] == swaps.classes)[:, None] & (moved != swaps.classes[:, None])

    def flips(chosen: np.ndarray) -> list[Strip]:
        if not len(rows := np.flatnonzero(chosen.any(axis=1))):
            return []
        rows = rows[even_steps(len(rows))]
        places, objects, truth = chosen[rows].argmax(axis=1), swaps.objects[rows], swaps.classes[rows]
        scenes = _swapped(objects, swaps.backgrounds[rows, 1, places])
        return [
            _strip(viewer, "photograph", real(objects), _said(data, truth, truth)),
            _strip(viewer, "moved", scenes, _said(data, moved[rows, places], truth)),
        ]

    galleries = []
    for shortcut in shortcuts[:SHOWN_SHORTCUTS]:
        members, label = clusters[shortcut.kind - 1], f"cluster {shortcut.kind}"
        places = _strip(viewer, label, [Recipe("background", one) for one in members[:COLUMNS].tolist()])
        there = np.isin(swaps.backgrounds[:, 1], members) & (moved == data.names.index(shortcut.name))
        text = (
            f"On backgrounds like these, the share of other classes' objects that are called {shortcut.name} rises by "
            f"{shortcut.rise.points}, over {shortcut.rise.n:,} objects."
        )
        title = f"{shortcut.name} leans on backgrounds of {label}"
        galleries.append(Gallery(title=title, text=text, strips=[places, *flips(flipped & there)]))
    if not galleries and flipped.any():
        text = "Named rightly as they are, and wrongly on another class's background. No cluster of them stands out."
        galleries.append(Gallery(title="Predictions that flip", text=text, strips=flips(flipped)))
    return galleries


def replay_gallery(viewer: Viewer, scenes: Sequence[Recipe]) -> Gallery:
    places = np.random.default_rng(0).permutation(len(scenes))  # classes take turns, so even steps could show one
    shown = [scenes[place] for place in places[even_steps(len(scenes))]]
    strips = [
        _strip(viewer, "object from", [Recipe("real", scene.source) for scene in shown]),
        _strip(viewer, "background from", [Recipe("real", scene.background) for scene in shown]),
        _strip(viewer, "replayed", shown),
    ]
    text = "Some of the scenes that the repair was fitted on. A bad cut-out here teaches the wrong thing."
    return Gallery(title="Replayed scenes", text=text, strips=strips)


def change_galleries(viewer: Viewer, data: Labelled, before: np.ndarray, after: np.ndarray) -> list[Gallery]:
    truth, galleries = data.classes[data.test], []
    changes = {"Mended": (before != truth) & (after == truth), "Broken": (before == truth) & (after != truth)}
    for title, changed in changes.items():
        if len(rows := np.flatnonzero(changed)):
            shown = rows[even_steps(len(rows))]
            captions = [f"{data.names[before[row]]}\nnow {data.names[after[row]]}" for row in shown]
            text = f"{len(rows):,} of {len(truth):,} test images were {title.lower()} by the repair."
            strip = _strip(viewer, "", real(data.test[shown]), captions)
            galleries.append(Gallery(title=title, text=text, strips=[strip]))
    return galleries
