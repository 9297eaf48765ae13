"""What `timings` times. A size in braces is ten times as large for the large input, and so is each of the `arrays`."""

from typing import Any

import numpy as np
import torch
from torch import nn

SIZES = {"photos": 20, "frames": 6, "scenes": 1200, "episodes": 50, "steps": 30, "replayed": 40}

# A command, and the call that does the same.
JOBS = {
    "segment photos --out masks --kind images": "compogen.segment('photos', 'masks', kind='images')",
    "segment photos --out fast --kind images --fast": "compogen.segment('photos', 'fast', kind='images', fast=True)",
    "segment frames --out tracks --kind videos": "compogen.segment('frames', 'tracks', kind='videos')",
    "train-segmenter photos --out own --rounds 1 --scenes {photos} --steps {photos}": (
        "compogen.train_segmenter('photos', 'own', settings=dict(rounds=1, scenes={photos}, steps={photos}))"
    ),
    "data import photos --out pets": "data.import_dataset('photos', 'pets')",
    "audit model --data pets --out audit": "compogen.audit('model', 'pets', 'audit')",
    "repair model --data pets --out repair": "compogen.repair('model', 'pets', 'repair')",
    "data replay pets --out replayed --size {replayed}": (
        "compogen.ReplayedPictures('pets', size={replayed}).save('replayed')"
    ),
    "learn pets --out learned": "compogen.learn('pets', 'learned')",
    "predict learned frames": "compogen.load('learned').predict('frames')",
    "data make creatures --out scenes --size {scenes}": "worlds.make('creatures', 'scenes', size={scenes})",
    "data make cubes --out cubes --size {episodes}": "worlds.make('cubes', 'cubes', size={episodes})",
    "data compose --objects cutouts --backgrounds backgrounds --out composed --size {scenes}": (
        "worlds.compose('cutouts', 'backgrounds', 'composed', size={scenes})"
    ),
    "data split composed --by object": "data.split('composed', by='object')",
    "data show scenes": "data.describe(one := data.Dataset('scenes')), data.write_preview(one)",
    "verify scenes": "compogen.verify('scenes')",
    "train layered --data scenes --out run --steps {steps} --replay.steps {steps} --test_images {steps}": (
        "compogen.train('layered', 'scenes', 'run', steps={steps}, "
        "settings=dict(replay=dict(steps={steps}), test_images={steps}))"
    ),
    "replay run": "compogen.replay_run('run')",
    "eval run": "compogen.evaluate('run')",
    "export run --out arrays": "compogen.export('run', 'arrays')",
    "report run": "compogen.make_report('run')",
    "train cwm --data cubes --out cwm --steps {steps}": "compogen.train('cwm', 'cubes', 'cwm', steps={steps})",
    "train cswm --data cubes --out cswm --steps {steps}": "compogen.train('cswm', 'cubes', 'cswm', steps={steps})",
    "align cwm cswm": "compogen.align('cwm', 'cswm')",
    "demo --world cubes --out demo --steps {steps}": "compogen.demo('demo', world='cubes', steps={steps})",
    "study grid.yaml --out study": "compogen.study('grid.yaml', 'study')",
    "cache": "",
}

# Those that have no command.
CALLS = [
    "compogen.audit_encoder(lambda images: images[..., ::2, ::2].flatten(1), 'scenes')",
    "compogen.audit(lambda images: images[..., ::2, ::2].flatten(1), 'scenes', 'encoder', role='encoder')",
    "compogen.compare_audits(['encoder'], 'audits.html')",
    "compogen.load('run').encode(data.Dataset('scenes').frames[:{scenes}])",
    "compogen.load('cwm').encode(data.Dataset('cubes').frames[:{episodes}])",
    "data.coverage(data.Dataset('scenes'))",
    "data.summarise(data.Dataset('scenes'))",
    "data.preview_sheet(data.Dataset('scenes'))",
    "data.list_images('photos', recursive=True)",
    "[data.read_image(file) for file in data.list_images('photos', recursive=True)]",
    "[data.prepare_image(file, (64, 64)) for file in data.list_images('photos', recursive=True)]",
    "inversion.SlotPrior.fit(latents, decoder)",
    "inversion.search(encoder, decoder, decoded)",
    "inversion.replay(encoder, decoder, decoded, inversion.RoleReplay(steps={steps}))",
    *(f"metrics.{name}(codes, codes + noise)" for name in ("cka", "rsa", "code_changes", "rank_predictions")),
    *(f"metrics.{name}(noise, classes)" for name in ("object_separability", "transition_similarity")),
    *(f"metrics.{name}(classes, classes[::-1], classes)" for name in ("group_accuracies", "worst_group_accuracy")),
    *(f"metrics.{name}(images, images[::-1])" for name in ("mse", "psnr", "ssim")),
    *(
        f"[metrics.{name}(*pair) for pair in zip(masks, masks[::-1])]"
        for name in ("mbo", "miou", "corloc", "segmentation_scores")
    ),
    *(f"metrics.{name}(masks, masks[::-1])" for name in ("foreground_ari", "video_scores")),
    *(
        f"theory.{name}(decoder, few)"
        for name in ("cross_slot_penalty", "decoder_overlap", "interaction", "jacobian_masks")
    ),
    *(f"theory.{name}(shares, masks[:, :32, :32])" for name in ("j_ari", "jis")),
    *(f"theory.{name}(square, few.flatten(1))" for name in ("encoder_overlap", "inverse_condition")),
    "theory.manifold_condition(encoder, decoder, few)",
    "theory.construct(jacobian, hessians)",
]


def arrays(scale: int) -> dict[str, Any]:
    """1,000 codes, 100 images of 64 px, 10 masks of 480 x 640 with 8 objects, and 100 or 4 latents of 3 slots."""
    rng, latents = np.random.default_rng(0), torch.randn(100 * scale, 3, 4, generator=torch.Generator().manual_seed(0))
    decoder = nn.Sequential(nn.Flatten(), nn.Linear(12, 64), nn.Tanh(), nn.Linear(64, 192), nn.Unflatten(1, (3, 8, 8)))
    hessians = torch.from_numpy(rng.normal(size=(3, width := round(27 * scale**0.5), width)))
    return {
        "codes": rng.normal(size=(1000 * scale, 50)),
        "noise": rng.normal(size=(1000 * scale, 50)),
        "classes": rng.integers(5, size=1000 * scale),
        "images": rng.random((100 * scale, 3, 64, 64), dtype=np.float32),
        "masks": rng.integers(9, size=(10 * scale, 30, 40), dtype=np.uint8).repeat(16, axis=1).repeat(16, axis=2),
        "shares": torch.from_numpy(rng.random((10 * scale, 3, 32, 32))).softmax(dim=1),
        "latents": latents,
        "few": latents[: 4 * scale],
        "decoder": decoder,
        "decoded": decoder(latents).detach(),
        "encoder": nn.Sequential(
            nn.Flatten(), nn.Linear(192, 64), nn.Tanh(), nn.Linear(64, 12), nn.Unflatten(1, (3, 4))
        ),
        "square": nn.Sequential(nn.Linear(12, 12), nn.Tanh(), nn.Unflatten(1, (3, 4))),
        "jacobian": torch.from_numpy(rng.normal(size=(3, width))),
        "hessians": (hessians + hessians.mT) / 2,
    }
