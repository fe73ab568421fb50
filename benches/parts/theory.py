"""The theory engine beside vectorised NumPy, with the answers checked to agree.

    python benches/parts/theory.py [--hallway PATH] [--only NAME ...] [--small]

Each side of each comparison runs in a fresh process on one thread, and is timed in CPU seconds.
Memory is the peak resident size of the whole process, interpreter and libraries included.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import scipy.sparse

import fdvf_fast as ff
from fdvf_fast.model.examples import random_model, random_policy, uniform_policy
from fdvf_fast.model.pomdp import tables_of

HALLWAY = Path(__file__).resolve().parents[3] / "shared/data/pomdp/pomdp-org/hallway.POMDP"


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def fastest(work, repeats=3):
    return min((timed(work) for _ in range(repeats)), key=lambda run: run[1])


def with_peak(function, *arguments):
    result = function(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return *result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def apart(function, *arguments):
    """The answer, the seconds and the peak megabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(with_peak, function, *arguments).result()


def listed_moments(horizon, repeats):
    """Σ_F and Σ_R of a model with 4 states and 8 cells."""
    model = random_model(4, 4, 2)
    policy = random_policy(model)

    def work():
        return ff.theory.Problem(model, policy, policy, horizon, method="exact")._futures.matrices

    return fastest(work, repeats)


def listed_moments_numpy(horizon):
    model = random_model(4, 4, 2)
    tables, policy = tables_of(model), random_policy(model)
    transition, reward = tables.transition(0), tables.rewards.observation[0].T.reshape(-1, 1)
    chances = (tables.emission(0).T * policy.T[:, :, None]).transpose(2, 0, 1)[..., None]

    def work():
        outcomes, returns, moments = np.ones((4, 1)), np.zeros(1), np.zeros((2, horizon, 4, 4))
        for step in reversed(range(horizon)):
            moved = (transition @ outcomes).transpose(1, 0, 2)[:, :, None]
            outcomes = (chances * moved).reshape(4, -1)
            returns = (reward + returns).ravel()
            posteriors = outcomes / outcomes.sum(axis=0)
            moments[0, step] = outcomes @ posteriors.T
            posteriors *= returns
            moments[1, step] = outcomes @ posteriors.T
        return moments

    return fastest(work)


def many_futures(options):
    horizon = 8 if options.small else 10
    moments, seconds, peak = apart(listed_moments, horizon, 1)
    np.testing.assert_allclose(moments[0].sum(axis=1), 1, rtol=1e-9)
    print(f"{8**horizon:.3g} futures of a 4-state model: {seconds:.1f} s, {peak:.0f} MB")


def per_path(options):
    horizon = 7 if options.small else 8
    ours, seconds, _ = apart(listed_moments, horizon, 3)
    theirs, rival, peak = apart(listed_moments_numpy, horizon)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)
    futures = sum(8**length for length in range(1, horizon + 1))
    ours, theirs = 1e9 * seconds / futures, 1e9 * rival / futures
    print(
        f"per path, on {futures:.3g} futures: {ours:.2f} ns;"
        f" NumPy {theirs:.1f} ns in {peak:.0f} MB; {theirs / ours:.1f} times faster"
    )


def simulated_log(episodes):
    model = random_model()
    return model.simulate(uniform_policy(model), episodes, 20, states=True)


def fingerprint(matrices):
    """Does not depend on the order of columns."""
    return np.array([[m.shape[1], m.nnz, *(m @ m.T).toarray().ravel()] for m in matrices])


def counted(episodes):
    log = simulated_log(episodes)
    found, seconds = timed(lambda: ff.theory.count_matrices(log))
    matrices = [*found.beliefs.values(), *found.outcomes.values()]
    return fingerprint(matrix.matrix for matrix in matrices), seconds


