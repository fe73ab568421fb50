"""A hidden-state model in which the state may also drive the logged action.

The state is one of a few levels and a normal trait that drifts or lasts, and the action moves both.
On each channel, log P(class c) = base[c] + c·(α[level] + λ·trait + β·inputs) + constant. With
α = λ = 0 on the action's channels, the logging policy saw nothing hidden. Each β has a Cauchy prior
as wide as its standard error, so that an explanation pays for every input that it needs.
"""

from typing import Any

import numpy as np
import scipy
from scipy.special import softmax

from fdvf_fast._native import confounding as kernel
from fdvf_fast.arrays import Codes, Floats, Integers, Singles, sums_by
from fdvf_fast.confounding.channels import Channels
from fdvf_fast.store.store import merged
from fdvf_fast.threads import ordered_map

MOST_CLASSES, TRAITS = kernel.MOST_CLASSES, kernel.TRAITS
NODES = np.linspace(-2.6, 2.6, TRAITS)
_MASSES, _LEAPS = softmax(-(NODES**2) / 2), -(np.subtract.outer(NODES, NODES) ** 2) / 2
_LEAST_STIFFNESS = 1.5
"""A trait that changed faster would be a whim, which no log can tell from the action's effect."""
_MOST_UPDATES, _SETTLED = 150, 0.5


