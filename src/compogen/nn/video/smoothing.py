"""Ours: changes that let a deep, narrow world model converge in a short training."""

from itertools import pairwise

import torch
from torch import nn

from compogen.nn.video.dynamics import MlpDynamics
from compogen.nn.video.world_model import WorldModel

ACTION_GAIN = 6.0


@torch.no_grad()
def smooth(network: WorldModel) -> None:
    """Put a SiLU in the place of each ReLU, which can die, and give the linear layer before it He's initial weights."""
    for stack in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for place, (before, layer) in enumerate(pairwise([None, *stack])):
            if isinstance(layer, nn.ReLU):
                stack[place] = nn.SiLU()
                if isinstance(before, nn.Linear):
                    nn.init.kaiming_normal_(before.weight)
                    nn.init.zeros_(before.bias)
    if isinstance(network.dynamics, MlpDynamics) and network.action_code.count:
        # One input among many must switch the hidden units, or the model long predicts a blur of all actions.
        network.dynamics.change.get_parameter("0.weight")[:, -network.action_code.width :] *= ACTION_GAIN
