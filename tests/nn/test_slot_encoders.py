import pytest
import torch

from compogen.nn.slot_encoders import LearnedSlotAttention, SlotAttention, TransformerSlots


@pytest.mark.parametrize(
    "make",
    [lambda: SlotAttention(8, 3, 2), lambda: LearnedSlotAttention(8, 3, 2), lambda: TransformerSlots(8, 3, 2, 2)],
)
def test_slots_depend_on_neither_token_order_nor_batch(make):
    grouping, tokens = make().eval(), torch.randn(4, 10, 8)
    torch.testing.assert_close(grouping(tokens[2:3, torch.randperm(10)]), grouping(tokens)[2:3])
    assert not torch.allclose(grouping(tokens)[0], grouping(tokens)[1])


def test_sampled_first_slots_pass_gradients_to_their_mean_and_scale():
    grouping = SlotAttention(8, 3, 2)
    grouping(torch.randn(4, 10, 8)).square().sum().backward()
    assert grouping.mean.grad.abs().sum() > 0
    assert grouping.log_scale.grad.abs().sum() > 0


def test_learned_first_slots_give_the_plain_result_and_the_last_iterations_gradient():
    plain, learned, tokens = SlotAttention(8, 3, 3).eval(), LearnedSlotAttention(8, 3, 3), torch.randn(1, 10, 8)
    first = plain.mean + plain.log_scale.exp() * plain.fixed_noise
    learned.load_state_dict(plain.state_dict() | {"first": first}, strict=False)
    torch.testing.assert_close(learned(tokens), plain(tokens))

    plain.iterations = 2
    last_step = LearnedSlotAttention(8, 3, 1)
    last_step.load_state_dict(learned.state_dict() | {"first": plain(tokens)[0]})
    gradients = [torch.autograd.grad(one(tokens).square().sum(), one.first)[0] for one in (learned, last_step)]
    assert gradients[0].abs().sum() > 0
    torch.testing.assert_close(*gradients)