class Likelihood:
    """The parameters are the first level, its moves, β, the trait's drift and push, and terms."""

    def __init__(self, channels: Channels, levels: int, is_seen: bool) -> None:
        self.channels, self.levels = channels, levels
        self.actions, self.count = int(channels.action.max()) + 1, len(channels.sizes)
        tally = np.array(
            [sums_by(column, size=256)[:MOST_CLASSES] for column in channels.classes.T]
        )
        self.tally = tally = tally * channels.weight.mean() + 1e-3
        shares, rank = tally / tally.sum(1, keepdims=True), np.arange(MOST_CLASSES)
        centred = rank - (shares @ rank)[:, None]
        self.information = (tally * centred**2).sum(1) + 1
        at, (first, last) = np.arange(self.count)[:, None, None, None], channels.acting
        slope = centred[..., None, None] * (is_seen | (at < first) | (at >= last))
        self.absent = np.where(rank < channels.sizes.clip(1)[:, None], 0, -np.inf)[..., None, None]
        # Each adds parameters of this shape, times these factors, to the emissions' logits.
        self.terms = [
            ((1, self.count, MOST_CLASSES, 1, 1), np.ones(1)),
            ((1, self.count, 1, levels, 1), slope),
            ((1, self.count, 1, 1, 1), slope * NODES),
            ((self.actions, self.count, 1, levels, 1), slope * (at >= last)),
            ((1, self.count, MOST_CLASSES, levels, 1), 1.0 * (at < first)),
            ((self.actions, self.count, MOST_CLASSES, 1, 1), 1.0 * (at >= last)),
        ]

    def start(self) -> list[Floats]:
        """Orders the levels, and the trait, by the observation and the reward."""
        terms = [np.zeros(shape) for shape, _ in self.terms]
        unit = np.sqrt(self.tally.sum(1) / self.information).clip(max=1.5)
        unit[slice(*self.channels.acting)] = 0
        terms[0][0, :, :, 0, 0] = np.log(self.tally / self.tally.sum(1, keepdims=True))
        terms[1][0, :, 0, :, 0] = np.outer(unit, np.linspace(-0.8, 0.8, self.levels))
        terms[2][0, :, 0, 0, 0] = 0.2 * unit
        moves = np.tile(2.5 * np.eye(self.levels), (self.actions, 1, 1))
        slopes, push = np.zeros(self.channels.reads.shape), np.zeros(self.actions)
        return [np.zeros(self.levels), moves, slopes, np.full(1, 2.0), push, *terms]

    def __call__(
        self, parameters: list[Floats], draws: tuple[Singles, Codes] | None = None
    ) -> tuple[float, list[Floats]]:
        """Gives the evidence and its gradient. Any `draws` turn uniform numbers into states."""
        first, moves, slopes, stiffness, push, *terms = parameters
        rows = self.channels
        logits = sum(term * factor for term, (_, factor) in zip(terms, self.terms, strict=True))
        emissions = softmax(logits + self.absent, axis=2).clip(1e-12)
        first, moves = softmax(first), softmax(moves, axis=2).clip(1e-8)
        stiffness = np.exp(stiffness.clip(max=5))
        leaps = (_LEAST_STIFFNESS + stiffness) * _LEAPS - NODES**2 / 4
        drifts = softmax(leaps + push[:, None, None] * NODES, axis=2).clip(1e-8)
        model = [np.outer(first, _MASSES), moves, drifts, emissions]
        tables = [np.ascontiguousarray(part, np.float32) for part in model]

        def smoothed(dealt: tuple[Integers, Channels]) -> tuple[Any, ...]:
            at, part = dealt
            tilts = part.inputs.T @ slopes.astype(np.float32)
            np.exp(tilts.clip(-9, 9, out=tilts), out=tilts)
            counts, pulls = [np.zeros(table.shape) for table in tables], np.empty_like(tilts)
            drawn = draws and (draws[0][at], draws[1][at])
            evidence = kernel.smooth(tables, part, tilts, counts, pulls, drawn)
            if draws and drawn:
                draws[1][at] = drawn[1]
            return evidence, (part.inputs @ pulls).astype(float), *counts

        evidence, pulled, *counts = merged(ordered_map(smoothed, rows.parts))
        squares = slopes**2 * self.information
        drifted = counts[2] - counts[2].sum(2, keepdims=True) * drifts
        gradient = [
            counts[0].sum(1) - counts[0].sum() * first,
            counts[1] - counts[1].sum(2, keepdims=True) * moves,
            (pulled - 2 * slopes * self.information / (1 + squares)) * rows.reads,
            stiffness * (drifted * _LEAPS).sum(),
            drifted.sum(1) @ NODES,
            *(_summed(counts[3] * factor, shape) for shape, factor in self.terms),
        ]
        return evidence - np.log1p(squares).sum(), gradient

    def drawn(self, parameters: list[Floats], seed: int) -> Singles:
        """Draws each row's level and trait. A constant comes first, and the action's β·x last."""
        rows = self.channels
        states = np.empty(len(rows.action), np.uint8)
        self(parameters, (np.random.default_rng(seed).random(len(states), np.float32), states))
        levels = np.eye(self.levels)[states // TRAITS, 1:]
        reasons = rows.inputs.T @ parameters[2][:, slice(*rows.acting)]
        return np.column_stack([np.ones(len(states)), levels, NODES[states % TRAITS], reasons])

    def fit(self, start: list[Floats], goal: float = -np.inf) -> tuple[list[Floats], float]:
        """Climbs by L-BFGS, in units of rough standard errors, and gives the evidence too.

        It gives up sooner while the evidence is far short of `goal`.
        """
        rows, levels = self.channels, self.levels
        mass = np.ones((self.actions, 1, 1, levels, 1)) * self.tally[..., None, None] * _MASSES
        mass *= sums_by(rows.action)[:, None, None, None, None] / len(rows.action) / levels
        curvatures = [
            np.full(levels, 0.1 * rows.weight.sum() / levels),
            0.02 * mass[:, 0].sum((1, 3))[..., None] * np.ones(levels),
            np.ones(rows.reads.shape),
            np.full(1, 0.002 * self.tally[0].sum()),
            0.01 * mass[:, 0].sum((1, 2, 3)),
            *(0.5 * _summed(mass * factor**2, shape) for shape, factor in self.terms),
        ]
        gram = (rows.inputs @ rows.inputs.T).astype(float) / len(rows.action)
        grams = gram * (rows.reads.T[:, None] & rows.reads.T[..., None])
        values, vectors = np.linalg.eigh(grams)
        roots = vectors / np.sqrt((values + 0.5) * self.information[:, None])[:, None] @ vectors.mT
        cuts = np.cumsum([part.size for part in start])

        def scaled(parts: list[Floats]) -> list[Floats]:
            parts = [part / np.sqrt(by + 1) for part, by in zip(parts, curvatures, strict=True)]
            parts[2] = np.einsum("cij,jc->ic", roots, parts[2]) * rows.reads
            return parts

        def at(point: Floats) -> list[Floats]:
            steps = [a.reshape(b.shape) for a, b in zip(np.split(point, cuts), start, strict=False)]
            return list(map(np.add, start, scaled(steps)))

        def loss(point: Floats) -> tuple[float, Floats]:
            evidence, gradient = self(at(point))
            return -evidence, -np.concatenate(scaled(gradient), axis=None)

        def stop_if_settled(intermediate_result: "scipy.optimize.OptimizeResult") -> None:
            losses.append(intermediate_result.fun)
            if len(losses) > 5 and losses[-6] - losses[-1] < max(
                _SETTLED, (goal + losses[-1]) / 10
            ):
                raise StopIteration

        losses: list[float] = []
        options: Any = {"maxfun": _MOST_UPDATES, "maxcor": 30, "ftol": 0}
        settings: Any = {"method": "L-BFGS-B", "callback": stop_if_settled, "options": options}
        found = scipy.optimize.minimize(loss, np.zeros(cuts[-1]), jac=True, **settings)
        # Whatever this model leaves out is 0, so that a larger one can start where it ends.
        return list(map(np.multiply, at(found.x), map(np.sign, curvatures))), -found.fun


def _summed(values: Floats, shape: tuple[int, ...]) -> Floats:
    """Sums over the axes in which `shape` is 1."""
    return values.sum(tuple(np.flatnonzero(np.equal(shape, 1))), keepdims=True)
