"""Small logs, and a plain reading of them to compare the loader with."""

import numpy as np
import polars as pl

from fdvf_fast.checks.review import review, target_findings
from fdvf_fast.engine.step_counts import StepCounts
from fdvf_fast.engine.study import Study
from fdvf_fast.engine.tasks import run
from fdvf_fast.loading import load

UNIFORM = np.full((3, 2), 0.5)
TARGET = np.array([[0.9, 0.1], [0.25, 0.75], [0.4, 0.6]])


def make_log(lengths, seed=0, behavior=None):
    """Independent steps under a behavior table [observations, actions]."""
    behavior = np.array([[0.5, 0.5], [0.25, 0.75], [0.8, 0.2]]) if behavior is None else behavior
    rng = np.random.default_rng(seed)
    lengths = np.asarray(lengths)
    rows = lengths.sum()
    observation = rng.integers(len(behavior), size=rows)
    action = draw(behavior[observation], rng)
    return pl.DataFrame(
        {
            "episode": np.repeat(np.arange(len(lengths)), lengths),
            "step": np.arange(rows) - np.repeat(np.cumsum(lengths) - lengths, lengths),
            "observation": observation,
            "action": action,
            "reward": rng.normal(size=rows).round(3),
            "propensity": behavior[observation, action],
        }
    )


def draw(probabilities, rng):
    below = probabilities.cumsum(axis=1) < rng.random((len(probabilities), 1))
    return below.sum(axis=1).clip(max=probabilities.shape[1] - 1)


def as_table(array):
    index = np.indices(array.shape).reshape(array.ndim, -1)
    names = ["step", "observation", "action"][-array.ndim :]
    return pl.DataFrame({**dict(zip(names, index, strict=True)), "probability": array.ravel()})


def plain_episodes(log, target=TARGET, horizon=None):
    """Each episode as a list of (observation, action, reward, propensity, target), sorted."""
    episodes = {}
    for episode, step, observation, action, reward, propensity in sorted(log.rows()):
        if horizon is None or step < horizon:
            chance = (target if target.ndim == 2 else target[step])[observation, action]
            row = (observation, action, reward, propensity, round(chance, 12))
            episodes.setdefault(episode, []).append(row)
    return sorted(episodes.values())


def copy_of(shard):
    return shard


def shards_of(dataset):
    return list(dataset.store.map(copy_of))


def loaded_episodes(dataset):
    """The same, from the shards."""
    vocabulary, (target,) = dataset.vocabulary, dataset.targets
    seen = [row if len(row) > 1 else row[0] for row in vocabulary.observations.rows()]
    actions = vocabulary.actions.to_list()
    episodes = []
    for shard in shards_of(dataset):
        for episode in range(shard.episodes):
            episodes.append([])
            for step in range(shard.steps):
                if episode >= shard.alive(step):
                    break
                row = shard.starts[step] + episode
                cell = shard.cell[row]
                if target.table is None:
                    chance = shard.columns[target.column][row]
                else:
                    chance = target.table[step if len(target.table) > 1 else 0, cell]
                episodes[-1].append(
                    (
                        seen[vocabulary.cell_observation[cell]],
                        actions[vocabulary.cell_action[cell]],
                        shard.rewards[0][row],
                        shard.propensity(row),
                        round(chance, 12),
                    )
                )
    return sorted(episodes, key=repr if isinstance(seen[0], tuple) else None)


def read(logs, target=TARGET, **keywords):
    with load(logs, {"target": target}, **keywords) as (dataset,):
        return loaded_episodes(dataset)


def numbers_of(episodes):
    """Without the labels, for logs that spell them differently."""
    return sorted([row[2:] for row in episode] for episode in episodes)


def codes_of(logs, target=None, **keywords):
    """The codes of all that the checks of the log find."""
    with load(logs, {} if target is None else {"target": target}, **keywords) as (dataset,):
        study = Study(dataset, StepCounts.of_dataset(dataset)[0], 0, 1.0, 0)
        log = run(review(study))
        findings = [*log.of_log, *log.of_propensities]
        for target in dataset.targets:
            findings += run(target_findings(study, target))
    return {finding.kind.value.code for finding in findings}
