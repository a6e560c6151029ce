"""Random workloads in cramped caches, on a stand-in for the devices that needs no compilation.

Its key is a hash of the token, the position and the edit. Its state is the sum of the keys that a
token reads through its page table, so a wrong, stale or doubly owned page changes the state.
"""

from dataclasses import replace

import numpy as np
import pytest

from jaxgeom import Request
from jaxgeom.engine import requests as requests_module
from jaxgeom.engine.attention import AttentionPages
from jaxgeom.engine.batching import Batcher
from jaxgeom.engine.beams import GuidedChain, beam_pages
from jaxgeom.engine.edits import EditList
from jaxgeom.engine.guide import Guide
from jaxgeom.engine.layout import NOWHERE, SAMPLED, given_tokens, lay_out
from jaxgeom.engine.memory import Plan
from jaxgeom.engine.requests import LiveChain
from jaxgeom.engine.runner import Runner
from jaxgeom.engine.scheduler import Scheduler
from jaxgeom.engine.state_log import Spool, StateLog
from jaxgeom.engine.steps import Output
from jaxgeom.engine.tuning import CPU
from jaxgeom_models.attention.backend import PAGE
from jaxgeom_models.overlap import Overlap

STOP = 9
EDITED_FROM = np.array([EditList().first, 0, 70, 140])  # by the number of the edit list


def keys_of(tokens, positions, edit_lists):
    edited = edit_lists * (positions >= EDITED_FROM[edit_lists])
    return (tokens + 11 * edited + 1) * (positions + 7919).astype(int) ** 2 % 10007


def choice(states, streams):
    """Mostly 0 and 1, so that guesses often hold, and now and then the stop token."""
    mixed = states * 31 + streams * 17
    return np.where(mixed % 499 == 0, STOP, mixed % 5 == 0)


class FakeRunner(Runner):
    flops_per_token, overlap = 1e12, Overlap(2)

    def __init__(self, plan, replicas):
        self._plan, self.cache = plan, np.zeros((replicas, plan.pages, PAGE), int)
        self.attention = [AttentionPages(plan.pages, plan.origin) for _ in range(replicas)]

    def rehearse(self, shape):
        return list

    def prefill(self, replicas, shape):
        self.step(replicas, lay_out(replicas, shape, self._plan), 0, 0)

    def _dispatch(self, replicas, shape, count):
        host, tokens = lay_out(replicas, shape, self._plan, count), 0
        streams = np.zeros((len(replicas), shape.tokens), int)
        for row, spans in zip(streams, replicas, strict=True):
            own = [chain.request.stream[0] for chain, _, size in spans for _ in range(size)]
            row[: len(own)] = own
        given = given_tokens(replicas, shape, count)
        for step in range(count):
            states = self.step(replicas, host, step, tokens)
            following = given[min(step, len(given) - 1)]
            tokens = np.where(following == SAMPLED, choice(states, streams.ravel()), following)
            top = (tokens[:, None] + np.arange(3)) % 10, -(states[:, None] + np.arange(3)) % 7 - 9.0
            column = states[:, None].astype(np.float32)
            numbers = -np.ones(len(tokens)), column[:, 0]
            yield Output(column, tokens, *numbers, *top, -column[:, None]), []

    def copy_pages(self, replicas):
        for cache, attention, moves in zip(self.cache, self.attention, replicas, strict=True):
            for source, target in moves:
                cache[target] = cache[source]
                attention.copy(source, target)

    def step(self, replicas, host, step, sampled):
        origin, count = self._plan.origin, len(replicas)
        tokens = np.where(host.tokens[step] == SAMPLED, sampled, host.tokens[step])
        keys = keys_of(tokens, host.slots[step] - origin, host.edit_lists).reshape(count, -1)
        slots, pages = host.slots[step].reshape(count, -1), host.pages[step].reshape(count, -1)
        tiles = host.first.tiles.reshape(count, -1, host.first.tiles.shape[-1])
        tables, states = host.first.tables.reshape(*tiles.shape[:2], -1), np.zeros_like(keys)
        for r, cache in enumerate(self.cache):
            live = pages[r] != NOWHERE
            cache[pages[r, live], slots[r, live] % PAGE] = keys[r, live]
            sums = cache[tables[r]].reshape(len(tables[r]), -1)[:, origin:].cumsum(axis=1)
            tile, query = np.nonzero(tiles[r] != NOWHERE)
            places = tiles[r, tile, query]
            states[r, places] = sums[tile, slots[r, places] - origin]
        self._keep(replicas, step, [np.repeat(states.reshape(-1, 1), origin + 1, axis=1)])
        return states.ravel()


