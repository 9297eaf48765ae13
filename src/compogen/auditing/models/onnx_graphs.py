"""Finds the last linear layer in an ONNX graph, and puts another in its place."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import torch

from compogen.auditing.models.interface import Layer

# What may follow the layer. Running the model then shows whether these leave its outputs as they are.
AFTER = ("Softmax", "LogSoftmax", "Sigmoid", "Identity", "Cast", "Dropout", "Reshape", "Flatten", "Squeeze")


class Head(NamedTuple):
    layer: Layer
    features: str  # the names of its input and its output in the graph
    logits: str
    is_gemm: bool
    dtype: np.dtype
    made: frozenset[str]  # every value that belongs to the layer, its weights among them


def find_head(model: Any, output: str) -> Head | None:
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
    return Head(Layer(rows, total), node.input[0], output, node.op_type == "Gemm", weight.dtype, frozenset(made))


def _only_of_head(model: Any, head: Head | None) -> set[str]:
    """An exporter may let equal weights, such as biases of zero, share one tensor."""
    if head is None:
        return set()
    own = set(head.made)
    for node in reversed(model.graph.node):
        if not own.intersection(node.output):
            own -= set(node.input) - {head.logits}
    return own


def fingerprint(model: Any, head: Head | None, output: str) -> str:
    digest, own = hashlib.sha256((head.features if head else output).encode()), _only_of_head(model, head)
    for part in [*model.opset_import, *model.functions, *model.graph.sparse_initializer]:
        digest.update(part.SerializeToString())
    for node in model.graph.node:
        if not own.intersection(node.output):
            digest.update(node.SerializeToString())
    for tensor in model.graph.initializer:
        if tensor.name not in own:
            digest.update(tensor.SerializeToString())
    return digest.hexdigest()[:16]


def with_layer(model: Any, head: Head, layer: Layer) -> Any:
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
