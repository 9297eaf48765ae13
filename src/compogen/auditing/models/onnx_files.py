"""An ONNX classifier, run by onnxruntime."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.auditing.models import onnx_graphs
from compogen.auditing.models.checkpoints import MULTI_LABEL, processing, read_processor
from compogen.auditing.models.classes import tidy_names
from compogen.auditing.models.interface import (
    NOT_A_CLASSIFIER,
    HasReading,
    Layer,
    Outputs,
    Reading,
    adding_to,
    find_reading,
    scores_in,
)
from compogen.auditing.models.preprocessing import (
    NORMALISATIONS,
    Preprocessing,
    Stated,
    read_size,
)
from compogen.support.cache import cache_key
from compogen.support.errors import CompogenError, blaming, require
from compogen.support.files import read_json

INPUT_TYPES = {1: np.float32, 2: np.uint8, 10: np.float16, 11: np.float64}  # by their numbers in ONNX
FLOAT_TYPES = (1, 10, 11)
NAME_KEYS = ("names", "classes", "class_names", "labels", "id2label", "categories")
COMPANIONS = ("config.json", "preprocessor_config.json")  # of a model that was exported from transformers
PIXEL_RANGES = {  # of `Image.NominalPixelRange` in ONNX's own metadata
    "nominalrange_0_255": NORMALISATIONS["bytes"],
    "normalized_0_1": NORMALISATIONS["none"],
    "normalized_1_1": NORMALISATIONS["half"],
    "nominalrange_16_235": ((-16 / 219,) * 3, (1 / 219,) * 3),
}
LARGEST_BATCH = 1024
FILE = "model.onnx"


@dataclass(frozen=True)
class Input:
    name: str
    dtype: type[Any]
    batch: int | None  # None where it is free
    channels_last: bool
    grey: bool
    size: tuple[int, int] | None


@dataclass(frozen=True)
class Session:
    name: str
    session: Any
    input: Input
    wanted: list[str]  # the scores, and the features if they were found
    prepare: Preprocessing

    def __call__(self, images: Sequence[Image.Image]) -> tuple[Tensor, Tensor | None]:
        batch = torch.stack([self.prepare(image) for image in images])
        batch = batch.permute(0, 2, 3, 1) if self.input.channels_last else batch
        batch = batch.round() if self.input.dtype is np.uint8 else batch
        size, scores, features = self.input.batch or len(batch), [], []
        for part in batch.split(size):
            filled = part[torch.arange(size) % len(part)].numpy().astype(self.input.dtype, order="C")
            with _failing(f"{self.name} failed on images of {list(filled.shape)}. Check the size that it needs"):
                output, *inputs = self.session.run(self.wanted, {self.input.name: filled})
            scores.append(scores_in(self.name, output, size)[: len(part)])
            features += [torch.tensor(one).float().reshape(size, -1)[: len(part)] for one in inputs if len(one) == size]
        return torch.cat(scores), torch.cat(features) if features else None


@dataclass(frozen=True, eq=False)
class OnnxClassifier(HasReading):
    name: str
    model: Any
    head: onnx_graphs.Head | None
    run: Session
    reading: Reading
    output_names: tuple[str, ...] | None
    companions: dict[str, bytes]
    digest: str  # of the graph below the last layer
    is_identified = takes_threads = True

    @property
    def prepare(self) -> Preprocessing:
        return self.run.prepare

    @property
    def fingerprint(self) -> str:
        return cache_key(self.digest, self.prepare.fingerprint)[:16]

    def prepared_by(self, prepare: Preprocessing) -> "OnnxClassifier":
        return replace(self, run=replace(self.run, prepare=prepare))

    def __call__(self, images: Sequence[Image.Image]) -> Outputs:
        return self.reading(*self.run(images))

    def save(self, folder: Path, layer: Layer) -> str:
        own = self.reading.as_own(layer)
        assert self.head is not None
        files = self.companions | {FILE: onnx_graphs.with_layer(self.model, self.head, own).SerializeToString()}
        with adding_to(folder) as scratch:
            for file, content in files.items():
                (scratch / file).write_bytes(content)
        return f"import onnxruntime\nmodel = onnxruntime.InferenceSession({str(folder.absolute() / FILE)!r})"


@contextmanager
def _failing(message: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnx, onnxruntime and protobuf share no base class for theirs
        raise CompogenError(f"{message}: {' '.join(str(error).split())[:300]}") from error


def open_onnx(path: Path, given: Stated, examples: Sequence[Image.Image], device: torch.device) -> OnnxClassifier:
    onnx, runtime = (require(module, "onnx", "Opening an ONNX file") for module in ("onnx", "onnxruntime"))
    name = str(path)
    if not path.is_file():
        raise CompogenError(f"{path} does not exist. Check its name.")
    with _failing(f"{path} is not a whole ONNX model, with any external data in its folder"):
        model = onnx.load(name, format="protobuf")
    taken, output = _input(name, model), _output(name, model)
    head = onnx_graphs.find_head(model, output)
    wanted = [output] + ([] if head is None else [head.features])
    with _failing(f"onnxruntime cannot open {path}, which must be valid and under 2 GB"):
        session = _start(runtime, model, wanted, device)
    metadata = {entry.key.lower(): entry.value for entry in model.metadata_props}
    exported = _exported_from(path)
    run = Session(name, session, taken, wanted, _preprocessing(name, taken, metadata, exported, given))
    working = run.prepare.at_working_size(lambda one: replace(run, prepare=one)(examples), examples[0].size[::-1])
    run, config = replace(run, prepare=working), read_json(exported / "config.json") if exported else {}
    reading = find_reading(name, *run(examples), None if head is None else head.layer)
    reading = replace(reading, declares_multi_label=config.get("problem_type") == MULTI_LABEL)
    names = next((_listed(metadata[key]) for key in NAME_KEYS if key in metadata), config.get("id2label"))
    files = [exported / file for file in COMPANIONS if (exported / file).is_file()] if exported else []
    names, companions = tidy_names(name, names, reading.width), {file.name: file.read_bytes() for file in files}
    head = None if reading.layer is None else head
    digest = onnx_graphs.fingerprint(model, head, output)
    return OnnxClassifier(name, model, head, run, reading, names, companions, digest)


def _start(runtime: Any, model: Any, wanted: list[str], device: torch.device) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # callers give each core a batch
    options.log_severity_level = 4  # its errors become messages
    cuda = device.type == "cuda" and "CUDAExecutionProvider" in runtime.get_available_providers()
    providers = [("CUDAExecutionProvider", {"device_id": device.index or 0})] * cuda + ["CPUExecutionProvider"]
    own = [output.name for output in model.graph.output]
    for name in wanted:
        if name not in own:
            model.graph.output.add(name=name)
    content = model.SerializeToString()
    del model.graph.output[len(own) :]
    return runtime.InferenceSession(content, options, providers=providers)


def _input(name: str, model: Any) -> Input:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if any(re.search("input_ids|token|^text$", value.name) for value in inputs):
        raise CompogenError(f"{name} takes tokens, so it is a model of text. {NOT_A_CLASSIFIER}")
    if len(inputs) != 1:
        listed = ", ".join(value.name for value in inputs) or "no input"
        raise CompogenError(f"{name} takes {listed}, and not one batch of images. {NOT_A_CLASSIFIER}")
    kind = inputs[0].type.tensor_type
    sides = [side.dim_value if side.dim_value > 0 else None for side in kind.shape.dim] or [None] * 4
    last = sides[-1] in (1, 3) and sides[1 % len(sides)] not in (1, 3)
    if (
        len(sides) != 4
        or kind.elem_type not in INPUT_TYPES
        or sides[3 if last else 1] not in (None, 1, 3)
        or (sides[0] or 1) > LARGEST_BATCH
    ):
        shape = ", ".join(str(side or "any") for side in sides)
        raise CompogenError(
            f"{name} takes [{shape}], and not a batch of images in floats or bytes, as NCHW or NHWC. {NOT_A_CLASSIFIER}"
        )
    height, width, channels = sides[1:] if last else [*sides[2:], sides[1]]
    size = (height, width) if height and width else None
    return Input(inputs[0].name, INPUT_TYPES[kind.elem_type], sides[0], last, channels == 1, size)


def _output(name: str, model: Any) -> str:
    if any("box" in value.name.lower() for value in model.graph.output):
        raise CompogenError(f"{name} returns boxes, so it is a detector. {NOT_A_CLASSIFIER}")
    floats = [value.name for value in model.graph.output if value.type.tensor_type.elem_type in FLOAT_TYPES]
    if not floats:
        raise CompogenError(f"{name} returns no scores. {NOT_A_CLASSIFIER}")
    scores = [output for output in floats if re.search("logit|prob|score|softmax|pred", output.lower())]
    return str((scores or [output for output in floats if not re.search("embed|feat", output.lower())] or floats)[0])


def _exported_from(path: Path) -> Path | None:
    """The folder of the transformers checkpoint that the file came from, which is its own or the one above `onnx`."""
    for folder in [path.parent] + [path.absolute().parent.parent] * (path.absolute().parent.name == "onnx"):
        config = folder / "config.json"
        if config.is_file() and b"ForImageClassification" in config.read_bytes():
            return folder
    return None


def _preprocessing(
    name: str, taken: Input, metadata: dict[str, str], exported: Path | None, given: Stated
) -> Preprocessing:
    """What the input's type and shape fix comes first, then what the user says, and then what the file does."""
    fixed = Stated(taken.size and read_size(taken.size), NORMALISATIONS["bytes"] if taken.dtype is np.uint8 else None)
    if fixed.size and given.size not in (None, fixed.size):
        raise CompogenError(f"{name} takes only images of {fixed.size[0]} x {fixed.size[1]}. Leave the size out.")
    if fixed.normalisation and given.normalisation not in (None, fixed.normalisation):
        raise CompogenError(f"{name} takes only bytes from 0 to 255. Leave the normalisation out.")
    if exported and (processor := read_processor(str(exported.absolute()))) is not None:
        return processing(processor, given, taken.grey)
    mean, deviation = (metadata.get(key, metadata.get(f"image_{key}")) for key in ("mean", "std"))
    layout = metadata.get("image.bitmappixelformat", "").lower()[:3]
    pixel_range = PIXEL_RANGES.get(metadata.get("image.nominalpixelrange", "").lower())
    own = Stated(None, pixel_range, layout if layout in ("rgb", "bgr") else None)
    with blaming(f"In the metadata of {name}"):
        if mean and deviation and not given.normalisation:
            own = Stated.read(normalisation=f"{mean} {deviation}").over(own)
        if metadata.get("author", "").lower() == "ultralytics":
            own = own.over(Stated.read(_listed(metadata.get("imgsz", "[224]")), "none", "rgb", crop=1))
    return fixed.over(given).over(own).preprocessing(taken.grey)


def _listed(text: str) -> Any:
    """Exporters write JSON, Python's `repr`, or plain names on lines or between commas."""
    try:
        found = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text.strip().splitlines() if "\n" in text.strip() else text.split(",")
    return found if isinstance(found, list | tuple | dict) else None
