"""Generated logs as padded arrays [step, episode], and the library's estimates on them."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st

import fdvf_fast as ff
from fdvf_fast.logs.schema import plan

KINDS = ("table", "steps", "greedy", "rows")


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

    def first_steps(self, steps):
        names = "observation", "action", "reward", "propensity"
        return replace(
            self,
            length=np.minimum(self.length, steps),
            censored=self.censored & (self.length < steps),
            **{name: getattr(self, name)[:steps] for name in names},
        )

    def folded(self, steps, discount):
        """With the rewards past `steps` added to those of the last step that is kept."""
        tail = discount ** np.arange(self.steps - steps + 1) @ self.reward[steps - 1 :]
        return replace(self.first_steps(steps), reward=np.vstack([self.reward[: steps - 1], tail]))


@dataclass(frozen=True)
class Policy:
    """The probability of each logged action, and the table [1 or steps, O, A] if there is one."""

    logged: np.ndarray
    table: np.ndarray | None

    def at(self, step):
        return self.table[step if len(self.table) > 1 else 0]

    def first_steps(self, steps):
        return replace(self, logged=self.logged[:steps])


def random_log(
    seed, episodes, steps, shape=(3, 2), ending=0.0, censoring=0.0, noise=0.3, jitter=0.0, stray=0
):
    """A sticky hidden state drives the observations and the rewards.

    `jitter` varies the propensities within a cell, and the first episode has `stray` more steps.
    """
    random = np.random.default_rng(seed)
    observations, actions = shape
    behavior = 0.5 / actions + 0.5 * random.dirichlet(np.ones(actions), observations)
    payoff = random.normal(1, 1, (observations, actions))
    state, rows = random.integers(observations, size=episodes), []
    for _ in range(steps + stray):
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
    natural[0] = cut[0] = steps + stray
    length = np.minimum(natural, cut)
    observation, action, reward, propensity = map(np.array, zip(*rows, strict=True))
    reward *= np.arange(steps + stray)[:, None] < length
    propensity *= 1 - jitter * random.random(propensity.shape)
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

    def logs(self):
        log, frame = self.log, self.log.frame()
        at = frame["step"].to_numpy(), frame["episode"].to_numpy()
        chances = {f"chance {k}": policy.logged[at] for k, policy in enumerate(self.policies)}
        return ff.Logs(frame.with_columns(cut=log.censored[at[1]], **chances), truncated="cut")

    def targets(self):
        return {
            str(k): ff.Policy(logged_probability=pl.col(f"chance {k}"))
            if policy.table is None
            else policy.table[0 if len(policy.table) == 1 else slice(None)]
            for k, policy in enumerate(self.policies)
        }

    def compare(self, *methods, **keywords):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(plan, "SHARD_EPISODES", -(-self.log.episodes // self.shards))
            return ff.compare(
                self.logs(), self.targets(), methods, discount=self.discount, **keywords
            )

    def estimates(self, method, **keywords):
        """[policy, 2]: the values and standard errors."""
        return np.array([(e.value, e.stderr) for e in self.compare(method, **keywords)])


@st.composite
def cases(draw, episodes=(8, 60, 700), kinds=KINDS, jitters=(0.0, 0.1)):
    seed = draw(st.integers(0, 10**6))
    log = random_log(
        seed,
        draw(st.sampled_from(episodes)),
        draw(st.sampled_from([5, 1, 2, 9])),
        draw(st.sampled_from([(3, 2), (1, 2), (5, 3)])),
        ending=draw(st.sampled_from([0.0, 0.2])),
        censoring=draw(st.sampled_from([0.0, 0.1])),
        noise=draw(st.sampled_from([0.3, 0.0])),
        jitter=draw(st.sampled_from(jitters)),
    )
    chosen = draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=3))
    return Case(
        log,
        [random_policy(log, seed + 1 + index, kind) for index, kind in enumerate(chosen)],
        draw(st.sampled_from([1.0, 0.9, 0.3, 0.0])),
        draw(st.sampled_from([1, 3])),
    )
