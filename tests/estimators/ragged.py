"""Generated logs as padded arrays [step, episode], and the same logs as datasets of shards."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from fdvf_fast.study import Study
from hypothesis import strategies as st

from fdvf_fast.logs.dataset import Dataset, Target, Vocabulary
from fdvf_fast.methods.fit import spread_of
from fdvf_fast.store.local import LocalStore, Part
from fdvf_fast.store.shard import Shard


@dataclass(frozen=True)
class Log:
    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray
    length: np.ndarray
    censored: np.ndarray
    shape: tuple[int, int]
    """The numbers of observations and of actions."""

    @property
    def steps(self):
        return len(self.reward)

    @property
    def episodes(self):
        return len(self.length)

    @property
    def alive(self):
        return np.arange(self.steps)[:, None] < self.length

    def frame(self):
        episode, step = np.nonzero(self.alive.T)
        names = "observation", "action", "reward", "propensity"
        columns = {name: getattr(self, name)[step, episode] for name in names}
        return pl.DataFrame({"episode": episode, "step": step, **columns})


@dataclass(frozen=True)
class Policy:
    """The probability of each logged action, and the table [1 or steps, O, A] if there is one."""

    logged: np.ndarray
    table: np.ndarray | None

    def at(self, step):
        return self.table[step if len(self.table) > 1 else 0]


def random_log(seed, episodes, steps, shape=(3, 2), ending=0.0, censoring=0.0, noise=0.3):
    """A sticky hidden state drives the observations and the rewards."""
    random = np.random.default_rng(seed)
    observations, actions = shape
    behavior = 0.5 / actions + 0.5 * random.dirichlet(np.ones(actions), observations)
    payoff = random.normal(1, 1, (observations, actions))
    state, rows = random.integers(observations, size=episodes), []
    for _ in range(steps):
        blurred = random.random(episodes) < 0.25
        observation = np.where(blurred, random.integers(observations, size=episodes), state)
        action = (behavior[observation].cumsum(1)[:, :-1] < random.random((episodes, 1))).sum(1)
        reward = payoff[observation, action] + noise * (state + random.normal(size=episodes))
        rows.append((observation, action, reward, behavior[observation, action]))
        state = np.where(random.random(episodes) < 0.3, (state + action) % observations, state)
    natural, cut = (
        np.minimum(random.geometric(max(rate, 1e-12), episodes), steps)
        for rate in (ending, censoring)
    )
    natural[0] = cut[0] = steps
    length = np.minimum(natural, cut)
    observation, action, reward, propensity = map(np.array, zip(*rows, strict=True))
    reward *= np.arange(steps)[:, None] < length
    return Log(observation, action, reward, propensity, length, cut < natural, shape)


def random_policy(log, seed, kind="table"):
    """`kind` is "table", "steps" (a table for each), "greedy" (deterministic) or "rows"."""
    random = np.random.default_rng(seed)
    observations, actions = log.shape
    table = random.dirichlet(np.full(actions, 3.0), (log.steps, observations))
    if kind == "greedy":
        table = np.eye(actions)[table.argmax(2)]
    if kind in ("table", "greedy"):
        table[:] = table[0]
    logged = table[np.arange(log.steps)[:, None], log.observation, log.action]
    return Policy(logged, {"rows": None, "steps": table}.get(kind, table[:1]))


@dataclass(frozen=True)
class Case:
    log: Log
    policies: list[Policy]
    discount: float = 1.0
    shards: int = 1
    code_type: type = np.uint8

    def members(self):
        """Each shard's episodes, longest first."""
        parts = np.array_split(np.arange(self.log.episodes), self.shards)
        return [part[np.argsort(-self.log.length[part], kind="stable")] for part in parts]

    def study(self):
        log, alive = self.log, self.log.alive
        pair = log.observation * log.shape[1] + log.action
        cells = np.unique(pair[alive])
        (labels, observation), (actions, action) = (
            np.unique(part, return_inverse=True) for part in np.divmod(cells, log.shape[1])
        )
        cell = np.searchsorted(cells, pair).astype(self.code_type)
        targets = tuple(
            Target(str(index), column=str(index))
            if policy.table is None
            else Target(str(index), policy.table.reshape(len(policy.table), -1).take(cells, 1))
            for index, policy in enumerate(self.policies)
        )
        dataset = Dataset(
            store=store_of(self._shard(members, cell) for members in self.members()),
            vocabulary=Vocabulary(
                pl.DataFrame({"observation": labels}),
                pl.Series("action", actions),
                observation.astype(np.uint32),
                action.astype(np.uint32),
            ),
            alive=alive.sum(1),
            censored=np.bincount(log.length[log.censored] - 1, minlength=log.steps),
            horizon=None,
            reward_names=("reward",),
            targets=targets,
        )
        return Study(dataset, 0, self.discount, 0)

    def _shard(self, members, cell):
        log, alive = self.log, self.log.alive[:, members]
        counts, censored = alive.sum(1), log.censored[members]
        return Shard(
            starts=np.append(0, counts[counts > 0].cumsum()),
            cell=cell[:, members][alive],
            rewards=(log.reward[:, members][alive],),
            row_propensity=log.propensity[:, members][alive],
            episode_hash=members.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15),
            censored=censored if censored.any() else None,
            columns={
                str(index): policy.logged[:, members][alive]
                for index, policy in enumerate(self.policies)
            },
        )

    def estimates(self, method):
        """[policy, 2]: the library's values and standard errors."""
        study = self.study()
        fits = method.fit(study)
        spread = spread_of(study.store, study.episodes, [fit.influence for fit in fits])
        return np.column_stack([[fit.value for fit in fits], spread.stderr])


@st.composite
def cases(draw, episodes=(8, 60, 700), kinds=("table", "steps", "greedy", "rows")):
    seed = draw(st.integers(0, 10**6))
    log = random_log(
        seed,
        draw(st.sampled_from(episodes)),
        draw(st.sampled_from([5, 1, 2, 9])),
        draw(st.sampled_from([(3, 2), (1, 2), (5, 3)])),
        ending=draw(st.sampled_from([0.0, 0.2])),
        censoring=draw(st.sampled_from([0.0, 0.1])),
        noise=draw(st.sampled_from([0.3, 0.0])),
    )
    chosen = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=3))
    return Case(
        log,
        [random_policy(log, seed + 1 + index, kind) for index, kind in enumerate(chosen)],
        draw(st.sampled_from([1.0, 0.9, 0.3, 0.0])),
        draw(st.sampled_from([1, 3])),
        draw(st.sampled_from([np.uint8, np.uint16, np.uint32])),
    )


def store_of(shards):
    store = LocalStore(budget=1 << 40)
    for shard in shards:
        store.add(Part(store.space, shard))
    return store
