"""Each operator learns the planted maps that it can express, and no others."""

import jax
import numpy as np
import pytest
from flax import nnx
from sklearn.linear_model import Ridge

from jaxgeom import JaxgeomError, Recipe, fit_operator
from jaxgeom.analysis.operators.options import KINDS, Options
from jaxgeom.pipeline.operators.bench import Bench
from jaxgeom.store.records import plain
from jaxgeom.training.endpoints import Endpoints
from jaxgeom.training.ridge import fit_ridge
from jaxgeom.training.splits import split_by_group
from jaxgeom_models.sharding import make_mesh

pytestmark = pytest.mark.slow

ROWS, WIDTH = 1000, 12
RECIPE = Recipe(learning_rate=3e-3, epochs=40)
rng = np.random.default_rng(0)
Z, VELOCITY, NOISE = rng.normal(size=(3, ROWS, WIDTH))
MIX = rng.normal(size=(WIDTH, WIDTH))
# Far from the origin, as real states are, and with distinct variances, so the PCA modes are Z's.
STARTS = 5 + Z * 0.6 ** np.arange(WIDTH) @ np.linalg.qr(MIX)[0]
SECONDS = STARTS + VELOCITY
ALL = set(KINDS)

PLANTED = {
    "linear": (Z[:, :3] @ MIX[:3], ALL),
    "bent": (np.abs(Z[:, :2]) @ MIX[:2], {"mlp", "deeponet", "turbo", "spectral_kan"}),
    "product": (Z[:, :1] * Z[:, 1:2] @ MIX[:1], {"mlp", "deeponet", "turbo"}),
    "velocity": (VELOCITY[:, :3] @ MIX[:3], {"turbo", "ridge_velocity"}),
    "shuffled": (rng.permutation(Z[:, :3] @ MIX[:3]), set()),
}


def fit_all(starts, seconds, targets, answers=None, recipe=RECIPE):
    data = Endpoints.from_arrays(
        starts, targets, seconds=seconds, groups=np.arange(ROWS), answers=answers
    )
    bench = Bench(data, Options(seeds=1, recipe=recipe), make_mesh(), source={})
    return {kind: bench.fit(kind) for kind in bench.kinds()}, bench.result()


@pytest.mark.parametrize("name", PLANTED)
def test_only_the_operators_that_can_learn_a_map_do(name):
    signal, able = PLANTED[name]
    _, comparison = fit_all(STARTS, SECONDS, 3 + signal + 0.05 * NOISE)
    gains = {kind: comparison.scores[kind].gain["mean"] for kind in ALL}
    assert {kind for kind in ALL if gains[kind].low > 0.8} == able
    assert {kind for kind in ALL if gains[kind].low > 0} == able


def test_test_rows_influence_nothing_that_is_fitted():
    test = split_by_group(np.arange(ROWS)).test
    honest = STARTS, SECONDS, PLANTED["bent"][0], 7 + (Z[:, 0] > 0)
    tampered = [array.copy() for array in honest]
    for array in tampered:
        array[test] = 100 - 3 * array[test]

    (first, before), (second, after) = fit_all(*honest), fit_all(*tampered)

    for kind in ALL:
        fitted = [nnx.state((each[kind].operator, each[kind].probes)) for each in (first, second)]
        jax.tree.map(np.testing.assert_array_equal, *fitted)
        assert before.trainings[kind][0].validation_mse == after.trainings[kind][0].validation_mse
        assert before.scores[kind].mse.estimate < after.scores[kind].mse.estimate
    assert before.best == after.best