def counted_numpy(episodes):
    """It takes the log's order and codes on trust, which `count_matrices` has to establish."""
    log = simulated_log(episodes)

    def work():
        observations, actions, states = (
            np.ascontiguousarray(log[name].to_numpy().reshape(episodes, 20).T)
            for name in ("observation", "action", "state")
        )
        cells, ones = observations * 4 + actions, np.ones(episodes)
        beliefs, outcomes, paths = [], [], np.zeros(episodes, np.int64)
        for step in range(20):
            if step:
                paths = np.unique(paths * 64 + cells[step - 1], return_inverse=True)[1]
            matrix = scipy.sparse.coo_array((ones, (states[step], paths))).tocsr()
            matrix.data /= np.bincount(paths)[matrix.indices]
            beliefs.append(matrix)
        paths = np.zeros(episodes, np.int64)
        for step in reversed(range(20)):
            paths = np.unique(paths * 64 + cells[step], return_inverse=True)[1]
            matrix = scipy.sparse.coo_array((ones, (states[step], paths))).tocsr()
            matrix.data /= np.repeat(np.bincount(states[step]), np.diff(matrix.indptr))
            outcomes.insert(0, matrix)
        return beliefs + outcomes

    matrices, seconds = timed(work)
    return fingerprint(matrices), seconds


def from_log(options):
    episodes = 100_000 if options.small else 1_000_000
    (ours, seconds, _), (theirs, rival, _) = (
        apart(counted, episodes),
        apart(counted_numpy, episodes),
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)
    print(
        f"B and O from {episodes:,} × 20 logged steps: {seconds:.2f} s;"
        f" NumPy and SciPy {rival:.2f} s; {rival / seconds:.1f} times faster"
    )


def hallway_problem(path):
    model = ff.read_pomdp(path)
    return model, uniform_policy(model), random_policy(model), 100


def sampled(path, samples):
    problem = hallway_problem(path)
    result, seconds = timed(lambda: ff.coverage(*problem, method="monte_carlo", samples=samples))
    moments = ff.theory.Problem(*problem, method="monte_carlo", samples=2000).second_moments()
    assert result.to_polars().height == 100
    names = "belief", "outcome", "outcome_reward"
    middle = [[getattr(moments, name + part)[50] for name in names] for part in ("", "_stderr")]
    return np.array(middle), seconds


