import hashlib

import pytest
import torch
from safetensors.torch import load_file

from compogen.support.checksums import read_checksums, recording
from compogen.support.files import write_atomically
from compogen.support.tensor_files import DamagedTensors, load_checked, save_checked
from tests.damage import flip

TENSORS = {"weight": torch.tensor([[1.0, 2]]).T, "empty": torch.zeros(0, 3), "flag": torch.tensor(True)}


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_checked_tensors_are_plain_safetensors(tmp_path):
    save_checked(path := tmp_path / "file", TENSORS, {"note": "zéro " + "0" * 64})
    torch.testing.assert_close(load_file(path), TENSORS)
    tensors, notes, checked = load_checked(path)
    torch.testing.assert_close(tensors, TENSORS)
    assert (notes, checked) == ({"note": "zéro " + "0" * 64}, True)


def test_no_flipped_bit_changes_what_is_loaded(tmp_path):
    save_checked(path := tmp_path / "file", TENSORS, {"step": "25"})
    for at in range(path.stat().st_size):
        flip(path, at, at % 8)
        try:
            tensors, notes, checked = load_checked(path)
        except DamagedTensors:
            pass
        else:  # only the checksum's own name was hit
            torch.testing.assert_close(tensors, TENSORS, rtol=0, atol=0)
            assert not checked and notes.get("step", "25") == "25"
        flip(path, at, at % 8)


def test_only_what_a_block_writes_is_recorded(tmp_path):
    (tmp_path / "output.txt").write_text("redirected")
    with recording(tmp_path):
        (tmp_path / "model").mkdir()
        for name in "kept", "replaced", "removed", "model/inner":
            write_atomically(tmp_path / name, name)
    flip(tmp_path / "kept")
    with pytest.raises(KeyboardInterrupt), recording(tmp_path):
        write_atomically(tmp_path / "replaced", "new")
        (tmp_path / "removed").unlink()
        (tmp_path / "output.txt").write_text("redirected, and growing")
        raise KeyboardInterrupt
    expected = {"kept": sha("kept"), "model/inner": sha("model/inner"), "replaced": sha("new")}
    assert read_checksums(tmp_path) == (expected, True)
