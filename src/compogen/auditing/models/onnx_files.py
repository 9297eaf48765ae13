"""An ONNX classifier, run by onnxruntime. Its last linear layer is found in the graph, and replaced there."""

import ast
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from compogen.auditing.models.checkpoints import MULTI_LABEL, processing, read_processor
from compogen.auditing.models.classes import tidy_names
from compogen.auditing.models.interface import (
    NOT_A_CLASSIFIER,
    Classifier,
    Layer,
    Outputs,
    adding_to,
    find_reading,
    scores_in,
)
from compogen.auditing.models.preprocessing import NORMALISATIONS, Preprocessing, Stated, read_size
from compogen.support.errors import CompogenError, blaming
from compogen.support.files import read_json

# What may follow the layer. Running the model then shows whether these leave its outputs as they are.
AFTER = ("Softmax", "LogSoftmax", "Sigmoid", "Identity", "Cast", "Dropout", "Reshape", "Flatten", "Squeeze")


class GraphHead(NamedTuple):
    layer: Layer
    features: str  # the names of its input and its output in the graph
    logits: str
    is_gemm: bool
    dtype: np.dtype
    made: frozenset[str]  # every value that belongs to the layer, its weights among them


def find_head(model: Any, output: str) -> GraphHead | None:
    """A Gemm, or a MatMul with or without an Add, whose weights are constants."""
    from onnx import helper, numpy_helper

    makers = {name: node for node in model.graph.node for name in node.output}
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    made: set[str] = set()

    def settings(node: Any) -> dict[str, Any]:
        return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}

    def constant(name: str) -> np.ndarray | None:
        node, value = makers.get(name), None
        if name in stored:
            value = numpy_helper.to_array(stored[name])
        elif node is not None and node.op_type == "Constant" and "value" in settings(node):
            value = numpy_helper.to_array(settings(node)["value"])
        elif node is not None and node.op_type in ("Identity", "Transpose"):
            value = constant(node.input[0])
            if value is not None and node.op_type == "Transpose":
                value = value.transpose(settings(node).get("perm"))
        if value is not None:
            made.add(name)
        return value

    while output in makers and makers[output].op_type in AFTER:
        output = makers[output].input[0]
    node, biases = makers.get(output), []
    if node is not None and node.op_type == "Add":
        product, added = sorted(node.input, key=lambda name: constant(name) is not None)
        node, biases = makers.get(product), [constant(added)]
        if sum(product in other.input for other in model.graph.node) > 1:
            return None
    if node is None or node.op_type not in ("Gemm", "MatMul"):
        return None
    weight, options = constant(node.input[1]), settings(node)
    for name in filter(None, node.input[2:]):
        biases.append(None if (bias := constant(name)) is None else options.get("beta", 1) * bias)
    if weight is None or weight.ndim != 2 or weight.dtype.kind != "f" or options.get("transA"):
        return None
    rows = torch.tensor(options.get("alpha", 1) * (weight if options.get("transB") else weight.T)).float().contiguous()
    total = torch.zeros(len(rows))
    for bias in biases:
        if bias is None or bias.size not in (1, len(rows)):
            return None
        total += torch.tensor(bias).float().flatten()
    made |= {output, node.output[0]}
    return GraphHead(Layer(rows, total), node.input[0], output, node.op_type == "Gemm", weight.dtype, frozenset(made))


def _only_of_head(model: Any, head: GraphHead | None) -> set[str]:
    """An exporter may let equal weights, such as biases of zero, share one tensor."""
    if head is None:
        return set()
    own = set(head.made)
    for node in reversed(model.graph.node):
        if not own.intersection(node.output):
            own -= set(node.input) - {head.logits}
    return own


def graph_digest(model: Any, head: GraphHead | None, output: str) -> str:
    digest, own = hashlib.sha256((head.features if head else output).encode()), _only_of_head(model, head)
    nodes = [node for node in model.graph.node if not own.intersection(node.output)]
    weights = [tensor for tensor in model.graph.initializer if tensor.name not in own]
    for part in [*model.opset_import, *model.functions, *model.graph.sparse_initializer, *nodes, *weights]:
        digest.update(part.SerializeToString())
    return digest.hexdigest()[:16]


