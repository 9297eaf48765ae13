import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from compogen import CompogenError
from compogen.data.io.text_files import read_yaml

DOUBLING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
BAD_YAML = {
    "limit of 20 levels": "a: " + "[" * 500,
    "line 1 .* limit of 20 levels": "a: &a [*a]",
    "limit of 100,000 values": DOUBLING,
    "aliases written out": f"a: &a {'x' * 2000}\nb: [{'*a,' * 1000}]",
    "larger than 1 MiB": "#" * 2**20 + "\na: 1",
    "line 3 .* 'a' is given twice": "a: 1\nb: 2\na: 3",
    "line 2 .* 'b' is given twice": "a: &a {b: 1}\nc: {<<: *a, b: 2, b: 3}",
    "line 2 .* not tabs": "a:\n\tb: 1",
    "python/name": "a: !!python/name:len",
    "invalid literal": "a: !!int b",
    "`name: value` lines": "- 1",
    "line 1": "a: [",
}


@pytest.mark.parametrize("message", BAD_YAML)
def test_yaml_that_is_not_plain_settings_is_refused(tmp_path, message):
    (tmp_path / "bad.yaml").write_text(BAD_YAML[message])
    with pytest.raises(CompogenError, match=rf"bad\.yaml.*{message}"):
        read_yaml(tmp_path / "bad.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_yaml_means_what_was_typed(tmp_path, encoding):
    text = "no: &base {name: Größe, code: 007, day: 2024-13-01}\r\n1.50: {<<: *base, code: 7}\r\n"
    (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
    base = {"name": "Größe", "code": "007", "day": "2024-13-01"}
    assert read_yaml(tmp_path / "a.yaml") == {"no": base, "1.50": base | {"code": 7}}


@pytest.mark.parametrize("name", ["1e3", "0o7", "yes", "y", "007", "089", "1234567890123e45", "0123456789012389"])
def test_a_stored_name_or_hash_stays_text(tmp_path, name):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"names": [name]}))
    assert read_yaml(tmp_path / "config.yaml") == {"names": [name]}


def test_yes_and_no_are_switches(tmp_path):
    (tmp_path / "a.yaml").write_text("lora: yes\nreplay: off\n")
    assert read_yaml(tmp_path / "a.yaml") == {"lora": True, "replay": False}


quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
texts = st.text("01e.-: '\né", max_size=6) | st.sampled_from(
    ["007", "1e5", "null", "no", "<<", "=", "1:30", "2024-01-01"]
)


@quick
@given(st.dictionaries(texts, texts | st.integers() | st.floats(allow_nan=False) | st.lists(texts), max_size=3))
def test_what_a_run_stores_is_read_back_unchanged(tmp_path_factory, values):
    (path := tmp_path_factory.getbasetemp() / "stored.yaml").write_bytes(yaml.safe_dump(values).encode())
    assert read_yaml(path) == values


@quick
@given(st.lists(st.sampled_from([*"[]{},\n\t\0'", "a: ", "- ", "? ", "&a ", "*a ", "<<: ", "!!bool ", "0x_", "1"])))
def test_any_text_gives_settings_or_a_message(tmp_path_factory, parts):
    (path := tmp_path_factory.getbasetemp() / "any.yaml").write_text("b: " + "".join(parts))
    try:
        assert "b" in read_yaml(path)
    except CompogenError as error:
        assert "any.yaml" in str(error)
