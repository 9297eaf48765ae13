import pytest
import torch


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    # Tiny models gain nothing from threads, and lose much when the machine is busy.
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small labelled dataset, which tests must not change."""
    from compogen.worlds import make

    return make("creatures", tmp_path_factory.mktemp("scenes") / "data", size=300, resolution=16)


@pytest.fixture(scope="session")
def tiny():
    """Settings that shrink any image preset until a whole job takes a moment."""
    return {
        "dim": 12,
        "encoder": {"grid": 4, "width": 8, "depth": 1, "heads": 2, "slot_depth": 1, "hidden": 16},
        "decoder": {"hidden": 16, "width": 8, "heads": 2, "head_dim": 4},
        "training": {"batch": 8},
        "readout_steps": 10,
        "replay": {"steps": 3},
        "search": {"steps": 2, "proposals": 2, "prototypes": 4},
        "published_replay": {"steps": 2},
        "published_search": {"steps": 2},
    }