def test_scores_equal_their_definitions():
    targets, answers = 3 + PLANTED["velocity"][0] + NOISE, np.where(VELOCITY[:, 0] > 0.5, 4, 9)
    given = {"seconds": SECONDS, "answers": answers, "groups": np.arange(ROWS)}
    fitted = fit_operator(STARTS, targets, "turbo", recipe=RECIPE, **given)
    train, _, test = split_by_group(np.arange(ROWS))
    predicted, true = fitted.predict(STARTS[test], SECONDS[test]), targets[test]
    mean, error = targets[train].mean(0), np.mean((predicted - true) ** 2)
    accuracy = np.mean(fitted.answer_tokens(predicted) == answers[test])

    def cosine(a, b):
        return np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))

    result = fitted.results.targets["given"]
    scores, controls = result.scores, result.controls["own"]
    score, probe = scores["turbo"], scores["turbo"].probes["own"]
    for interval, expected in [
        (score.mse, error),
        (score.gain["mean"], 1 - error / np.mean((mean - true) ** 2)),
        (score.gain["identity"], 1 - error / np.mean((STARTS[test] - true) ** 2)),
        (score.gain["ridge"], 1 - error / scores["ridge_velocity"].mse.estimate),
        (score.cosine, cosine(predicted, true)),
        (score.centred_cosine, cosine(predicted - mean, true - mean)),
        (probe.accuracy, accuracy),
        (probe.lift_over_majority, accuracy - np.mean(answers[test] == 9)),
        (probe.lift_over_inputs, accuracy - controls["start_and_second"].accuracy.estimate),
    ]:
        assert interval.estimate == pytest.approx(expected, abs=1e-4)
        assert interval.low < expected < interval.high
    lifted = {name for name, control in controls.items() if control.lift_over_majority.low > 0}
    assert lifted == {"start_and_second", "true_target"}
    training = result.trainings["turbo"][0]
    assert training.validation_mse == pytest.approx(min(training.validation_curve), rel=1e-4)
    assert "Its fit is higher than the mean's" in str(fitted)
    assert "A probe on the raw inputs, at" in str(fitted)
    assert fitted.to_frame().loc["turbo", "mse.estimate"] == score.mse.estimate
    assert "Lift over raw inputs" in fitted._repr_html_()
    assert [len(figure.axes) for figure in fitted.plot()] == [2, 1]


@pytest.mark.parametrize("features", [5, 60])
def test_ridge_equals_scikit_learn_at_the_best_penalty(features):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60, features))
    y = x @ rng.normal(size=(features, 3)) + 3 * rng.normal(size=(60, 3))
    found = fit_ridge((x[:30], y[:30]), (x[30:], y[30:]))
    reference, *neighbours = (
        Ridge(found.penalty * factor, fit_intercept=False).fit(x[:30], y[:30])
        for factor in (1, 0.1, 10)
    )
    np.testing.assert_allclose(found.weight, reference.coef_.T, atol=1e-9)
    errors = [np.mean((each.predict(x[30:]) - y[30:]) ** 2) for each in (reference, *neighbours)]
    assert np.argmin(errors) == 0


def test_the_order_of_the_rows_changes_no_score():
    starts, targets = np.repeat(STARTS[:100], 2, axis=0), NOISE[:200]
    forwards, backwards = (
        fit_operator(starts[::step], targets[::step], "linear", recipe=Recipe(epochs=2)).results
        for step in (1, -1)
    )
    assert plain(forwards) == plain(backwards)


def test_rows_with_missing_states_are_counted_and_copies_stay_together():
    starts, targets = np.repeat(STARTS[:40], 3, axis=0), NOISE[:120].copy()
    split = split_by_group(Endpoints.from_arrays(starts, targets).groups)
    targets[split.train[:3]] = np.nan
    fitted = fit_operator(starts, targets, "ridge")
    rows = fitted.results.targets["given"].rows
    assert rows == {"train": 81, "validation": 18, "test": 18, "excluded": 3}
    assert set(fitted.results.table["row"]) == set(split.test)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "turbo"}, "second state"),
        ({"kind": "lstm"}, "choose from linear"),
        ({"targets": NOISE[:, :3]}, "targets has shape"),
        ({"groups": [1, 2]}, "one per chain"),
        ({"answers": ["A"] * ROWS}, "token ids"),
        ({"groups": np.arange(ROWS) % 5}, "Too few examples"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(JaxgeomError, match=message):
        fit_operator(**{"starts": STARTS, "targets": NOISE} | changes)
