"""Drawing sets of arms."""

import numpy as np
import pytest

from cvxbandits.fast.draw import draw_sets

EDGES = np.array([0, 2.0**-53, 1e-13, 0.5, 1 - 1e-13, 1 - 2.0**-53])


def sets(p, uniforms):
    chosen = np.empty((len(uniforms), len(p)), dtype=bool)
    draw_sets(np.tile(p, (len(uniforms), 1)), uniforms, chosen)
    return chosen


@pytest.mark.parametrize("seed", range(10))
def test_each_arm_is_chosen_for_its_share_of_the_uniforms(seed):
    p = np.random.default_rng(seed).random(9) ** 3
    chosen = sets(p, (np.arange(10_000) + 0.5) / 10_000)
    np.testing.assert_allclose(chosen.mean(axis=0), p, atol=2e-4, rtol=0)
    assert set(chosen.sum(axis=1)) <= {np.floor(p.sum()), np.ceil(p.sum())}


@pytest.mark.parametrize("error", [0, 2e-16, -2e-16, 1e-12, -1e-12])
def test_a_sum_that_is_nearly_whole_fixes_the_size_and_certain_arms_stay_certain(error):
    rng = np.random.default_rng(0)
    for _ in range(200):
        shares = rng.dirichlet(np.ones(4), size=3).ravel() * (1 + error)
        p = rng.permutation([*shares, 0, 0, 1, 1])
        chosen = sets(p, EDGES)
        assert (chosen.sum(axis=1) == 5).all()
        assert chosen[:, p == 1].all()
        assert not chosen[:, p == 0].any()