def with_layer(model: Any, head: GraphHead, layer: Layer) -> Any:
    from onnx import helper, numpy_helper

    changed, own = type(model)(), _only_of_head(model, head)
    changed.CopyFrom(model)
    graph = changed.graph
    weight, bias, product = (f"{head.logits}/refitted_{part}" for part in ("weight", "bias", "product"))
    if head.is_gemm:
        new = [helper.make_node("Gemm", [head.features, weight, bias], [head.logits])]
    else:
        new = [
            helper.make_node("MatMul", [head.features, weight], [product]),
            helper.make_node("Add", [product, bias], [head.logits]),
        ]
    del graph.node[:]
    for node in model.graph.node:
        graph.node.extend(new if head.logits in node.output else [] if own.intersection(node.output) else [node])
    for entries in (graph.initializer, graph.input, graph.value_info):
        for index in reversed(range(len(entries))):
            if entries[index].name in own:
                del entries[index]
    for name, values in ((weight, layer.weight.T), (bias, layer.bias)):
        graph.initializer.append(numpy_helper.from_array(values.numpy().astype(head.dtype), name))
    changed.ir_version = max(4, changed.ir_version)  # before that, each weight had to be an input too
    return changed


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

    def __call__(self, prepare: Preprocessing, images: Sequence[Image.Image]) -> tuple[Tensor, Tensor | None]:
        batch = torch.stack([prepare(image) for image in images])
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
class OnnxClassifier(Classifier):
    model: Any
    head: GraphHead | None
    run: Session
    companions: dict[str, bytes]

    @cached_property
    def digest(self) -> str:
        return graph_digest(self.model, self.head, self.run.wanted[0])

    def __call__(self, images: Sequence[Image.Image]) -> Outputs:
        return self.reading(*self.run(self.prepare, images))

    def save(self, folder: Path, layer: Layer) -> str:
        own = self.reading.as_own(layer)
        assert self.head is not None
        files = self.companions | {FILE: with_layer(self.model, self.head, own).SerializeToString()}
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
    import onnx  # slow to load
    import onnxruntime as runtime

    name = str(path)
    if not path.is_file():
        raise CompogenError(f"{path} does not exist. Check its name.")
    with _failing(f"{path} is not a whole ONNX model, with any external data in its folder"):
        model = onnx.load(name, format="protobuf")
    taken, output = _input(name, model), _output(name, model)
    head = find_head(model, output)
    wanted = [output] + ([] if head is None else [head.features])
    with _failing(f"onnxruntime cannot open {path}, which must be valid and under 2 GB"):
        session = _start(runtime, model, wanted, device)
    metadata = {entry.key.lower(): entry.value for entry in model.metadata_props}
    exported = _exported_from(path)
    run, prepare = Session(name, session, taken, wanted), _preprocessing(name, taken, metadata, exported, given)
    prepare = prepare.at_working_size(lambda one: run(one, examples), examples[0].size[::-1])
    config = read_json(exported / "config.json") if exported else {}
    reading = find_reading(name, *run(prepare, examples), None if head is None else head.layer)
    reading = replace(reading, declares_multi_label=config.get("problem_type") == MULTI_LABEL)
    names = next((_listed(metadata[key]) for key in NAME_KEYS if key in metadata), config.get("id2label"))
    files = [exported / file for file in COMPANIONS if (exported / file).is_file()] if exported else []
    names, companions = tidy_names(name, names, reading.width), {file.name: file.read_bytes() for file in files}
    head = None if reading.layer is None else head
    return OnnxClassifier(name, prepare, reading, names, True, True, model, head, run, companions)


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
    takes_images = len(sides) == 4 and sides[3 if last else 1] in (None, 1, 3) and (sides[0] or 1) <= LARGEST_BATCH
    if not takes_images or kind.elem_type not in INPUT_TYPES:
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
