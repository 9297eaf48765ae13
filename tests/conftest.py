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
        "theory_images": 4,
        "replay": {"steps": 3},
        "search": {"steps": 2, "proposals": 2, "prototypes": 4},
        "published_replay": {"steps": 2},
        "published_search": {"steps": 2},
    }


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("COMPOGEN_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Saves a tiny random model of a family's real class, as its makers publish it, and returns the folder."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    vision = sizes | {"image_size": 32, "patch_size": 4}
    towers = {"vision_config": vision, "text_config": sizes | {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}}

    def save(family):
        config = getattr(transformers, f"{family}Config")(**(towers if family in ("CLIP", "Siglip") else vision))
        folder = tmp_path_factory.mktemp(family)
        getattr(transformers, f"{family}Model")(config).save_pretrained(folder)
        return str(folder)

    return save
