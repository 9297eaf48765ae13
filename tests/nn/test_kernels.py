import copy

import pytest
import torch
from torch import nn

from compogen.backbones import kernels


@pytest.fixture
def only(monkeypatch):
    def choose(kernel):
        if kernels._seconds(kernel, 0.1) == torch.inf:
            pytest.skip("this processor lacks the kernel")
        monkeypatch.setattr(kernels, "fastest", lambda _: kernel)

    return choose


@pytest.mark.parametrize(
    ("kernel", "tolerance"), [(kernels.packed, 1e-5), (kernels.bfloat16, 0.02), (kernels.int8, 0.03)]
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@torch.no_grad()
def test_a_kernel_computes_what_the_layers_do(kernel, tolerance, layout, only):
    only(kernel)
    pointwise, strided = nn.Conv2d(64, 96, 1), nn.Conv2d(96, 64, 1, stride=2)
    model = nn.Sequential(pointwise, strided, nn.Flatten(2), nn.Linear(12, 400, bias=False), nn.Linear(400, 20))
    faster, maps = copy.deepcopy(model), torch.randn(2, 64, 5, 7).contiguous(memory_format=layout)
    kernels.accelerate(faster, kept={"4"})
    assert [isinstance(part, kernels.Accelerated) for part in faster] == [True, False, False, True, False]
    for given in maps, maps[0][None]:
        assert (faster(given) - model(given)).norm() < tolerance * model(given).norm()


def test_a_kernel_is_used_only_where_it_is_clearly_faster(monkeypatch):
    def lacking(weight, bias):
        raise RuntimeError("no such instruction")

    assert kernels.fastest((kernels.plain, lacking)) is kernels.plain
    monkeypatch.setattr(kernels, "_seconds", lambda kernel, limit: kernel)
    assert kernels.fastest.__wrapped__((1.0, 0.9, 2.0)) == 1.0 and kernels.fastest.__wrapped__((1.0, 0.5, 0.45)) == 0.5
