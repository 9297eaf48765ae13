"""The classifiers that the audit and the repair are measured on.

python -m benchmarks.classifiers fit DATA OUT [--rare 0.5]     ResNet-50 with a last layer fitted on train
python -m benchmarks.classifiers ranking DATA OUT [--seed N]   whether the audit ranks models of known bias
"""

import copy
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import tyro
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch import Tensor

import compogen
from compogen.auditing.classifiers.labelled import Labelled, balancing
from compogen.auditing.classifiers.viewer import look
from compogen.auditing.models.checkpoints import read_processor
from compogen.auditing.models.networks import Network
from compogen.auditing.models.opening import open_classifier
from compogen.backbones.hub_files import quietly
from compogen.data import Dataset
from compogen.runs.classifier_record import CONTEXT_GAP, GROUP, TOLERANCE
from compogen.support.devices import choose_device

BASE = "microsoft/resnet-50"
STRENGTHS = np.logspace(-2, 3, 11)  # scikit-learn's C
RARE_SHARES = 0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5


def _thinned(data: Labelled, train: np.ndarray, rare: float, seed: int) -> np.ndarray:
    """The most places in `train` such that that share of each class is off its commonest background."""
    rng, kept = np.random.default_rng(seed), []
    for kind in np.unique(data.classes[train]):
        own = rng.permutation(np.flatnonzero(data.classes[train] == kind))
        is_usual = (behind := data.backgrounds[train[own]]) == np.bincount(behind).argmax()
        total = min(is_usual.sum() / (1 - rare), (~is_usual).sum() / rare if rare else np.inf)
        kept += [own[is_usual][: round(total * (1 - rare))], own[~is_usual][: round(total * rare)]]
    return np.concatenate(kept)


def open_base(base: str, dataset: Dataset, size: int) -> Network:
    """A transformers classifier as it is, or a DINOv2 with an untrained last layer and inputs of that size."""
    with tempfile.TemporaryDirectory() as folder, quietly():
        if "dinov2" in base:
            transformers.AutoModelForImageClassification.from_pretrained(base).save_pretrained(folder)
            _processor(base, size).save_pretrained(folder)
        network = open_classifier(folder if "dinov2" in base else base, dataset, choose_device("auto"))
    assert isinstance(network, Network)
    return network


def _processor(base: str, size: int) -> Any:
    processor = read_processor(base)
    sides = {"size": {"shortest_edge": size * 8 // 7}, "crop_size": {"height": size, "width": size}}
    return type(processor).from_dict(processor.to_dict() | sides) if "dinov2" in base else processor


def fit_head(features: Tensor, classes: np.ndarray) -> LogisticRegression:
    """With little decay, in units of the features' variance."""
    return LogisticRegression(C=100 / float(features.var(dim=0).sum()), max_iter=1000).fit(features, classes)


def save_model(network: Network, base: str, head: LogisticRegression, names: list[str], out: Path, size: int) -> None:
    weight, bias = (torch.tensor(part).float() for part in (head.coef_, head.intercept_))
    if len(weight) == 1:
        weight, bias = (torch.cat([-part, part]) / 2 for part in (weight, bias))
    model, last = copy.deepcopy(network.module).cpu(), torch.nn.Linear(weight.shape[1], len(weight))
    last.load_state_dict({"weight": weight, "bias": bias})
    model.set_submodule(network.head, last)
    model.config.id2label = dict(enumerate(names))
    model.config.label2id = {name: number for number, name in model.config.id2label.items()}
    model.to(memory_format=torch.contiguous_format).save_pretrained(out)
    _processor(base, size).save_pretrained(out)


def fit(data: Path, out: Path, /, rare: float | None = None, seed: int = 0, base: str = BASE, size: int = 224) -> None:
    """Plain logistic regression, with its strength chosen on val. With `rare`, its classes are also weighted alike."""
    dataset = Dataset(data)
    labelled, network = Labelled(dataset, 2), open_base(base, dataset, size)
    splits = [np.sort(dataset.splits[split]) for split in ("train", "val")]
    train, val = (labelled.classes[part] for part in splits)
    seen, judged = (look(network, "features", dataset.picture, part) for part in splits)
    if rare is not None:
        kept = _thinned(labelled, splits[0], rare, seed)
        train, seen = train[kept], seen[kept]
    weighting, weights = (None, None) if rare is None else ("balanced", balancing(val))
    heads = (LogisticRegression(C=C, class_weight=weighting, max_iter=1000).fit(seen, train) for C in STRENGTHS)
    head = min(heads, key=lambda head: log_loss(val, head.predict_proba(judged), sample_weight=weights))
    save_model(network, base, head, list(labelled.names), out, size)


def ranking(data: Path, out: Path, /, seed: int = 0, base: str = BASE) -> None:
    """The context gap reads no group labels. The true gap is the best group's accuracy less the worst's."""
    gaps = []
    for rare in RARE_SHARES:
        fit(data, out / f"model-{rare}", rare, seed, base)
        (audit,) = compogen.audit(out / f"model-{rare}", data, out / f"audit-{rare}", seed=seed)
        groups = [one.value for one in audit.scores if one.method == "classifier" and one.metric.startswith(GROUP)]
        found = audit.score("test", CONTEXT_GAP)
        gaps.append((found.value, max(groups) - min(groups)))
        alarms = f"alarm {found.low > TOLERANCE}, and with groups {audit.leans}"
        print(f"rare {rare}: context gap {found.points}, true gap {gaps[-1][1]:.3f}, {alarms}", flush=True)
    print(f"Spearman {spearmanr(*zip(*gaps, strict=True)).statistic:.3f} over {len(gaps)} models")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"fit": fit, "ranking": ranking})
