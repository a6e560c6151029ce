"""The whole suite against float64 references, on planted effects, and with too little data."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score

import jaxgeom
from jaxgeom import JaxgeomError, Trajectories, measure_geometry
from jaxgeom.analysis.geometry import chains as chain_pass
from jaxgeom.analysis.geometry import phases
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.report.blocks import Table
from jaxgeom.report.geometry import section as report
from jaxgeom.store.results import read_per_example

# Most tests share these sizes, and so their compilations.
N, WIDTH, LONGEST = 48, 40, 32


def planted(seed=0):
    """Three clusters of starts; smooth chains; finished ones all move the same way."""
    rng = np.random.default_rng(seed)
    centres, drift = 4 * rng.normal(size=(3, WIDTH)), 3 * rng.normal(size=WIDTH)
    chains = []
    for index in range(N):
        noise = rng.normal(size=(rng.integers(17, LONGEST + 1), WIDTH))
        states = centres[index % 3] + lfilter([1], [1, -0.6], noise, axis=0)
        states[-1] += drift * (index % 2)
        chains.append(states.astype(np.float16))
    return chains, ["stop" if index % 2 else "length" for index in range(N)]


def d95(x):
    return PCA(0.95).fit(x).n_components_


def mle(x):
    r = np.sort(cdist(x, x))[:, 1:11]
    return np.median(9 / np.log(r[:, -1:] / r[:, :-1]).sum(1))


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


@pytest.fixture(scope="module")
def result():
    chains, reasons = planted()
    return measure_geometry(Trajectories.from_arrays(chains, stop_reasons=reasons))


def test_every_measure_equals_its_float64_reference(result):
    chains = [states.astype(float) for states in planted()[0]]
    starts, moves = np.array([x[0] for x in chains]), np.array([x[-1] - x[0] for x in chains])
    steps = [np.diff(x, axis=0) for x in chains]
    expected = {
        "d95_local": [d95(x) for x in chains],
        "d95_first_16": [d95(x[:16]) for x in chains],
        "coherence": [cosines(v[1:], v[:-1]).mean() for v in steps],
        "alignment": cosines(moves, moves.mean(0)),
    }
    frame = result.to_frame()
    for name, values in expected.items():
        np.testing.assert_allclose(frame[name], values, atol=1e-5, err_msg=name)
    assert result.d_mle.value == pytest.approx(mle(starts), rel=1e-5)
    assert result.d95_global.value == d95(starts)
    assert result.gl_ratio.value == d95(starts) / np.median(expected["d95_local"])
    assert result.alignment.value == pytest.approx(np.mean(expected["alignment"]), abs=1e-6)
    assert result.alignment.interval.estimate == pytest.approx(result.alignment.value, abs=1e-5)
    assert result.alignment_sd == pytest.approx(np.std(expected["alignment"]), abs=1e-6)
    assert result.compactness == 1 - d95(starts) / 550
    labels = KMeans(3, n_init=10, random_state=0).fit_predict(starts)
    assert result.silhouette.value == pytest.approx(silhouette_score(starts, labels), abs=1e-5)
    assert (result.clusters, result.phase) == (3, "lattice")


def test_an_accelerators_batches_give_the_same_measures(monkeypatch):
    def measured(on_cpu):
        monkeypatch.setattr(chain_pass, "on_cpu", lambda: on_cpu)
        chain_pass._measure_batch.clear_cache()
        return chain_pass.measure_chains(Trajectories.from_arrays(chains), Options()).columns

    chains = [states[: 6 + 2 * index] for index, states in enumerate(planted()[0][:9])]
    together, in_turn = measured(False), measured(True)
    assert np.isnan(in_turn["d95_first_16"]).sum() == 5
    for name, column in in_turn.items():
        np.testing.assert_allclose(together[name], column, atol=1e-5)


def test_an_interval_is_as_wide_as_fresh_estimates_on_halves_scatter(result):
    starts = np.array([states[0] for states in planted()[0]], float)
    starts = starts[result.table["order"].argsort()]
    rng = np.random.default_rng(0)
    halves = [starts[rng.permutation(N)[: N // 2]] for _ in range(20)]
    for found, estimate, rounding in (result.d_mle, mle, 0), (result.d95_global, d95, 0.5):
        values = np.array([*map(estimate, halves)])
        reach = 2.093 * values.std(ddof=1) * np.sqrt(1.05) * max(found.value / values.mean(), 1)
        assert found.interval.estimate == found.value
        assert found.interval.high - found.value == pytest.approx(reach + rounding, rel=1e-3)


def test_controls_find_planted_structure(result):
    found = result.controls
    for name in found.keys() - {"d95_sample_size", "d_mle_gaussian"}:
        assert found[name].differs, name
        assert "higher than" in found[name].sentence
    assert found["coherence_shuffled"].control == pytest.approx(-0.49, abs=0.02)
    assert result.to_frame()["coherence_implied"].mean() == pytest.approx(-0.25, abs=0.06)


def test_controls_find_nothing_in_noise():
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(N, LONGEST, WIDTH)) * 0.8 ** np.arange(WIDTH)
    noise[:, -1, 0] += 3
    found = measure_geometry(Trajectories.from_arrays(noise, stop_reasons=planted()[1]))
    for name in found.controls.keys() - {"d95_chain_length", "d95_sample_size"}:
        assert found.controls[name].differs is False, name
        assert "is ruled out" in found.controls[name].sentence
    assert found.coherence.value == pytest.approx(-0.46, abs=0.04)


def test_influence_is_what_reweighting_a_chain_does_to_the_mean_alignment(result):
    moves = np.array([x[-1].astype(float) - x[0] for x in planted()[0]])

    def weighted(weights):
        return np.average(cosines(moves, weights @ moves), weights=weights)

    slopes = [N * (weighted(1 + 1e-6 * row) - weighted(np.ones(N))) / 1e-6 for row in np.eye(N)]
    influence = result.table["alignment_influence"]
    np.testing.assert_allclose(influence - influence.mean(), slopes, atol=1e-4)


def test_a_large_offset_changes_nothing_and_controls_can_be_left_out(result):
    shifted = [states.astype(float) + 1e9 for states in planted()[0]]
    plain = measure_geometry(Trajectories.from_arrays(shifted), controls=False)
    for name in "d_mle", "d95_global", "d95_local", "alignment", "coherence", "silhouette":
        assert getattr(plain, name).value == pytest.approx(getattr(result, name).value, rel=1e-4)
        assert getattr(plain, name).interval is None
    assert not plain.controls


@pytest.mark.parametrize("first", [0, 1])
def test_chains_of_mixed_precision_stay_one_cloud(result, first):
    chains = [x.astype(float) if i % 2 == first else x for i, x in enumerate(planted()[0])]
    found = measure_geometry(Trajectories.from_arrays(chains), controls=False)
    assert found.d_mle.value == pytest.approx(result.d_mle.value, rel=1e-4)


def test_one_far_start_does_not_blur_the_neighbours_of_the_rest():
    rng = np.random.default_rng(3)
    x = (rng.normal(size=(300, 8)) @ rng.normal(size=(8, 256)) / 8**0.5).astype(np.float32)
    x[0] = 1e4 * rng.normal(size=256)
    found = measure_geometry(Trajectories.from_arrays(x[:, None]), controls=False)
    assert found.d_mle.value == pytest.approx(mle(x), rel=1e-5)


def test_a_sampled_run_counts_each_prompt_once_and_skips_bad_chains(result, make_run, tmp_path):
    chains, _ = planted()
    # A second chain of each prompt, whose start differs by rounding alone.
    copies = [np.concatenate([x[:1] * np.float16(1.001), x[1:]]) for x in chains]
    make_run(
        tmp_path,
        [*chains, *copies, np.zeros((0, WIDTH))],
        example=[*range(N), *range(N), 0],
        sample=[0] * N + [1] * N + [2],
        stop_reason=["stop"] * 2 * N + ["non_finite"],
    )
    found = jaxgeom.analyze(tmp_path)
    assert found.d_mle.value == pytest.approx(result.d_mle.value, rel=0.01)
    assert found.d_mle.excluded == {"not finite": 1, "same prompt": N}
    assert (found.coherence.n, found.coherence.excluded) == (2 * N, {"not finite": 1})
    # Copies add no information, so they must not narrow the interval.
    assert found.coherence.interval.low == pytest.approx(result.coherence.interval.low, abs=5e-4)

    saved = json.loads((tmp_path / "results" / "geometry.json").read_text())
    assert saved["d95_global"]["value"] == found.d95_global.value
    assert read_per_example(tmp_path, "geometry")["usable"].sum() == 2 * N
    page = jaxgeom.write_report(tmp_path).read_text()
    assert page.count("data:image/png") == 3
    assert found.controls["coherence_shuffled"].sentence in page


def test_bad_chains_are_counted_and_too_few_say_why(tmp_path):
    good = planted()[0][:2]
    spoiled = good[0].copy()
    spoiled[5, 0] = np.inf
    still = np.ones((LONGEST, WIDTH), np.float16)
    np.savez(tmp_path / "few.npz", *good, spoiled, still, good[0][:3], good[0][:0])
    found = jaxgeom.analyze(tmp_path / "few.npz")

    bad = {"not finite": 1, "no states": 1}
    assert found.d95_global.excluded == bad | {"same start": 1}
    assert found.coherence.excluded == bad | {"under 4 states": 1, "no direction": 1}
    assert (found.alignment.n, found.d95_local.n, found.d95_global.n) == (3, 2, 3)
    assert np.isnan(found.d_mle.value) and found.phase is None
    assert found.d_mle.reason == "it needs 11 distinct start states and there are 3"
    assert found.coherence.interval is None
    assert all(control.differs is None for control in found.controls.values())
    assert sum("near its bound" in note for note in found.notes) == 2

    saved = jaxgeom.Geometry.read(tmp_path / "few-geometry")
    table = report.tables(saved)[0]
    assert isinstance(table, Table) and table.rows[2][1:] == [None, None, "not measurable"]
    assert len(saved.plot()) == 2


def test_constant_data_has_no_numbers(tmp_path):
    np.save(tmp_path / "same.npy", np.full((6, 3, WIDTH), 0.1))
    found = jaxgeom.analyze(tmp_path / "same.npy", tmp_path)
    assert str(found).count("not measurable") == len(found.measures) + 1  # and the phase
    assert "not measurable" in jaxgeom.write_report(tmp_path).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("width", [250, 576])
def test_chains_of_real_sizes_equal_the_reference(width):
    rng = np.random.default_rng(0)
    chains = [rng.normal(size=(n, width)).cumsum(0).astype("f2") for n in (400, 301, 270, 250, 120)]
    frame = measure_geometry(Trajectories.from_arrays(chains), controls=False).to_frame()
    steps = [np.diff(x.astype(float), axis=0) for x in chains]
    assert frame.d95_local.tolist() == [d95(x.astype(float)) for x in chains]
    expected = [cosines(v[1:], v[:-1]).mean() for v in steps]
    np.testing.assert_allclose(frame.coherence, expected, atol=1e-5)


@pytest.mark.parametrize("states", [16, 48])
def test_the_pass_makes_no_batched_call_of_lapack(states):
    """Two of them at once can deadlock, which no test could wait for."""
    batch = np.zeros((3, states, 64), np.float32), np.full(3, states, np.int32), None
    program = chain_pass._measure_batch.lower(*batch, 0.95, 64, True).as_text()
    calls = [line for line in program.splitlines() if "@lapack_" in line]
    assert calls or not chain_pass.on_cpu()
    assert not any("tensor<3x" in line for line in calls)


def test_ragged_chains_compile_a_handful_of_shapes(monkeypatch):
    monkeypatch.setattr(chain_pass, "on_cpu", lambda: True)
    rng = np.random.default_rng(2)
    before = chain_pass._measure_batch._cache_size()
    ragged = [rng.normal(size=(t, 8)) for t in range(4, 44)]
    chain_pass.measure_chains(Trajectories.from_arrays(ragged), chain_pass.Options(controls=False))
    assert chain_pass._measure_batch._cache_size() - before == 1

    lengths = rng.integers(4, 514, 7473)
    sizes = chain_pass.bucket_sizes(lengths, 8192)
    assert len(sizes) <= 6
    assert sizes[np.searchsorted(sizes, lengths)].sum() < 1.3 * lengths.sum()


def test_the_papers_conditions_get_its_labels():
    published = {(0.72, 0.07): "liquid", (0.94, 0.26): "crystalline", (0.63, 0.417): "lattice"}
    assert {point: phases.phase(*point) for point in published} == published


def test_bad_requests_name_the_remedy(make_run, tmp_path):
    with pytest.raises(JaxgeomError, match="from_arrays"):
        measure_geometry(planted()[0])
    with pytest.raises(JaxgeomError, match="between 0 and 1"):
        measure_geometry(Trajectories.from_arrays(planted()[0]), variance=95)
    with pytest.raises(JaxgeomError, match="'eos'"):
        Trajectories.from_arrays(planted()[0], stop_reasons=["eos"] * N)
    for name in "ab":
        make_run(tmp_path / name, planted()[0][:1])
    with pytest.raises(JaxgeomError, match="another run"):
        jaxgeom.analyze(tmp_path / "a", tmp_path / "b")
