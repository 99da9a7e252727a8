"""Check river, SMPyBandits, coba and noregret as live objects. A package that is not installed is skipped.

    pip install river==0.28.0 coba==8.1.0 noregret==0.0.0.dev3

SMPyBandits needs an environment of its own:

    pip install "scipy<1.14" seaborn scikit-learn && pip install --no-deps SMPyBandits==0.9.7
"""

import contextlib
import importlib.metadata
import io
import warnings
from types import SimpleNamespace

import numpy as np

import cvxbandits as cb
from cvxbandits.testing import SCENARIOS, check_learner, check_step_function


def river_checks():
    """Exp3 never rescales its weights, so at γ/K = 1/4 one passes e^709.8 near round 2,839. EWARegressor keeps
    normalised weights, so an expert that falls 745 behind gets 0 for good.
    """
    from river import bandit, dummy, ensemble, optim

    def exp3():
        policy = bandit.Exp3(gamma=0.5, seed=0)

        def probabilities():
            policy.pull([0, 1])
            return [policy._probabilities[arm] for arm in (0, 1)]

        return SimpleNamespace(probabilities=probabilities, update=lambda arm, loss: policy.update(arm, 1 - loss))

    class Column(dummy.StatisticRegressor):
        """An expert whose absolute error against the target 0 is one entry of the input."""

        def __init__(self, index):
            self.index = index

        def learn_one(self, x, y):
            pass

        def predict_one(self, x):
            return x[self.index]

    def ewa():
        model = ensemble.EWARegressor([Column(0), Column(1)], loss=optim.losses.Absolute(), learning_rate=1)
        return SimpleNamespace(
            probabilities=lambda: np.divide(model.weights, sum(model.weights)),
            update=lambda losses: model.learn_one(dict(enumerate(losses)), 0),
        )

    yield from learner_checks("bandit.Exp3", exp3, cb.Exp3Auer(2, gamma=0.5))
    for seed in range(1, 5):
        report = check_learner(exp3, cb.Exp3Auer(2, gamma=0.5), "one-sided", seed)
        yield "bandit.Exp3", f"one-sided, seed {seed}", report
    yield from learner_checks("ensemble.EWARegressor", ewa, cb.Hedge(2, eta=1))


def smpybandits_checks():
    """TsallisInf and the log-barrier step find the multiplier by minimising (Σ p − 1)², which can end past a pole.
    TsallisInf also runs Exp3's update on the same weights. Exp3S overflows after about 2,700 one-sided rounds.
    """
    with contextlib.redirect_stdout(io.StringIO()):
        from SMPyBandits.Policies import Exp3S, TsallisInf
        from SMPyBandits.Policies.CORRAL import log_Barrier_OMB

    def adapted(policy):
        policy.startGame()
        return SimpleNamespace(
            probabilities=lambda: policy.trusts, update=lambda arm, loss: policy.getReward(arm, 1 - loss)
        )

    # In our terms its rate is 2/√t, with t the rounds already played.
    reference = cb.TsallisINF(2, eta=cb.Rate(2, power=-0.5, shift=-1))
    yield from learner_checks("TsallisInf", lambda: adapted(TsallisInf(2)), reference)
    yield from learner_checks(
        "Exp3S", lambda: adapted(Exp3S(2, gamma=0.5, alpha=0.01)), cb.Exp3S(2, gamma=0.5, share=0.01)
    )
    yield from barrier_checks("log_Barrier_OMB", lambda losses, p: log_Barrier_OMB(p, losses, np.full(len(p), 0.1)))


def coba_checks():
    from coba.learners import CorralLearner

    def step(losses, p):
        return CorralLearner._log_barrier_omd(p.tolist(), losses.tolist(), [0.1] * len(p))

    yield from barrier_checks("CorralLearner._log_barrier_omd", step)


def noregret_checks():
    from noregret import regret_minimizers

    def adapted(kind):
        minimizer = kind(3, 0.5)
        return SimpleNamespace(
            probabilities=minimizer.next_strategy, update=lambda losses: minimizer.observe_utility(-losses)
        )

    for name, reference in [
        ("MultiplicativeWeightsUpdate", cb.Hedge(3, eta=0.5)),
        ("EuclideanRegularization", cb.FTRL(3, cb.Euclidean(), eta=0.5)),
        ("OnlineGradientDescent", cb.OMD(3, cb.Euclidean(), eta=0.5)),
    ]:
        yield from learner_checks(name, lambda name=name: adapted(getattr(regret_minimizers, name)), reference)


def learner_checks(name, make, reference):
    for scenario in SCENARIOS:
        yield name, scenario, check_learner(make, reference, scenario)


def barrier_checks(name, function):
    """Both functions are written for losses that are not negative."""

    def quiet(losses, p):
        with contextlib.redirect_stdout(io.StringIO()):
            return function(losses - min(losses.min(), 0), p)

    for chance in (0.5, 0.01):  # arm 0 was drawn with this chance, and lost 1
        step = cb.Step([1 / chance, 0], cb.LogBarrier(10), previous=[chance, 1 - chance])
        yield name, f"losses {step.losses}", cb.check_step(step, quiet(step.losses, step.previous), "double")
    yield name, "random steps", check_step_function(quiet, cb.LogBarrier(10), mirror=True)


def summary(report):
    if not report.mismatches:
        return f"{report.verdict}, largest absolute error {report.max_absolute_error:.0e}"
    mismatch = report.mismatches[0]
    given, truth = mismatch.comparison.given, mismatch.comparison.truth
    details = [diagnosis.fault for diagnosis in report.diagnoses] + [
        n for n in report.notes if not n.startswith("Scenario")
    ]
    return f"mismatch at {report.unit} {mismatch.position}: {given} for {truth}" + "; ".join(["", *details])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    np.set_printoptions(precision=10)
    for package, checks in [
        ("river", river_checks),
        ("SMPyBandits", smpybandits_checks),
        ("coba", coba_checks),
        ("noregret", noregret_checks),
    ]:
        try:
            print(package, importlib.metadata.version(package))
            for name, scenario, report in checks():
                print(f"  {name}, {scenario}: {summary(report)}", flush=True)
        except ImportError as error:
            print(f"{package}: skipped, {error}")
