"""The classifiers that the audit and the repair are measured on.

python -m benchmarks.classifiers DATA OUT [--base NAME]   a ResNet-50, or that base, with a last layer fitted on train
"""

import copy
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import tyro
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from torch import Tensor

from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.viewer import look
from compogen.auditing.models.checkpoints import read_processor
from compogen.auditing.models.networks import Network
from compogen.auditing.models.opening import open_classifier
from compogen.backbones.hub_files import quietly
from compogen.data import Dataset
from compogen.support.devices import choose_device

BASE = "microsoft/resnet-50"
STRENGTHS = np.logspace(-2, 3, 11)  # scikit-learn's C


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


def fit(data: Path, out: Path, /, base: str = BASE, size: int = 224) -> None:
    """Plain logistic regression, with its strength chosen on val."""
    dataset = Dataset(data)
    labelled, network = Labelled(dataset, 2), open_base(base, dataset, size)
    splits = [np.sort(dataset.splits[split]) for split in ("train", "val")]
    train, val = (labelled.classes[part] for part in splits)
    seen, judged = (look(network, "features", dataset.picture, part) for part in splits)
    heads = (LogisticRegression(C=C, max_iter=1000).fit(seen, train) for C in STRENGTHS)
    head = min(heads, key=lambda head: log_loss(val, head.predict_proba(judged)))
    save_model(network, base, head, list(labelled.names), out, size)


if __name__ == "__main__":
    tyro.cli(fit)
