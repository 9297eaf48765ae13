"""A pretrained model's files, from a folder or the Hub, read as plain data.

A stranger's run chooses the name. Given that name, transformers would follow whatever the files ask for: pickles,
adapters on other models, and kernels to download and run.
"""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError, RevisionNotFoundError
from safetensors.torch import load_file
from torch import Tensor

from compogen.support.errors import CompogenError, counted
from compogen.support.processes import holding

CONFIG, PICKLE = "config.json", "pytorch_model.bin"
# The defaults never follow their repositories, since runs of the first releases recorded no revision.
DEFAULT_REVISIONS = {
    "facebook/dinov2-with-registers-small": "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
}
_revisions: ContextVar[dict[str, str]] = ContextVar("revisions")


def at_revisions(revisions: dict[str, str]) -> AbstractContextManager[None]:
    """Inside the block, Hub models are read at these commits. Those of any others that are read are added."""
    return holding(_revisions, revisions)


def pinned(name: str) -> str:
    """`owner/model@commit`, which names the files that `name` gives now, whatever becomes of the repository."""
    if Path(name).is_dir() or "@" in name:
        return name
    wanted = _revisions.get({}).get(name) or DEFAULT_REVISIONS.get(name)
    path = None
    # A commit can be deleted, or missing from an offline cache. The latest may have the same weights, and runs check.
    with suppress(ConnectionError, RevisionNotFoundError):
        path = wanted and _download(name, wanted, CONFIG)
    if not (path := path or _download(name, "main", CONFIG)):
        raise FileNotFoundError(f"It has no {CONFIG}.")
    commit = _revisions.get({})[name] = Path(path).parent.name
    return f"{name}@{commit}"


def find_file(name: str, file: str) -> str | None:
    """None only where the model is known to have no such file."""
    if Path(file).name != file:
        raise CompogenError(f"{name} names {file!r}, which is outside its folder. Give another checkpoint.")
    if Path(name).is_dir():
        return str(Path(name, file)) if Path(name, file).is_file() else None
    repository, _, revision = pinned(name).partition("@")
    return None if _is_known_to_lack(repository, revision, file) else _download(repository, revision, file)


def _download(repository: str, revision: str, file: str) -> str | None:
    try:
        return huggingface_hub.hf_hub_download(repository, file, revision=revision)
    except LocalEntryNotFoundError as error:
        if getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404:  # as a mirror says it
            return None
        raise ConnectionError(f"The Hub could not be asked for its {file}, which is not in the cache.") from error
    except EntryNotFoundError:
        return None


def _is_known_to_lack(repository: str, revision: str, file: str) -> bool:
    """The Hub's cache notes each file that was asked for in vain, and lists those of a whole download."""
    with suppress(Exception):  # there is no such list, as there never is under older versions of huggingface_hub
        return file not in [entry.path for entry in huggingface_hub.get_cached_repo_tree(repository, revision=revision)]
    noted = huggingface_hub.try_to_load_from_cache(repository, file, revision=revision)
    return noted is huggingface_hub._CACHED_NO_EXIST


def _needed(name: str, file: str) -> str:
    if (path := find_file(name, file)) is None:
        raise FileNotFoundError(f"It has no {file}.")
    return path


def read_settings(name: str, file: str, optional: bool = False) -> dict[str, Any]:
    path = find_file(name, file) if optional else _needed(name, file)
    return dict(json.loads(Path(path).read_bytes())) if path else {}


def read_weights(name: str, trusted: bool) -> dict[str, Tensor]:
    """From safetensors. Only a `trusted` model may have a PyTorch pickle instead, of which only tensors are read."""
    name, unreachable = pinned(name), None
    for file in "model.safetensors", "model.safetensors.index.json", *[PICKLE] * trusted:
        try:
            path = _trusted_pickle(name) if file == PICKLE else find_file(name, file)
        except ConnectionError as error:  # the next kind of file may be in the cache
            path, unreachable = None, unreachable or error
        if path and file == PICKLE:
            return dict(torch.load(path, "cpu", weights_only=True))
        if path and file.endswith(".json"):
            shards = sorted(set(read_settings(name, file)["weight_map"].values()))
            return {key: weight for shard in shards for key, weight in load_file(_needed(name, shard)).items()}
        if path:
            return load_file(path)
    raise unreachable or FileNotFoundError(
        "It has no model.safetensors. A pickle such as pytorch_model.bin could run code and is never loaded: "
        "if you trust it, convert it with transformers' save_pretrained."
    )


def _trusted_pickle(name: str) -> str | None:
    """Anyone can add a commit to a repository, in a pull request, so a pickle is fetched from its main branch alone."""
    repository, _, revision = name.partition("@")
    cached = huggingface_hub.try_to_load_from_cache(repository, PICKLE, revision=revision)
    return cached if isinstance(cached, str) else _download(repository, "main", PICKLE)


def could_be_checkpoint(name: str) -> bool:
    return Path(name).is_dir() or (name.count("/") == 1 and not name.startswith(("/", ".")))


@contextmanager
def quietly() -> Iterator[Any]:
    """Gives transformers, which would otherwise draw bars and list the unused text tower of an image-text model."""
    import transformers  # slow to import

    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


@contextmanager
def loading(name: str) -> Iterator[Any]:
    """`reading`, which gives transformers."""
    with reading(name), quietly() as transformers:
        yield transformers


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Any failure to read the checkpoint becomes a message."""
    try:
        yield
    except CompogenError:
        raise
    except Exception as error:  # transformers, the Hub and safetensors share no base class for theirs
        cause = str(error).strip().partition("\n")[0]
        raise CompogenError(f"The weights of {name} could not be loaded. Check the name or folder. {cause}") from error


def architecture(config_class: Any, stored: dict[str, Any]) -> Any:
    """Only the class's own fields, at any depth. Others, such as `attn_implementation`, can name code to fetch."""
    return config_class(**_own_fields(config_class, stored))


def _own_fields(config_class: Any, stored: dict[str, Any]) -> dict[str, Any]:
    known = {field for field in config_class().to_dict() if not field.startswith("_")} - {"model_type"}
    inner = config_class.sub_configs
    return {
        field: _own_fields(inner[field], value) if field in inner and isinstance(value, dict) else value
        for field, value in stored.items()
        if field in known
    }


def with_weights(name: str, model_class: Any, config: Any, weights: dict[str, Tensor], **options: Any) -> Any:
    """The model in float32 and in eval mode. No weight of it is left at random."""
    model, loaded = model_class.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True, **options
    )
    if missing := sorted(loaded["missing_keys"]):
        raise CompogenError(
            f"{name} lacks {counted(len(missing), 'weight')}, such as {missing[0]}. Give a complete checkpoint."
        )
    return model.float().eval()
