"""Adds to the site what lies outside docs/: the README, the changelog, the examples, the notebooks and the API."""

import importlib
import json
import re
from importlib.util import find_spec
from pathlib import Path

import griffe
import jupytext
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
FROM_ROOT = {"quick-start.md": "README.md", "CHANGELOG.md": "CHANGELOG.md", "CITATION.cff": "CITATION.cff"}
PACKAGES = ["compogen", *(f"compogen.{name}" for name in ("data", "worlds", "inversion", "metrics", "theory"))]


def notebooks():
    return sorted((ROOT / "notebooks").glob("*.py"))


def on_config(config):
    (section,) = [entry for entry in config.nav if "Notebooks" in entry]
    section["Notebooks"] = [f"notebooks/{path.stem}.md" for path in notebooks()]


def on_files(files, config):
    made = {page: (ROOT / name).read_text("utf-8").replace("](docs/", "](") for page, name in FROM_ROOT.items()}
    made |= {f"api/{package.split('.')[-1]}.md": reference(package) for package in PACKAGES}
    made |= {f"examples/{path.name}": path.read_text("utf-8") for path in (ROOT / "examples").glob("*.py")}
    for path in notebooks():
        notebook = jupytext.read(path)
        made[f"notebooks/{path.stem}.ipynb"] = jupytext.writes(notebook, "ipynb")
        made[f"notebooks/{path.stem}.md"] = notebook_page(notebook, path.stem)
    for name, content in made.items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown, **_):
    """Pages link to ../examples and ../notebooks, so that the links also work in a clone."""
    markdown = re.sub(r"\]\(\.\./notebooks/(\w+)\.py\)", r"](notebooks/\1.md)", markdown)
    return markdown.replace("](../examples/", "](examples/")


def notebook_page(notebook, name):
    cells = [one.source if one.cell_type == "markdown" else f"```python\n{one.source}\n```" for one in notebook.cells]
    return "\n\n".join([*cells, f"To run this in Jupyter, download [{name}.ipynb]({name}.ipynb)."])


def reference(package):
    """A page with every name in the package's `__all__`. One that mkdocstrings cannot find fails the build."""
    module = importlib.import_module(package)
    blocks = [f"# {package}", entry(package, members=False, show_root_heading=False, show_root_toc_entry=False)]
    for name in sorted(module.__all__, key=lambda name: (not name[0].islower(), name)):
        path = f"{package}.{name}"
        if find_spec(path):  # a module of the same name would be shown in its place
            path = f"{getattr(module, name).__module__}.{name}"
        # Fields that the class's own docstring describes are not listed a second time.
        described = "Attributes:" in (getattr(module, name).__doc__ or "")
        blocks.append(entry(path, members=public_members(name), show_if_no_docstring=not described))
    return "\n\n".join(blocks)


def public_members(name):
    """Those that the table in api.md promises for this class, or None, which shows all."""
    row = re.search(rf"(?m)^\| `{name}` \|(.*)", (ROOT / "docs" / "api.md").read_text("utf-8"))
    return row and re.findall(r"`(\w+)`", row[1])


def entry(path, **options):
    return f"::: {path}\n    options: {json.dumps(options)}"


class Examples(griffe.Extension):
    """Docstrings say "Example:", and griffe shows `>>>` lines as code only under "Examples:"."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
