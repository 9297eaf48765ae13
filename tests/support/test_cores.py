import os

import pytest
import torch

from compogen.support import cores
from compogen.support.progress import progress


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_long_work_follows_the_free_cores_and_gives_the_threads_back(four_cores, monkeypatch):
    monkeypatch.setattr(cores, "load", iter([0.1, 1.9, 4.2, 0.7, 3.0]).__next__)
    with progress("work", 5) as advance:
        assert [advance(1) or torch.get_num_threads() for _ in range(5)] == [3, 2, 1, 3, 1]
    assert torch.get_num_threads() == 3


def test_a_count_that_the_user_set_is_kept(four_cores, monkeypatch):
    monkeypatch.setattr(cores, "load", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with cores.sharing_cores() as share:
        share()
        assert torch.get_num_threads() == 3