def sampled_numpy(path, samples):
    """The same moments, solves and maxima, but no standard errors, and one sample of ordinary
    episodes for histories and one from an even start for futures."""
    model, behavior, target, horizon = hallway_problem(path)
    tables, random = tables_of(model), np.random.default_rng(0)
    transition, states = tables.transition(0), tables.states
    emissions = [tables.emission(0).T, *[tables.emission(1).T] * (horizon - 1)]
    paid = scipy.sparse.csr_array(tables.transitions[0], copy=True)
    paid.data = tables.rewards.transition[0]
    paid = paid.toarray().reshape(transition.shape)

    def draw(table, rows):
        edges = (table.cumsum(axis=1) + np.arange(len(table))[:, None]).ravel()
        found = np.searchsorted(edges, rows + random.random(len(rows)), side="right")
        return np.minimum(found - rows * table.shape[1], table.shape[1] - 1)

    def play(start):
        state, steps = random.choice(states, samples, p=start), []
        for step in range(horizon):
            seen = draw(emissions[step].T, state)
            action = draw(behavior, seen)
            after = draw(transition.reshape(-1, states), action * states + state)
            steps.append((seen, action, paid[action, state, after]))
            state = after
        return steps

    def moved(vectors, actions, matrices):
        for action, matrix in enumerate(matrices):
            rows = np.flatnonzero(actions == action)
            vectors[rows] = vectors[rows] @ matrix
        return vectors

    def chain(policy, step):
        chances = emissions[step].T @ policy
        rewards = np.einsum("sa,ast,ast->s", chances, transition, paid)
        return np.einsum("sa,ast->st", chances, transition), rewards

    def work():
        moments, figures = np.zeros((3, horizon, states, states)), []
        beliefs, occupancy = np.tile(tables.initial, (samples, 1)), tables.initial
        for step, (seen, action, _) in enumerate(play(tables.initial)):
            moments[0, step] = beliefs.T @ beliefs / samples
            theta = np.linalg.pinv(moments[0, step], rtol=1e-12, hermitian=True) @ occupancy
            figures.append((theta @ occupancy, np.abs(beliefs @ theta).max()))
            beliefs = moved(beliefs * emissions[step][seen], action, transition)
            beliefs /= beliefs.sum(axis=1, keepdims=True)
            occupancy = occupancy @ chain(target, step)[0]
        crowds = [np.full(states, 1 / states)]
        for step in range(horizon):
            crowds.append(crowds[-1] @ chain(behavior, step)[0])
        posteriors, returns, values = (
            np.ones((samples, states)),
            np.zeros(samples),
            np.zeros(states),
        )
        rewarded, backward = np.zeros((samples, states)), transition.transpose(0, 2, 1)
        for step, (seen, action, reward) in reversed(list(enumerate(play(crowds[0])))):
            rewarded = moved(rewarded, action, backward)
            rewarded += moved(posteriors.copy(), action, backward * paid.transpose(0, 2, 1))
            posteriors, chances = moved(posteriors, action, backward), emissions[step][seen]
            chances /= np.einsum("ns,ns->n", posteriors, chances)[:, None]
            posteriors *= chances
            rewarded *= chances
            returns += reward
            weighted = posteriors / (samples * posteriors @ crowds[step])[:, None]
            moments[1:, step] = posteriors.T @ weighted, rewarded.T @ weighted
            moves, rewards = chain(target, step)
            values = rewards + moves @ values
            inverse = np.linalg.pinv(moments[1, step], rtol=1e-12, hermitian=True)
            theta = np.linalg.pinv(moments[2, step], rtol=1e-12) @ values
            regularity = np.einsum("ns,ns->n", posteriors @ inverse, posteriors).max()
            largest = np.abs(posteriors @ (inverse @ values)).max()
            figures.append((regularity, largest, np.abs(returns * (posteriors @ theta)).max()))
        return moments[:, 50]

    return timed(work)


def monte_carlo(options):
    if not options.hallway.is_file():
        print(f"coverage on hallway: skipped, since {options.hallway} is absent")
        return
    samples = 4000 if options.small else 20_000
    (ours, stderr), seconds, peak = apart(sampled, options.hallway, samples)
    larger_peak = apart(sampled, options.hallway, 4 * samples)[2]
    theirs, rival, rival_peak = apart(sampled_numpy, options.hallway, samples)
    differences = np.linalg.norm(ours - theirs, axis=(1, 2))
    assert (differences < 3 * np.linalg.norm(stderr, axis=(1, 2))).all(), differences
    print(
        f"coverage on hallway, H = 100, {samples:,} samples: {seconds:.1f} s in {peak:.0f} MB"
        f" ({larger_peak:.0f} MB with 4 times the samples); NumPy {rival:.1f} s in"
        f" {rival_peak:.0f} MB; {rival / seconds:.1f} times faster"
    )


def main():
    measurements = {f.__name__: f for f in (many_futures, per_path, from_log, monte_carlo)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hallway", type=Path, default=HALLWAY, help="hallway.POMDP")
    parser.add_argument("--only", nargs="+", choices=measurements, default=list(measurements))
    parser.add_argument("--small", action="store_true", help="smaller sizes, for a quick check")
    options = parser.parse_args()
    for library in ("RAYON_NUM", "POLARS_MAX", "OPENBLAS_NUM", "OMP_NUM"):
        os.environ[f"{library}_THREADS"] = "1"
    for name in options.only:
        measurements[name](options)


if __name__ == "__main__":
    main()
