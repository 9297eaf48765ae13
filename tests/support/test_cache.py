import pytest
import torch

from compogen import CompogenError
from compogen.support.cache import cache_key, cached
from tests.damage import flip


def test_an_entry_is_computed_once_and_again_if_it_is_damaged(tmp_path):
    values = iter(range(9))

    def read():
        return int(cached(tmp_path, cache_key("a"), lambda: {"value": torch.tensor(next(values))})["value"])

    assert [read(), read()] == [0, 0]
    (entry,) = tmp_path.rglob("*.safetensors")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [read(), read()] == [1, 1]
    flip(entry)
    assert [read(), read()] == [2, 2]


def test_keys_tell_apart_how_their_sources_are_divided():
    assert len({cache_key(b"ab", b"c"), cache_key(b"a", b"bc"), cache_key(b"abc")}) == 3


def test_a_cache_that_cannot_be_written_says_how_to_move_it(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(CompogenError, match="COMPOGEN_CACHE"):
        cached(tmp_path / "file", "key", lambda: {"value": torch.ones(1)})
