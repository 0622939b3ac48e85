"""The short cuts of the kernels give what plain NumPy gives."""

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dpca.kernels import thin
from dpca.kernels.strip import compact

quick = settings(max_examples=40, deadline=None, derandomize=True)
orders = st.sampled_from("CF")


@quick
@example(3000, 100, 32, "F", "F")
@given(st.integers(1, 1500), st.integers(1, 1500), st.integers(1, 70), orders, orders)
def test_a_product_in_small_blocks(rows, depth, width, order, out_order):
    random = np.random.default_rng(rows)
    large, factor = random.random((rows, depth + 3))[:, :depth], random.random((depth, width))
    large = np.asfortranarray(large) if order == "F" else large
    usual, thin.has_small_kernels = thin.has_small_kernels, lambda: True
    try:
        product = thin.times(large, factor, np.full((rows, width), np.nan, order=out_order))
    finally:
        thin.has_small_kernels = usual
    np.testing.assert_allclose(product, large @ factor, rtol=1e-12)


@quick
@given(
    st.integers(1, 400), st.lists(st.booleans(), min_size=1, max_size=30), st.integers(1, 40), st.booleans()
)
def test_compacting_keeps_the_chosen_columns(rows, runs, run_length, in_place):
    keep = np.flatnonzero(np.repeat(runs, run_length))
    values = np.random.default_rng(rows).random((rows, len(runs) * run_length))
    expected = values[:, keep]
    kept = values.ravel()[: expected.size].reshape(expected.shape) if in_place else np.empty(expected.shape)
    np.testing.assert_array_equal(compact(values, keep, kept), expected)
