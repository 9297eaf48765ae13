import pytest

from compogen import CompogenError
from compogen.data.io.text_files import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["é", "猫 \ufffd\r\n"])
def test_a_byte_order_mark_names_the_encoding(tmp_path, text, encoding):
    (tmp_path / "a.csv").write_bytes(f"\ufeff{text}".encode(encoding))
    assert read_text(tmp_path / "a.csv", "CSV", 100) == text


def test_an_empty_file_is_empty_text(tmp_path):
    (tmp_path / "a.csv").touch()
    assert read_text(tmp_path / "a.csv", "CSV", 100) == ""


@pytest.mark.parametrize("content", ["a、b".encode("shift-jis"), "ab".encode("utf-16-le"), "ab".encode("utf-16")[:-1]])
def test_other_bytes_are_refused_and_never_guessed_at(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(CompogenError, match=r"a\.csv is not text.*Save it as CSV"):
        read_text(tmp_path / "a.csv", "CSV", 100)
