"""Find out whether your own encoder binds objects or leans on context. No config or run folder."""

import tempfile

import torch
from torch import nn

import compogen

torch.manual_seed(0)
# Any map from [batch, 3, H, W] in [0, 1] to patch tokens, slots or one vector. This one gives one vector.
encoder = nn.Sequential(nn.Conv2d(3, 32, 4, stride=4), nn.GELU(), nn.Flatten(), nn.Linear(512, 96))
decoder = nn.Sequential(nn.Linear(96, 768), nn.Unflatten(1, (3, 16, 16)))

with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    data = compogen.worlds.make("creatures", folder, size=3000, resolution=16)
    images = torch.from_numpy(data.frames[data.splits["train"]]).permute(0, 3, 1, 2) / 255
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=3e-3)
    for batch in torch.randint(len(images), (400, 32)):
        optimiser.zero_grad()
        (decoder(encoder(images[batch])) - images[batch]).square().mean().backward()
        optimiser.step()
    audit = compogen.audit_encoder(encoder, data, settings={"steps": 300})

print(audit.verdict)
for score in audit.scores:
    if score.metric == "accuracy/objects":
        print(f"{score.method}, {score.split}: {score.value:.3f} (from {score.low:.3f} to {score.high:.3f})")
for failure in audit.failures[:3]:
    print(f"{failure.combination}: missed in {failure.missed} of {failure.images} images")