def random_request(rng, index, prompt, guides):
    def then(done):
        return Request([*prompt, *done.tokens[: len(done.tokens) * 3 // 4], 5, 6, 7], 4, (index, 0))

    guide = Guide(lambda draft: draft.states[-1, 0] % 2, lambda *_: 0, 20, 25, 3)
    limit = int(rng.choice([0, 20, 250, 250, 250, 250]))
    if guides and rng.random() < 0.3:
        return Request(prompt, 50, (index, 0), then, 7, guide)
    reply = [2 + index % 7] * min(limit, 3 * (index % 3))
    return Request(prompt, limit, (index, 0), then if rng.random() < 0.5 else None, 7, reply=reply)


def check(done, request, edit_list):
    tokens, start = np.array([*request.prompt, *done.tokens], int), len(request.prompt) - 1
    states = keys_of(tokens, np.arange(len(tokens)), edit_list).cumsum()
    np.testing.assert_array_equal(done.states[:, 0], states[start:])
    np.testing.assert_array_equal([row[0, 0] for row in done.attention.rows], states)
    np.testing.assert_array_equal(done.entropies, done.states[:-1, 0])
    assert STOP not in done.tokens[:-1]
    assert len(done.tokens) == request.max_new_tokens or done.tokens[-1] == STOP
    if not request.guide:
        chosen = choice(states[start + len(request.reply) : -1], request.stream[0])
        np.testing.assert_array_equal(done.tokens, [*request.reply, *chosen])
    if done.layers is not None:
        np.testing.assert_array_equal(done.layers[:, 0], -done.states)
    if request.then:
        check(done.follow_up, request.then(done), edit_list)


def run_workload(seed, folder):
    rng = np.random.default_rng(seed)
    replicas, origin, guides = 1 + seed % 2, int(rng.integers(PAGE)), seed % 3 == 0
    tuning = replace(CPU, burst=int(rng.choice([1, 5])), chunks=(48,), rows=(1, 4))
    tuning = replace(tuning, fewest_to_part=[2, 2, 48][seed // 2 % 3])
    prefix, requests = rng.integers(0, 9, 150).tolist(), []
    while len(requests) < 12:
        prompt = (
            prefix[: rng.choice([0, 80, 150, rng.integers(150)])]
            + rng.integers(0, 9, rng.integers(1, 60)).tolist()
        )
        for _ in range(rng.integers(1, 4)):
            requests.append(random_request(rng, len(requests), prompt, guides))
    edit_lists = rng.choice([0, 0, 0, 1, 2, 3], len(requests))
    table = -(-(origin + max(each.positions for each in requests) + tuning.overrun) // PAGE)
    pages = table + max(beam_pages(each.guide) for each in requests) + int(rng.integers(8))
    plan = Plan(5, pages, 6, 3 * guides, table, origin, 100, pages, ahead=0 if guides else seed % 4)
    states, layers = Spool((16, 1), folder), Spool((16, 1, 1), folder)

    def begin(index):
        request = requests[index]
        if request.guide:
            chain = GuidedChain(index, request, states, origin)
        else:
            chain = LiveChain(index, request, states, StateLog(layers, request.max_new_tokens + 1))
        chain.edits = EditList(edit_lists[index], EDITED_FROM[edit_lists[index]])
        return chain

    def on_step(read, generated, steps=iter(range(20000))):  # noqa: B008
        assert next(steps, None) is not None, "it does not end"

    batcher = Batcher(FakeRunner(plan, replicas), tuning, plan, frozenset([STOP]), on_step)
    finished = list(batcher.run(len(requests), begin))
    assert sorted(done.index for done in finished) == list(range(len(requests)))
    for done in finished:
        check(done, requests[done.index], edit_lists[done.index])
    for scheduler in batcher._schedulers:
        held = {*scheduler._latest.pages, *scheduler._stem.pages}
        assert sorted([*scheduler._free, *held]) == list(range(pages))


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 40), marks=pytest.mark.slow)])
def test_every_token_reads_its_own_chain_and_every_page_comes_back(seeds, tmp_path, monkeypatch):
    suspended, suspend = [], Scheduler._suspend_latest
    monkeypatch.setattr(Scheduler, "_suspend_latest", lambda s: suspended.append(1) or suspend(s))
    monkeypatch.setattr(requests_module, "_LIKELY_REACHED", 30)
    monkeypatch.setattr("jaxgeom.engine.scheduler.USUAL_REPLY", 4)
    for seed in seeds:
        run_workload(seed, tmp_path)
    assert len(suspended) >= len(seeds)
