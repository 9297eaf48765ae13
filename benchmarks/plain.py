"""The published methods, written straight down. They are the benchmarks' baselines and the tests' oracles."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional

from compogen.nn.cross_attention import CrossAttentionDecoder, attention_overlap
from compogen.nn.protocols import Decoded
from compogen.nn.world_model import WorldModel

# What the plain decoder's backward pass holds for a pixel, in float32.
BYTES_A_PIXEL = 42_000


def images_at_once(device: torch.device, batch: int, pixels: int) -> int:
    """How much of a batch the plain decoder has room for. A step sums the gradients of such parts."""
    room = 0.9 * torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 5e9
    return max(
        size for size in range(1, batch + 1) if size == 1 or (not batch % size and size * pixels * BYTES_A_PIXEL < room)
    )


def matched(cost: Tensor) -> Tensor:
    """The mean of costs [batch, slot, target] under Hungarian matching."""
    columns = np.stack([linear_sum_assignment(matrix)[1] for matrix in cost.detach().float().cpu().numpy()])
    return cost.gather(2, torch.from_numpy(columns).to(cost.device)[..., None]).mean()


def supervised_loss(encoder: nn.Module, readout: nn.Module, images: Tensor, targets: Tensor) -> Tensor:
    log_probability = readout(encoder(images)).log_softmax(dim=-1)
    return matched(-log_probability.gather(2, targets[:, None].expand(-1, targets.shape[1], -1)))


def decoder_loss(decoder: CrossAttentionDecoder, latent: Tensor, images: Tensor, penalty_weight: float) -> Tensor:
    values, _, penalty = decode(decoder, latent)
    return (values - images).square().sum() / len(images) + penalty_weight * penalty


def vae_loss(
    encoder: nn.Module, decoder: CrossAttentionDecoder, images: Tensor, kl_weight: float, penalty_weight: float
) -> Tensor:
    mean, log_variance, _ = encoder.posterior(images)
    latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
    kl = (mean.square() + log_variance.exp() - log_variance - 1).sum() / (2 * len(images))
    return decoder_loss(decoder, latent, images, penalty_weight) + kl_weight * kl


def replay_loss(encoder: nn.Module, decoder: CrossAttentionDecoder, latents: Tensor) -> Tensor:
    with torch.no_grad():
        images = decode(decoder, latents).values
    return matched((encoder(images)[:, :, None] - latents[:, None]).square().mean(dim=-1))


def search_objective(values: Tensor, images: Tensor, logits: Tensor) -> Tensor:
    log_probability = logits.log_softmax(dim=-1)
    return (values - images).square().sum() - 10 * (log_probability.exp() * log_probability).sum(-1).mean(1).sum()


def cswm_predict(model: WorldModel, state: Tensor, actions: Tensor) -> Tensor:
    """Kipf et al.'s graph network, with a message on every edge."""
    slots = state.shape[1]
    own, other = (
        state[:, index] for index in (torch.arange(slots, device=state.device)[:, None], model.dynamics.others)
    )
    received = model.dynamics.message(torch.cat([own.expand_as(other), other], dim=-1)).sum(dim=2)
    return state + model.dynamics.change(torch.cat([state, model.action_code(actions[:, None])[:, 0], received], -1))


def cswm_loss(model: WorldModel, before: Tensor, actions: Tensor, after: Tensor, negatives: Tensor) -> Tensor:
    """Saanum et al.'s equation 7 on separate transitions. `negatives` gives each the index of another."""

    def energy(first: Tensor, second: Tensor) -> Tensor:
        return 2 * (first - second).square().sum(dim=-1).mean(dim=-1)

    state, following = (model.encoder.head(model.encoder.maps(frames).flatten(2)) for frames in (before, after))
    predicted = cswm_predict(model, state, actions)
    return energy(predicted, following).mean() + functional.relu(1 - energy(predicted, following[negatives])).mean()


def decode(decoder: CrossAttentionDecoder, latent: Tensor) -> Decoded:
    """The textbook form of the decoder, which projects every pixel and holds them all at once."""
    states = decoder.embed_pixels(decoder.coordinates.expand(len(latent), -1, -1))
    slots, heads, attentions = decoder.embed_slots(latent), decoder.shape.heads, []
    for layer in decoder.layers:
        keys, values = layer.key_and_value(layer.slot_norm(slots)).unflatten(-1, (2, heads, -1)).unbind(-3)
        queries = layer.query(layer.pixel_norm(states)).unflatten(-1, (heads, -1))
        attention = (torch.einsum("bphd,bkhd->bhpk", queries, keys) * layer.scale).softmax(dim=-1)
        states = states + layer.output(torch.einsum("bhpk,bkhd->bphd", attention, values).flatten(2))
        states = states + layer.feed_forward(states)
        attentions.append(attention.sum(dim=1).mT)
    attention = torch.stack(attentions).mean(dim=0)
    values, masks = (
        part.unflatten(2, decoder.shape.resolution) for part in (decoder.head(states).mT, attention / heads)
    )
    return Decoded(values, masks, attention_overlap(attention))
