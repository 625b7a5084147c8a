import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import layer_norm

from lookalike_vision.backends.numba_kernels import apply_softmax, permute_rows, quantize_rows
from tests.unit.seeding import use_fixed_examples


def create_noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@use_fixed_examples(30)
@given(seed=st.integers(0, 99), column_count=st.integers(1, 400), norm_epsilon=st.sampled_from([0.0, 1e-6]))
def test_quantize_rows_matches_torch_up_to_rounding(seed, column_count, norm_epsilon):
    rows, gains, offsets = (
        3 * create_noise(seed, 5, column_count) + 2,
        50 * create_noise(seed + 1, column_count),
        128 + create_noise(seed + 2, column_count),
    )
    expected = (layer_norm(rows, (column_count,), eps=norm_epsilon) if norm_epsilon else rows) * gains + offsets
    actual = quantize_rows(rows.numpy(), gains.numpy(), offsets.numpy(), norm_epsilon)
    np.testing.assert_allclose(actual + 0.5, expected.clamp(0.5, 255.5), atol=0.51)


@use_fixed_examples(30)
@given(
    seed=st.integers(0, 99),
    valid_count=st.integers(1, 128),
    spread=st.sampled_from([1, 30, 1e4]),
    shift=st.integers(-9, 9),
)
def test_softmax_matches_torch_and_ignores_padding(seed, valid_count, spread, shift):
    scores = (spread * (create_noise(seed, 7, 128) + shift)).bfloat16()
    expected = (scores[:, :valid_count].float() / 8).softmax(1)
    apply_softmax(scores.view(torch.int16).numpy(), valid_count, 1 / 8)
    np.testing.assert_allclose(scores[:, :valid_count].float(), expected, rtol=0.005, atol=1e-12)
    assert (scores[:, valid_count:] < 1e-12).all()


@use_fixed_examples(30)
@given(seed=st.integers(0, 99), row_count=st.integers(0, 20))
def test_permute_rows_matches_torch_gather(seed, row_count):
    rows, signs, permutations = (
        create_noise(seed, row_count, 64),
        create_noise(seed + 1, 8, 64).sign(),
        create_noise(seed + 2, 8, 64).argsort(1),
    )
    choices = create_noise(seed + 3, row_count, 8).argmax(1)
    expected = rows.gather(1, permutations[choices]) * signs[choices]
    permute_rows(rows.numpy(), choices.numpy(), permutations.numpy(), signs.numpy())
    assert torch.equal(rows, expected)
