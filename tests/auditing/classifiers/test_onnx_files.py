import json

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from compogen import CompogenError
from compogen.auditing.models.lora import adapted

pytest.importorskip("onnxruntime")
node, value = onnx.helper.make_node, onnx.helper.make_tensor_value_info

WEIGHT, BIAS = np.float32([[3, -2], [-1, 2], [0, 1]]), np.float32([0.5, -0.25])
WEIGHTS = {"w": WEIGHT, "wt": WEIGHT.T, "b": BIAS, "one": WEIGHT[:, 1:] - WEIGHT[:, :1], "shift": np.float32([-0.75])}
HEADS = {
    "gemm": [node("Gemm", ["f", "wt", "b"], ["y"], transB=1)],
    "softmax": [node("MatMul", ["f", "w"], ["p"]), node("Add", ["b", "p"], ["z"]), node("Softmax", ["z"], ["y"])],
    "sigmoid": [node("Gemm", ["f", "one", "shift"], ["z"]), node("Sigmoid", ["z"], ["y"])],
    "shared": [  # the bias also serves the layer before, to no effect
        node("Sub", ["b", "b"], ["zeros"]),
        node("ReduceSum", ["zeros"], ["zero"]),
        node("Add", ["f", "zero"], ["g"]),
        node("Identity", ["b"], ["same"]),
        node("Transpose", ["wt"], ["turned"]),
        node("Gemm", ["g", "turned", "same"], ["y"]),
    ],
    "bent": [node("Gemm", ["f", "w", "b"], ["z"]), node("Tanh", ["z"], ["t"]), node("Softmax", ["t"], ["y"])],
}


def write(path, head="gemm", shape=("n", 3, 8, 8), kind=1, metadata=None, source="x", others=(), **options):
    """A linear layer on the picture's mean colour."""
    nodes = [
        node("Cast", [source], ["floats"], to=1),
        node("ReduceMean", ["floats"], ["f"], axes=[1, 2] if shape[-1] == 3 else [2, 3], keepdims=0),
        *HEADS[head],
    ]
    used = {name for one in nodes for name in one.input}
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in WEIGHTS.items() if name in used]
    outputs = [value(name, 1, ["n", "k"]) for name in (*others, "y")]
    graph = onnx.helper.make_graph(nodes, "tiny", [value(source, kind, shape)], outputs, weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8)
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path, **options)
    return path


def colours(pictures):
    return torch.tensor(np.float32([np.mean(picture.resize((8, 8), 2), (0, 1)) / 255 for picture in pictures]))


@pytest.mark.parametrize(
    ("head", "shape", "options"),
    [
        ("gemm", ("n", 3, 8, 8), {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}),
        ("softmax", (2, 8, 8, 3), {}),
        ("sigmoid", (1, 3, 8, 8), {}),
        ("shared", ("n", "c", "h", "w"), {}),
    ],
)
def test_a_file_runs_and_is_saved_with_a_new_layer(head, shape, options, tmp_path, opened, pictures, another, agree):
    classifier = opened(write(tmp_path / "own.onnx", head, shape, **options), size=8, normalisation="none")
    logits, features = classifier(pictures)
    torch.testing.assert_close(features, colours(pictures))
    agree(logits, features @ torch.tensor(WEIGHT) + torch.tensor(BIAS))
    agree(classifier.layer.logits(features), logits)

    layer, loaded = another(classifier.layer), {}
    exec(classifier.save(tmp_path / "new", layer), loaded)
    onnx.checker.check_model(tmp_path / "new" / "model.onnx")
    assert [output.name for output in loaded["model"].get_outputs()] == ["y"]
    again = opened(tmp_path / "new" / "model.onnx", size=8, normalisation="none")
    agree(again(pictures).logits, layer.logits(features))
    assert again.fingerprint == classifier.fingerprint


