"""Run Keras, OpenSpiel and entmax on made-up input, and write what they compute as files for `cvxbandits check`.

Usage: python package_logs.py FOLDER. A package that is not installed is skipped, and cvxbandits is not needed.

    pip install keras==3.16.0 jax==0.10.2 open_spiel==2.0.2 entmax==1.3 torch==2.13.0

Keras' Ftrl gives 0/0 for a first gradient of 0 if its accumulator, beta and L2 strength are all 0. Its sparsemax
overflows a running sum on two logits at the most negative float. OpenSpiel's MMDDilatedEnt keeps probabilities, so one
that underflows stays 0. entmax's budget_bisect starts its bisection from the smallest logit, even a masked one.
"""

import itertools
import json
import os
import sys
from pathlib import Path

import numpy as np

TYPES = ("float32", "float64")


def logits(dtype):
    """Ten rows for each kind of input."""
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(10, 8))
    kept = np.arange(8) < rng.integers(3, 8, size=(10, 1))
    kinds = {
        "ordinary": normal,
        "close": normal / 20,
        "ties": rng.integers(0, 3, size=(10, 8)) / 4,
        "offset": normal / 4 + 1000,
        "masked": np.where(kept, normal, -np.inf),
        "masked-by-least": np.where(kept, normal, np.finfo(dtype).min),
        "wide": rng.normal(size=(10, 200)) / 10,
    }
    return {kind: rows.astype(dtype) for kind, rows in kinds.items()}


def step_files(name, function, **problem):
    """A function of logits maximises ⟨logits, p⟩ − R(p), so the losses are minus the logits."""
    for dtype in TYPES:
        for kind, rows in logits(dtype).items():
            answers = np.asarray(function(rows))
            assert answers.dtype == dtype
            steps = [{"losses": (-z).tolist(), **problem, "p": p.tolist()} for z, p in zip(rows, answers, strict=True)]
            yield f"{name}-{dtype}-{kind}", steps


def tsallis(alpha):
    return [{"name": "tsallis", "q": alpha}]


def entmax_files():
    import entmax
    import torch

    def call(function, **options):
        return lambda rows: function(torch.from_numpy(rows), **options)

    yield from step_files("sparsemax", call(entmax.sparsemax), regularizer=tsallis(2))
    yield from step_files("entmax15", call(entmax.entmax15), regularizer=tsallis(1.5))
    for alpha in (1.0625, 1.25, 1.5, 2, 3, 5):
        yield from step_files(f"bisect-{alpha}", call(entmax.entmax_bisect, alpha=alpha), regularizer=tsallis(alpha))
    pairs = {"name": "simplex", "upper": 1, "total": 2}
    yield from step_files("budget", call(entmax.budget_bisect, budget=2), regularizer=tsallis(2), domain=pairs)


def gradients(dtype):
    rng = np.random.default_rng(0)
    kinds = {
        "ordinary": rng.normal(size=(300, 5)),
        "sparse": rng.normal(size=(300, 5)) * (rng.random((300, 5)) < 0.1),
        "signs": rng.choice([-1, 1], size=(300, 5)),
        "scales": rng.normal(size=(300, 5)) * [1e-6, 1e-3, 1, 1e3, 1e6],
        "long": rng.normal(0.05, size=(5000, 5)),
    }
    return {kind: rows.astype(dtype) for kind, rows in kinds.items()}


