"""Our search against the published one, on a trained model before replay."""

from dataclasses import replace
from functools import partial

import torch

import compogen
from benchmarks.bench import Bench
from benchmarks.measuring import Comparison, Measured, measure
from compogen.data.store.dataset import sample
from compogen.pipeline.scoring.small_images import score
from compogen.runs.folder import Run

IMAGES = 256
LEAST_ACCURACY = 0.95


def search(bench: Bench) -> Comparison:
    if bench.run is None:
        bench = replace(bench, run=bench.new_folder())
        compogen.train("layered", bench.data("creatures"), bench.run, device=str(bench.device))
    model, dataset = compogen.load(bench.run, stage="train", device=str(bench.device)), Run(bench.run).dataset()
    can_search = isinstance(model, compogen.ImageModel) and model.reconstructs
    if not can_search or model.readout is None or not len(dataset.splits["ood"]):
        raise compogen.CompogenError(f"{bench.run} cannot be searched and scored. Give a run of `compogen demo`.")
    images = model.frames(dataset, sample(dataset.splits["ood"], IMAGES))
    parts = images.parts(model.batch)

    def timed(variant: str) -> tuple[Measured, float]:
        found = []

        def infer(chosen: tuple[torch.Tensor, ...]) -> None:
            found[:] = [model.infer(images.inputs(part), images[part], variant) for part in chosen]

        # The published search does the same work for every image, and ours does not.
        few = (partial(infer, (parts[0][:2],)), len(images) / 2) if variant == "published" else None
        measured = measure(partial(infer, parts), bench.device, few)
        return measured, score(model, dataset, images, torch.cat(found)).metrics()["accuracy"][0]

    (ours, accuracy), (published, theirs) = timed("ours"), timed("published")
    note = f"{len(images)} OOD images, {model.config.preset}; accuracy {accuracy:.3f} against {theirs:.3f}"
    fault = None if accuracy >= max(LEAST_ACCURACY, theirs) else f"our accuracy is under {LEAST_ACCURACY} or theirs"
    return Comparison(ours, published, note, fault)
