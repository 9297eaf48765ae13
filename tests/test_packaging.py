import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    # A copy, since a build leaves files behind, and would pick up those of an earlier one.
    litter = shutil.ignore_patterns("__pycache__", ".*", "*~")
    package = shutil.copytree(ROOT / "src" / "compogen", tmp_path / "src" / "compogen", ignore=litter)
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)

    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if name.startswith("compogen/")}
    assert held == {path.relative_to(package.parent).as_posix() for path in package.rglob("*") if path.is_file()}
    assert "compogen/report/templates/report.html" in held
