import torch

from compogen.families.photo.config import DinosaurConfig
from compogen.families.photo.dinosaur import Dinosaur
from compogen.runs.settings import override

SMALL = override(DinosaurConfig(), {"slots": 2, "grid": 3, "dim": 16, "decoder": {"hidden": 32, "depth": 2}})


def test_the_decoder_is_one_mlp_on_each_slot_at_each_place():
    network, slots = Dinosaur(5, SMALL), torch.randn(4, 2, 16)
    outputs = network.decoder(slots[:, :, None] + network.places)
    masks = outputs[..., -1].softmax(dim=1)
    torch.testing.assert_close(network.decode(slots), ((masks[..., None] * outputs[..., :-1]).sum(dim=1), masks))


def test_the_slots_come_to_carry_the_features():
    network, left = Dinosaur(2, SMALL), torch.arange(9) % 3 == 0
    network.encoder[0] = torch.nn.Identity()  # normalising two values would leave only their order
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(300):
        features = torch.where(left[:, None], torch.rand(16, 1, 2) + 1, -torch.rand(16, 1, 2) - 1)
        decoded, _ = network.decode(network.encoder(features))
        optimiser.zero_grad()
        (error := (decoded - features).square().mean()).backward()
        optimiser.step()
    assert error < 0.07  # the mean features, which need no slots, leave 1 / 12, or 0.083