def keras_files():
    os.environ.update(KERAS_BACKEND="jax", KERAS_X64_MODE="explicit_x64")
    import keras

    def tensor(array):
        return keras.ops.convert_to_tensor(array, array.dtype.name)  # without the type, Keras makes it float32

    def trace(optimizer, first_line, rows):
        weights = keras.Variable(np.zeros(5), dtype=rows.dtype.name)
        yield {**first_line, "arms": 5}
        for gradient in rows:
            yield {"p": weights.numpy().tolist(), "losses": gradient.tolist()}
            optimizer.apply([tensor(gradient)], [weights])

    def ftrl(rows, initial=0.125, beta=1, l1=0.5, l2=0.25, l2_factor=2):
        """Keras rounds the rate and `initial` to float32, which holds 0.25 and 0.125 exactly."""
        optimizer = keras.optimizers.Ftrl(
            0.25,
            initial_accumulator_value=initial,
            l1_regularization_strength=l1,
            l2_regularization_strength=l2,
            beta=beta,
        )
        parameters = {"alpha": 0.25, "beta": beta, "l1": l1, "l2": l2_factor * l2, "initial": initial}
        return trace(optimizer, {"learner": "ftrl-proximal", **parameters}, rows)

    for dtype in TYPES:
        kinds = gradients(dtype)
        for kind, rows in kinds.items():
            yield f"ftrl-{dtype}-{kind}", ftrl(rows)
            # Keras has its epsilon under the root, and `adagrad` has delta outside it, so both are left out.
            adagrad = keras.optimizers.Adagrad(0.25, initial_accumulator_value=0, epsilon=1e-30)
            yield f"adagrad-{dtype}-{kind}", trace(adagrad, {"learner": "adagrad", "eta": 0.25}, rows)
        yield f"ftrl-{dtype}-as-documented", ftrl(kinds["ordinary"], l2_factor=1)
        yield f"ftrl-{dtype}-from-a-tenth", ftrl(kinds["ordinary"], initial=0.1)
        yield f"ftrl-{dtype}-from-zero", ftrl(kinds["sparse"], initial=0, beta=0, l1=0, l2=0)
    yield from step_files("sparsemax", lambda rows: keras.ops.sparsemax(tensor(rows)), regularizer=tsallis(2))


def payoffs():
    """The row player's payoffs in zero-sum games."""
    rng = np.random.default_rng(0)
    rock_paper_scissors = np.array([[0.0, -1, 2], [1, 0, -1], [-2, 1, 0]])  # with one double stake
    return {
        "ordinary": rng.normal(size=(4, 5)),
        "zero-one": rng.integers(0, 2, size=(6, 6)).astype(float),
        "offset": rng.normal(size=(4, 5)) + 1000,
        "cycle": rock_paper_scissors,
        "large": 100 * rock_paper_scissors,
        "dominated": np.array([[2.0, -1], [-1, 1], [-3, -3]]),
    }


def open_spiel_files():
    import pyspiel
    from open_spiel.python.algorithms import cfr, mmd_dilated

    def trace(first_line, matrix, game, policy, update):
        """The row player's side. That player is updated first, against the column player's current policy."""
        first = game.new_initial_state()
        yield {**first_line, "arms": len(matrix)}
        for _ in range(1000):
            now = policy()
            row, column = ([now.action_probabilities(s)[a] for a in s.legal_actions()] for s in (first, first.child(0)))
            yield {"p": row, "losses": (-matrix @ column).tolist()}
            update()

    for kind, matrix in payoffs().items():
        game = pyspiel.convert_to_turn_based(pyspiel.create_matrix_game(matrix.tolist(), (-matrix).tolist()))
        for (language, module), plus in itertools.product([("python", cfr), ("c++", pyspiel)], [False, True]):
            solver = (module.CFRPlusSolver if plus else module.CFRSolver)(game)
            first_line = {"learner": "regret-matching", "plus": plus}
            rounds = trace(first_line, matrix, game, solver.current_policy, solver.evaluate_and_update_policy)
            yield f"{'cfr-plus' if plus else 'cfr'}-{language}-{kind}", rounds
        for alpha in (0.001, 0.5):
            solver = mmd_dilated.MMDDilatedEnt(game, alpha, stepsize=0.25)
            first_line = {"learner": "omd", "eta": 0.25, "fixed": [{"name": "shannon", "weight": alpha}]}
            yield f"mmd-{alpha}-{kind}", trace(first_line, matrix, game, solver.get_policies, solver.update_sequences)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for package, files in [("entmax", entmax_files), ("keras", keras_files), ("open_spiel", open_spiel_files)]:
        try:
            for name, records in files():
                (folder / f"{package}-{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
        except ImportError as error:
            print(f"{package}: skipped, {error}")
