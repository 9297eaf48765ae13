import warnings
from collections import Counter

import pytest
import torch

from compogen.inversion.searching import Descent
from compogen.training.capture import Graph
from compogen.training.loop import Step


@pytest.fixture(scope="session", autouse=True)
def _card():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA card")


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setenv("COMPOGEN_FLOAT32", "1")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def strict(monkeypatch):
    """Fail on a step or search iteration that waits for the card or is not captured. Counts replays by title.

    The very first of each is let off, since it may upload data.
    """
    replays = Counter()

    def without_waiting(method):
        def call(self, *arguments):
            with warnings.catch_warnings(action="ignore"):
                torch.cuda.set_sync_debug_mode("error" if self.graph._calls else "default")
            try:
                method(self, *arguments)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            replays[self.graph._title] += self.graph.captured

        return call

    monkeypatch.setattr(Step, "__call__", without_waiting(Step.__call__))
    monkeypatch.setattr(Descent, "step", without_waiting(Descent.step))
    monkeypatch.setattr(Graph, "_stay_eager", lambda self, cause: pytest.fail(f"{self._title} is eager: {cause}"))
    return replays
