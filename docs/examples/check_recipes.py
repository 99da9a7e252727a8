"""Log real programs, and check them against the rules in recipes.py. docs/rules.md says what to install.

pytest docs/examples/check_recipes.py            # skips the packages that are not installed
python docs/examples/check_recipes.py FOLDER     # writes the logs, for `cvxbandits check --rule`
"""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import recipes

import cvxbandits as cb


def vowpal_wabbit(flags):
    import vowpalwabbit

    model, rng = vowpalwabbit.Workspace(f"--cb_explore_adf --quiet -q UA {flags}"), np.random.default_rng(0)
    for learnt in range(500):
        user, arms = rng.integers(3), rng.integers(2, 7)
        lines = [f"shared |U user{user}", *(f"|A arm{arm}" for arm in range(arms))]
        examples = model.parse(lines)
        p, costs = model.predict(examples), [example.get_partial_prediction() for example in examples[1:]]
        model.finish_example(examples)
        arm = int(rng.choice(arms, p=np.divide(p, sum(p))))
        yield {"learnt": learnt, "costs": costs, "p": p, "arm": arm}
        lines[1 + arm] = f"0:{rng.random() * ((arm + user) % 4 + 1) / 4}:{p[arm]} {lines[1 + arm]}"
        model.learn(lines)


def _domain_losses(steps):
    """A small network, and its losses on a batch from each of five domains. The caller takes the gradient."""
    import torch

    torch.manual_seed(0)
    slopes = torch.randn(5, 4, 1)
    model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(steps):
        x = torch.randn(5, 32, 4)
        optimizer.zero_grad()
        yield (model(x) - x @ slopes).square().mean((1, 2)), (x @ (slopes.mean(0) - slopes)).square().mean((1, 2))
        optimizer.step()


def doremi():
    import torch

    p = torch.full((5,), 0.2)
    for loss, reference in _domain_losses(300):
        excess = (loss - reference).clamp(min=0)
        p = 0.999 * torch.softmax(p.log() + excess.detach(), 0) + 0.001 / 5
        yield {"loss": loss, "reference": reference, "excess": excess, "p": p}
        (p @ excess).backward()


def group_dro():
    import torch

    q = torch.full((5,), 0.2)
    for loss, _ in _domain_losses(300):
        q = q * torch.exp(0.1 * loss.detach())
        q = q / q.sum()
        yield {"loss": loss, "q": q, "objective": q @ loss}
        (q @ loss).backward()


def coin_betting():
    """The Krichevsky–Trofimov bettor, on a median regression whose gradients have a norm of at most 1."""
    import torch

    torch.manual_seed(0)
    w, fraction, wealth = torch.zeros(3, requires_grad=True), torch.zeros(3), torch.tensor(1.0)
    for t in range(1, 501):
        x = torch.nn.functional.normalize(torch.randn(3), dim=0)
        (gradient,) = torch.autograd.grad((x @ (w - torch.tensor([3.0, -1.0, 2.0]))).abs(), w)
        yield {"t": t, "w": w, "gradient": gradient}
        with torch.no_grad():
            wealth, fraction = wealth - gradient @ w, (t * fraction - gradient) / (t + 1)
            w.copy_(fraction * wealth)


def kuhn_poker():
    """A row for each information state in each iteration. The values of its actions come from a walk of our own."""
    import pyspiel
    from open_spiel.python.algorithms import discounted_cfr

    game = pyspiel.load_game("kuhn_poker")
    solver = discounted_cfr.DCFRSolver(game)

    def walk(state, player, reach, policies, values):
        if state.is_terminal():
            return state.returns()[player]
        key = None if state.is_chance_node() else state.information_state_string()
        chances = state.chance_outcomes() if key is None else list(enumerate(policies[key]))
        ours = state.current_player() == player
        below = np.array(
            [walk(state.child(a), player, reach * (1 if ours else p), policies, values) for a, p in chances]
        )
        if ours:
            values[key] = values.get(key, 0) + reach * below
        return below @ [p for _, p in chances]

    def current():
        policy = solver.current_policy()
        return {key: policy.policy_for_key(key).copy() for key in policy.state_lookup}

    for t in range(1, 201):
        policies = current()
        solver.evaluate_and_update_policy()
        for player in (0, 1):  # they take turns, so the second meets the first one's new policy
            walk(game.new_initial_state(), player, 1.0, policies, values := {})
            yield from ({"run": key, "t": t, "p": policies[key], "values": values[key]} for key in values)
            policies |= {key: p for key, p in current().items() if key in values}


def open_bandit_dataset():
    folder = Path(importlib.util.find_spec("obp").origin).parent
    frame = pd.read_csv(folder / "dataset" / "obd" / "random" / "all" / "all.csv")
    return frame[["item_id", "propensity_score"]].set_axis(["arm", "propensity"], axis=1).to_dict("records")


def mabwiser():
    from mabwiser.mab import MAB, LearningPolicy

    means = {"a": 0.0, "b": 1.0, "c": 1.5}
    bandit = MAB(list(means), LearningPolicy.Softmax(tau=1), seed=0)
    bandit.fit(list(means), list(means.values()))
    for _ in range(50_000):
        yield {"means": means, "p": dict(bandit._imp.arm_to_expectation), "arm": bandit.predict()}


PROGRAMS = {  # by the name of its rule: the package, the program, and the rule's start
    "square_cb": ("vowpalwabbit", lambda: vowpal_wabbit("--squarecb --gamma_scale 10 --gamma_exponent 0.5"), None),
    "softmax_with_floor": ("vowpalwabbit", lambda: vowpal_wabbit("--softmax --lambda 10 --epsilon 0.2"), None),
    "epsilon_greedy": ("vowpalwabbit", lambda: vowpal_wabbit("--epsilon 0.2"), None),
    "domain_weights": ("torch", doremi, None),
    "group_dro": ("torch", group_dro, None),
    "coin_betting": ("torch", coin_betting, {"total": 0, "wealth": 1}),
    "discounted_cfr": ("pyspiel", kuhn_poker, {"regrets": 0}),
    "uniform": ("obp", open_bandit_dataset, None),
    "named_softmax": ("mabwiser", mabwiser, None),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_recipe(name):
    package, program, start = PROGRAMS[name]
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    if package == "mabwiser":  # its probabilities are right, but it does not draw from them
        assert cb.check_rule(recipes.named_softmax, program()).first_wrong == "arm"
    else:
        cb.testing.assert_rule(getattr(recipes, name), program(), start)


if __name__ == "__main__":
    for name, (package, program, _) in PROGRAMS.items():
        if importlib.util.find_spec(package) is not None:
            with Path(sys.argv[1], f"{name}.jsonl").open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(row, default=lambda array: array.tolist()) + "\n" for row in program())