def test_probabilities_without_a_last_layer_become_logarithms(tmp_path, opened, pictures):
    classifier = opened(write(tmp_path / "own.onnx", "bent"), normalisation="none")
    expected = (colours(pictures) @ torch.tensor(WEIGHT) + torch.tensor(BIAS)).tanh().log_softmax(1)
    torch.testing.assert_close(classifier(pictures).logits, expected)
    assert classifier.layer is None
    with pytest.raises(CompogenError, match="no last layer"):
        classifier.reading.required_layer()
    with pytest.raises(CompogenError, match="LoRA needs a torch model"):
        adapted(classifier, None)


def test_a_model_of_bytes_gets_bytes(tmp_path, opened, pictures):
    classifier = opened(write(tmp_path / "own.onnx", shape=(1, 8, 8, 3), kind=2))
    torch.testing.assert_close(classifier(pictures).features, 255 * colours(pictures))


@pytest.mark.parametrize("names", ["{0: 'dog', 1: 'cat'}", '["dog", "cat"]', '{"cat": 1, "dog": 0}', "dog, cat"])
def test_metadata_gives_names_and_normalisation(names, tmp_path, opened, pictures):
    classifier = opened(write(tmp_path / "own.onnx", metadata={"names": names, "mean": "[0.5]", "std": "0.25"}))
    assert classifier.output_names == ("dog", "cat")
    torch.testing.assert_close(classifier(pictures).features, 4 * colours(pictures) - 2)


@pytest.mark.parametrize(
    ("metadata", "given", "expected"),
    [
        ({"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"}, {}, [0, 51, 255]),
        ({"Image.BitmapPixelFormat": "Rgb8", "Image.NominalPixelRange": "Normalized_1_1"}, {}, [1, -0.6, -1]),
        ({"author": "Ultralytics", "imgsz": "[8, 8]"}, {}, [1, 0.2, 0]),
        ({"author": "Ultralytics"}, {"normalisation": "bytes", "channels": "bgr"}, [0, 51, 255]),
        ({"mean": "127.5", "std": "127.5"}, {"channels": "rgb"}, [1, -0.6, -1]),
    ],
)
def test_onnxs_and_ultralytics_metadata_are_followed(metadata, given, expected, tmp_path, opened):
    classifier = opened(write(tmp_path / "own.onnx", metadata=metadata), **given)
    image = Image.new("RGB", (48, 16), (255, 51, 0))
    if "author" in metadata:  # which sees only the central square
        image.paste("blue", (0, 0, 12, 16))
    assert classifier([image]).features[0].tolist() == pytest.approx(expected, abs=1e-3)
    assert not {"normalisation", "channels"} & set(classifier.prepare.undeclared)


def test_an_export_from_transformers_keeps_the_settings_beside_it(tmp_path, opened, pictures):
    config = {"architectures": ["ViTForImageClassification"], "id2label": {"1": "cat", "0": "dog"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessorFast", "size": 8}')
    classifier = opened(write(tmp_path / "own.onnx"))
    classifier.save(tmp_path / "new", classifier.layer)
    for one in classifier, opened(tmp_path / "new" / "model.onnx"):
        assert one.output_names == ("dog", "cat")
        torch.testing.assert_close(one(pictures).features, 2 * colours(pictures) - 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "input_ids", "kind": 7}, "a model of text"),
        ({"others": ["boxes"]}, "a detector"),
        ({"shape": ("n", 13)}, "takes .any, 13."),
        ({"shape": ("n", 3, 9, 9)}, "only images of 9 x 9"),
    ],
)
def test_another_kind_of_file_is_named(options, message, tmp_path, opened):
    with pytest.raises(CompogenError, match=message):
        opened(write(tmp_path / "own.onnx", **options), size=8)


def test_a_file_that_is_not_whole_is_named(tmp_path, opened):
    path = write(tmp_path / "own.onnx", save_as_external_data=True, location="weights.data", size_threshold=0)
    (tmp_path / "weights.data").unlink()
    for content in path.read_bytes(), path.read_bytes()[:50]:
        path.write_bytes(content)
        with pytest.raises(CompogenError, match="not a whole ONNX model"):
            opened(path)
