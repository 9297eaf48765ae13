import threading

import pytest
import torch

from compogen.support.threads import in_threads


@pytest.mark.parametrize("has_mps", [False, True])
def test_only_the_callers_thread_works_where_there_is_an_apple_gpu(has_mps, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    found = in_threads(lambda item: (item, threading.get_ident(), torch.is_grad_enabled()), range(20), workers=8)
    items, threads, gradients = zip(*found, strict=True)
    assert items == tuple(range(20)) and not any(gradients)
    assert {thread == threading.get_ident() for thread in threads} == {has_mps}
