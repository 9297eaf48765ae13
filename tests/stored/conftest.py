import shutil
from pathlib import Path

import pytest

from tests.stored.cases import ROOT

pytest.register_assert_rewrite("tests.stored.comparing")


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The release's archive, which tests must not change. Its runs have moved, so must find their data beside them."""
    root = tmp_path_factory.mktemp("release").resolve()
    shutil.unpack_archive(Path(__file__).with_name("format1") / "release.tar.xz", root, filter="data")
    for path in root.rglob("config.yaml"):
        # A backbone and a frozen run are named by absolute paths, and are not looked for elsewhere.
        text = path.read_text("utf-8")
        for field in "base", "frozen":
            text = text.replace(f"{field}: {ROOT}", f"{field}: {root.as_posix()}")
        path.write_text(text, "utf-8")
    return root


@pytest.fixture
def copied(release, tmp_path):
    """Copies a folder of the archive, to be written to."""

    def copy(folder):
        shutil.copytree(release / folder, tmp_path / folder)
        (tmp_path / "data").symlink_to(release / "data")
        return tmp_path / folder

    return copy
