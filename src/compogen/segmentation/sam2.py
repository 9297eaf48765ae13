"""The `sam2` segmenter: SAM 2 (Ravi et al. 2024) outlines another segmenter's objects, or a dataset's boxes.

Unlike our own segmenters, it was trained on masks that people drew.
"""

import copy
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from compogen.backbones.hub_files import architecture, loading, pinned, read_settings, read_weights, with_weights
from compogen.backbones.patches import Patches
from compogen.backbones.pretrained import IMAGENET
from compogen.backbones.weights import Weights
from compogen.data.store.annotations import Annotation, boxes
from compogen.segmentation.interface import Masks, Segmenter, no_objects

CHECKPOINT = "facebook/sam2.1-hiera-tiny"
PROMPTS = 8  # in one pass of the decoder, which takes about 50 MB for each
_AT_ONCE = threading.BoundedSemaphore(8)  # images, each of which takes most of a gigabyte


class Sam2Segmenter:
    def __init__(self, prompter: Segmenter, device: torch.device) -> None:
        with loading(CHECKPOINT) as transformers:
            source = pinned(CHECKPOINT)
            config, weights = _config(transformers, read_settings(source, "config.json")), read_weights(source, False)
            self._model = with_weights(CHECKPOINT, transformers.Sam2Model, config, weights).to(device)
        self.prompter, self.digest = prompter, bytes(Weights.of(weights, IMAGENET, source).digest.tolist())

    def prompted_by(self, prompter: Segmenter) -> "Sam2Segmenter":
        other = copy.copy(self)
        other.prompter = prompter
        return other

    @property
    def fingerprint(self) -> object:
        return None if self.prompter.fingerprint is None else (self.digest, self.prompter.fingerprint)

    def __call__(self, image: Image.Image, patches: Patches) -> Masks:
        """The objects keep the prompter's order and confidences."""
        found = Masks(*(part.cpu() for part in self.prompter(image, patches)))
        regions = found.masks > 0.5
        shown = regions.flatten(1).any(dim=1)
        if not (regions := regions[shown]).numel():
            return no_objects(patches)
        masks = torch.stack([mask for mask, _ in self._outlines(image, regions.numpy())])
        front = functional.interpolate(found.subject[None, None].float(), regions.shape[1:], mode="bilinear")[0]
        shares = (regions * front).sum(dim=(1, 2)) / regions.sum(dim=(1, 2))
        return Masks(masks, found.confidences[shown], masks[shares >= shares.max() / 2].amax(dim=0))

    def labels(self, image: Image.Image, annotation: Annotation) -> dict[str, Tensor]:
        """`labels` [H, W] number the instances, with the smaller in front. `confidences` are SAM 2's estimates of IoU.

        An outline stays within its box. An instance that has one already keeps it.
        """
        regions, confidences = torch.tensor(annotation.instances), torch.ones(len(annotation.instances))
        outlines = self._outlines(image, annotation.instances[list(annotation.boxed)])
        for index, (mask, confidence) in zip(annotation.boxed, outlines, strict=False):
            regions[index] &= mask > 0.5
            confidences[index] = confidence
        labels = torch.zeros(regions.shape[1:], dtype=torch.uint8)
        for index in sorted(range(len(regions)), key=lambda index: -int(regions[index].count_nonzero())):
            labels[regions[index]] = index + 1
        return {"labels": labels, "confidences": confidences}

    @torch.no_grad()
    def _outlines(self, image: Image.Image, regions: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """For the box around each region [region, h, w]: a mask from 0 to 1 at the image's size, and its quality."""
        model, side = self._model, self._model.config.prompt_encoder_config.image_size
        corners = torch.tensor(boxes(regions) / np.tile(regions.shape[1:], 2) * side)[:, [1, 0, 3, 2]].float()
        # transformers' own processor needs torchvision, and does no more than this.
        pixels = torch.tensor(np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))) / 255
        pixels = ((pixels - torch.tensor(IMAGENET[0])) / torch.tensor(IMAGENET[1])).permute(2, 0, 1)
        with _AT_ONCE:
            embeddings = model.get_image_embeddings(pixels[None].to(model.device))
            answers = [
                model(image_embeddings=embeddings, input_boxes=part[None].to(model.device), multimask_output=False)
                for part in corners.split(PROMPTS)
            ]
        for answer in answers:
            for logits, quality in zip(answer.pred_masks[0].cpu(), answer.iou_scores[0, :, 0].cpu(), strict=True):
                yield functional.interpolate(logits[None], image.size[::-1], mode="bilinear")[0, 0].sigmoid(), quality


def _config(transformers: Any, stored: dict[str, Any]) -> Any:
    """The inner parts are built first, since the file could name any kind of model for them."""
    vision = stored["vision_config"]
    hiera = architecture(transformers.Sam2HieraDetConfig, vision["backbone_config"])
    vision = architecture(transformers.Sam2VisionConfig, vision | {"backbone_config": hiera})
    return architecture(transformers.Sam2Config, stored | {"vision_config": vision})
