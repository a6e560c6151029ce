"""States from arrays and files of every layout give the same trajectories."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file
from typer.testing import CliRunner

from jaxgeom import JaxgeomError, Trajectories
from jaxgeom.analysis.geometry.chains import measure_chains
from jaxgeom.analysis.geometry.result import Options
from jaxgeom.cli.app import app
from jaxgeom_kernels.blocks import on_cpu

LENGTHS = np.array([3, 5, 1, 4, 2, 5, 3, 2, 4, 5, 1, 2])
# Small whole numbers, which every float type holds exactly.
CHAINS = [
    np.random.default_rng(i).integers(1, 99, (t, 4)).astype("f4") for i, t in enumerate(LENGTHS)
]
JOINED = np.concatenate(CHAINS)
MASK = np.arange(5) < LENGTHS[:, None]
LEFT = MASK[:, ::-1].copy()
ROW = np.array([0.5, -2, 3, 0.25])
NOISE = np.random.default_rng(0).normal(size=(12, 5, 4))


def padded(fill, mask=MASK):
    states = np.full((len(CHAINS), 5, 4), fill, np.float32)
    states[mask] = JOINED
    return states


def assert_are_the_chains(found):
    assert (found.lengths.tolist(), found.width) == (LENGTHS.tolist(), 4)
    for states, expected in zip(found, CHAINS, strict=True):
        np.testing.assert_array_equal(states.astype(np.float32), expected)
    np.testing.assert_array_equal(found[-1].astype(np.float32), CHAINS[-1])


ARRAYS = {
    "list": lambda: (CHAINS,),
    "nested lists": lambda: ([states.tolist() for states in CHAINS],),
    "JAX bfloat16": lambda: (jnp.asarray(padded(7), jnp.bfloat16), jnp.asarray(LENGTHS)),
    "padded": lambda: (padded(7), LENGTHS.tolist()),
    "left-padded": lambda: (padded(7, MASK[:, ::-1]), MASK[:, ::-1].astype(int)),
    "padded with NaN": lambda: (padded(np.nan),),
    "padded with zeros": lambda: (padded(0),),
    "padded with zeros on the left": lambda: (padded(0, MASK[:, ::-1]),),
    "padded with zeros on the left, and lengths": lambda: (padded(0, LEFT), LENGTHS),
    "padded with NaN on the left, and lengths": lambda: (padded(np.nan, LEFT), LENGTHS),
    "padded with one row on the left, and lengths": lambda: (padded(ROW, LEFT), LENGTHS),
    "padded with zeros, as a list": lambda: (list(padded(0)),),
    "padded with a masked array": lambda: (np.ma.masked_equal(padded(-1), -1),),
    "a list with a mask": lambda: (list(padded(7, LEFT)), LEFT),
    "noise on the right": lambda: (padded(NOISE), LENGTHS),
    "big-endian": lambda: (padded(7).astype(">f4"), LENGTHS.astype(">i8")),
    "joined": lambda: (JOINED, LENGTHS),
    "joined, with the mask it had": lambda: (JOINED, LEFT),
}


@pytest.mark.parametrize("layout", ARRAYS)
def test_arrays(layout):
    found = Trajectories.from_arrays(*ARRAYS[layout]())
    assert_are_the_chains(found)
    assert bool(found.notes) == layout.startswith("padded with")


def test_chains_that_all_start_at_the_origin_keep_that_state():
    walks = np.arange(4.0)[None, :, None] * np.ones((3, 1, 2))
    assert Trajectories.from_arrays(walks).lengths.tolist() == [4, 4, 4]


def test_a_mask_is_obeyed_and_must_agree_with_the_lengths():
    assert_are_the_chains(Trajectories.from_arrays(padded(NOISE, LEFT), LENGTHS, mask=LEFT))
    with pytest.raises(JaxgeomError, match=r"disagree \(3 against 2 states in chain 0\)"):
        Trajectories.from_arrays(padded(NOISE, LEFT), LENGTHS - 1, mask=LEFT)


@pytest.mark.parametrize("fill", [0, -100])
def test_a_single_row_of_padding_on_the_left(fill):
    states, lengths = NOISE.copy(), 5 - np.arange(12) % 2
    states[1::2, 0] = fill
    np.testing.assert_array_equal(Trajectories.from_arrays(states, lengths)[1], NOISE[1, 1:])


ONE_SHORT = (np.arange(5) < 5 - np.arange(12)[:, None] % 2)[..., None]
HIDDEN_PADDING = {
    "one row": (padded(ROW),),
    "one row on the left": (padded(ROW, LEFT),),
    "one row, in a list": (list(padded(ROW)),),
    "one row, once": (np.where(ONE_SHORT, NOISE, ROW),),
    "one value, once on the left": (np.where(ONE_SHORT[:, ::-1], NOISE, -100),),
    "the last state": (np.stack([np.pad(x, [(0, 5 - len(x)), (0, 0)], "edge") for x in CHAINS]),),
    "a mask of the padding": (padded(0), ~MASK),
    "a mask of the other side": (padded(0), LEFT),
    "lengths that are one too long": (padded(0), np.minimum(LENGTHS + 1, 5)),
}


@pytest.mark.parametrize("case", HIDDEN_PADDING)
def test_padding_is_never_read_as_states(case):
    with pytest.raises(JaxgeomError, match="like padding"):
        list(Trajectories.from_arrays(*HIDDEN_PADDING[case]))


REAL = {
    "one start": np.concatenate([NOISE[[0] * 12, :1], NOISE[:, 1:]], 1),
    "one prefix": np.concatenate([NOISE[[0] * 12, :3], NOISE], 1),
    "samples of a few prompts": np.concatenate([NOISE[np.arange(12) // 5, :1], NOISE[:, 1:]], 1),
    "copies": NOISE[np.arange(12) // 3],
    "one goal": np.concatenate([NOISE, NOISE[[0] * 12, :1]], 1),
    "from the origin": NOISE - NOISE[:, :1],
    "a chain that never moves": np.concatenate([NOISE[1:], NOISE[:1, [0] * 5]]),
    "a loop": NOISE[:, [0, 1, 2, 1, 2, 1, 2]],
}


@pytest.mark.parametrize("case", REAL)
def test_states_that_chains_share_are_not_padding(case):
    states = REAL[case]
    np.testing.assert_array_equal(list(Trajectories.from_arrays(states)), states)
    lengths = states.shape[1] - np.arange(12) % 2
    np.testing.assert_array_equal(Trajectories.from_arrays(states, lengths)[1], states[1, :-1])


def test_full_lengths_say_that_repeated_rows_are_states():
    found = Trajectories.from_arrays(padded(ROW), [5] * 12)
    np.testing.assert_array_equal(list(found), padded(ROW))


@pytest.mark.parity
def test_torch_tensors():
    import torch

    tensors = [torch.tensor(x, dtype=torch.bfloat16, requires_grad=True) for x in CHAINS]
    assert_are_the_chains(Trajectories.from_arrays(tensors))
    assert_are_the_chains(Trajectories.from_arrays(torch.tensor(padded(7)), torch.tensor(MASK)))
    eights = torch.tensor([[[1.0, 2], [3, 4]]]).to(torch.float8_e4m3fn)
    assert Trajectories.from_arrays(eights)[0].tolist() == [[1, 2], [3, 4]]


FILES = {
    "one per chain": lambda: {f"chain{i}": states for i, states in enumerate(CHAINS)},
    "padded": lambda: {"states": padded(7), "lengths": LENGTHS, "ids": np.zeros((12, 5))},
    "masked": lambda: {"h": padded(7).astype("f2"), "attention_mask": MASK},
    "both": lambda: {"states": padded(NOISE, LEFT), "lengths": LENGTHS, "attention_mask": LEFT},
    "renamed": lambda: {"states": padded(NOISE, LEFT), "lengths": LENGTHS, "attn_mask": LEFT},
    "left": lambda: {"states": padded(0, LEFT), "lengths": LENGTHS},
    "bfloat16": lambda: {"states": padded(7).astype(jnp.bfloat16), "lengths": LENGTHS},
    "joined": lambda: {"states": JOINED, "offsets": np.cumsum([0, *LENGTHS])},
}
SAVERS = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "compressed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "by-columns.npz": lambda path, arrays: np.savez(
        path, **{name: np.asfortranarray(array) for name, array in arrays.items()}
    ),
    "a.safetensors": lambda path, arrays: save_file(arrays, path),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("layout", FILES)
def test_files(layout, name, tmp_path):
    SAVERS[name](tmp_path / name, FILES[layout]())
    assert_are_the_chains(Trajectories.open(tmp_path / name))


def test_npy_with_lengths_beside_it_bfloat16_and_start_states(tmp_path):
    np.save(tmp_path / "states.npy", padded(7))
    np.save(tmp_path / "lengths.npy", LENGTHS)
    assert_are_the_chains(
        Trajectories.open(tmp_path / "states.npy", lengths=tmp_path / "lengths.npy")
    )
    save_file({"states": padded(0).astype(jnp.bfloat16)}, tmp_path / "b.safetensors")
    assert_are_the_chains(Trajectories.open(tmp_path / "b.safetensors"))
    np.save(tmp_path / "starts.npy", JOINED)
    starts = Trajectories.open(tmp_path / "starts.npy")
    assert (starts.lengths == 1).all() and "start states" in starts.notes[0]


@pytest.mark.parametrize("dtype", [">f2", ">f8", jnp.bfloat16, np.longdouble])
def test_npy_files_of_other_floats_reach_jax(dtype, tmp_path):
    np.save(tmp_path / "a.npy", padded(0).astype(dtype))
    found = Trajectories.open(tmp_path / "a.npy")
    assert_are_the_chains(found)
    np.testing.assert_array_equal(jnp.asarray(found[0]).astype("f4"), CHAINS[0])


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2])
@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.safetensors"])
def test_float8_files_are_refused_by_name(name, dtype, tmp_path):
    save = SAVERS.get(name, lambda path, arrays: np.save(path, arrays["states"]))
    save(tmp_path / name, {"states": padded(0).astype(dtype)})
    with pytest.raises(JaxgeomError, match="such as float8"):
        Trajectories.open(tmp_path / name)


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"mask": MASK, "lengths": LENGTHS[::-1]}, "The mask and the lengths disagree"),
        ({"mask": MASK, "attention_mask": LEFT}, "mask and attention_mask disagree"),
        ({"lengths": LENGTHS, "offsets": np.arange(13)}, "lengths and offsets disagree"),
        ({"padding_mask": ~MASK}, "'padding_mask', which may mark padding"),
        ({"mask": np.where(MASK, 0, -np.inf)}, "1 for a state and 0 for padding"),
        ({"mask": MASK[:, 1:]}, "one value for each row"),
    ],
)
def test_a_file_that_is_unclear_about_its_padding_is_refused(extras, message, tmp_path):
    np.savez(tmp_path / "a.npz", states=padded(NOISE), **extras)
    with pytest.raises(JaxgeomError, match=message):
        Trajectories.open(tmp_path / "a.npz")


def test_a_file_of_lengths_does_not_displace_the_mask(tmp_path):
    np.savez(tmp_path / "a.npz", states=padded(NOISE, LEFT), mask=LEFT)
    np.save(tmp_path / "n.npy", LENGTHS)
    assert_are_the_chains(Trajectories.open(tmp_path / "a.npz", lengths=tmp_path / "n.npy"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "at least one"),
        ((None,), "Trajectory 0 has shape"),
        ((JOINED,), "start states only"),
        (([JOINED, JOINED[:, :2]],), "Trajectory 1 has shape"),
        ((padded(0), LENGTHS + 1), "at most 5"),
        ((padded(0), LENGTHS[1:]), "12 whole numbers"),
        ((JOINED, LENGTHS[1:]), "add up to"),
        (("states.npy",), "Trajectories.open"),
    ],
)
def test_wrong_shapes_are_refused(arguments, message):
    with pytest.raises(JaxgeomError, match=message):
        Trajectories.from_arrays(*arguments)


def test_bad_files_are_refused(tmp_path):
    ragged = np.array(CHAINS, object)
    np.save(tmp_path / "pickled.npy", ragged)
    np.savez(tmp_path / "pickled.npz", states=ragged)
    np.savez(tmp_path / "two.npz", a=padded(0), b=padded(0))
    for name in "cut.npy", "cut.npz", "cut.safetensors":
        SAVERS.get(name.replace("cut", "a"), lambda path, a: np.save(path, a["x"]))(
            tmp_path / name, {"x": padded(0)}
        )
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-50])
    (tmp_path / "states.pt").touch()
    np.save(tmp_path / "bits.npy", padded(0).astype(jnp.bfloat16).view("u2"))
    messages = {"two.npz": "Cannot tell", "states.pt": "is not a .npy", "absent.npy": "not exist"}
    messages["bits.npy"] = "bits of bfloat16"
    for name in [path.name for path in tmp_path.iterdir()] + ["absent.npy"]:
        with pytest.raises(JaxgeomError, match=messages.get(name, "cannot be read")):
            Trajectories.open(tmp_path / name)


@pytest.mark.skipif(not on_cpu(), reason="an accelerator's batches are larger than this file")
def test_a_file_is_streamed(tmp_path):
    states = np.random.default_rng(0).standard_normal((640, 32, 512), np.float32)
    np.savez(tmp_path / "large.npz", states=states)
    options = Options(controls=False)
    measure_chains(Trajectories.from_arrays(states[:32]), options)
    tracemalloc.start()
    found = measure_chains(Trajectories.open(tmp_path / "large.npz"), options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.usable.all()
    assert peak < states.nbytes / 2


def test_the_command_prints_the_table_and_writes_a_report(tmp_path):
    np.savez(tmp_path / "states.npz", *(states[:3] for states in CHAINS[:4]))
    arguments = ["analyze", str(tmp_path / "states.npz"), "--out", str(tmp_path), "--no-controls"]
    done = CliRunner().invoke(app, arguments)
    assert done.exit_code == 0, done.output
    assert "Global d95" in done.output and "not measurable" in done.output
    assert (tmp_path / "report.html").exists()
