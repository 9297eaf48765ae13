"""A pretrained model's files, from a folder or the Hub, read as plain data.

A stranger's run chooses the name. Given that name, transformers would follow whatever the files ask for: pickles,
adapters on other models, and kernels to download and run.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor

from compogen.support.errors import CompogenError, counted


def _find(name: str, file: str) -> str | None:
    if Path(file).name != file:
        raise CompogenError(f"{name} names {file!r}, which is outside its folder. Give another checkpoint.")
    if Path(name).is_dir():
        return str(Path(name, file)) if Path(name, file).is_file() else None
    try:
        return huggingface_hub.hf_hub_download(name, file)
    except EntryNotFoundError:
        return None


def _needed(name: str, file: str) -> str:
    if (path := _find(name, file)) is None:
        raise FileNotFoundError(f"It has no {file}, or that cannot be fetched.")
    return path


def read_settings(name: str, file: str, optional: bool = False) -> dict[str, Any]:
    path = _find(name, file) if optional else _needed(name, file)
    return dict(json.loads(Path(path).read_bytes())) if path else {}


def read_weights(name: str, trusted: bool) -> dict[str, Tensor]:
    """From safetensors. Only a `trusted` model may have a PyTorch pickle instead, of which only tensors are read."""
    if path := _find(name, "model.safetensors"):
        return load_file(path)
    if index := read_settings(name, "model.safetensors.index.json", optional=True):
        shards = sorted(set(index["weight_map"].values()))
        return {key: weight for shard in shards for key, weight in load_file(_needed(name, shard)).items()}
    if trusted:
        return dict(torch.load(_needed(name, "pytorch_model.bin"), "cpu", weights_only=True))
    raise FileNotFoundError(
        "It has no model.safetensors. A pickle such as pytorch_model.bin could run code and is never loaded: "
        "if you trust it, convert it with transformers' save_pretrained."
    )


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
