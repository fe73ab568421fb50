"""A sample's rows as classes that a hidden state may emit, with what else may explain them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit, ndtr

from fdvf_fast.arrays import Codes, Flags, Floats, Integers, Singles
from fdvf_fast.behavior.classifier import Classifier, Examples
from fdvf_fast.behavior.history import Described, History
from fdvf_fast.engine.sampled import SampleRows
from fdvf_fast.logs.dataset import DOSE
from fdvf_fast.store.shard import ragged_indices

SILENT = 255
"""A row has this class on a channel that does not apply to it."""
MOST_ACTIONS, MOST_SEEN, PARTS = 5, 32, 8
_SHARES = ndtr(np.linspace(-1.5, 1.5, 6))


@dataclass(frozen=True)
class Channels:
    """The channels are the observation, the action, the reward and whether the episode goes on."""

    starts: Integers
    weight: Singles
    """The episodes' weights sum to their effective number."""
    action: Codes
    classes: Codes
    """This is [rows, channels]."""
    acting: tuple[int, int]
    """The action takes this range of channels."""
    inputs: Singles
    """These standard scores, as [inputs, rows], may tilt each channel's classes."""
    reads: Flags
    """This tells which inputs come before which channel, as [inputs, channels]."""
    sizes: Codes

    @cached_property
    def parts(self) -> list[tuple[Integers, "Channels"]]:
        """Deals the episodes out for threads and caches, and gives each part with its rows."""
        count, (step, episode) = min(PARTS, len(self.weight)), ragged_indices(np.diff(self.starts))

        def part(first: int) -> tuple[Integers, "Channels"]:
            rows = np.flatnonzero(episode % count == first)
            starts, weight = (
                np.append(0, np.bincount(step[rows]).cumsum()),
                self.weight[first::count],
            )
            own = starts, weight.copy(), self.action[rows], self.classes[rows], self.acting
            return rows, Channels(*own, self.inputs.take(rows, 1), self.reads, self.sizes)

        return list(map(part, range(count)))

    @staticmethod
    def of(rows: SampleRows, history: History, found: Described) -> "Channels":
        shard, (action, acts) = rows.sample.shard, action_classes(rows)
        later = rows.ahead(1 + ranks(found.reward)[:, None], 0.6)
        varies = (found.seen != found.seen[rows.episode]).any(0)
        fixed, varying = found.seen[:, ~varies], found.seen[:, varies]
        # The view is what the columns that vary say of the rewards to come, in even steps.
        plain = history.coding.features(found.values)
        view = plain @ (slopes(rows, plain, later)[:, 0] * varies[: plain.shape[1]])
        view = ranks(np.round((view - view.mean()) / (0.6 * view.std() or 1)).clip(-3, 3))
        goes_on, cut = shard.leaving(rows.sample.steps)
        is_due = ~goes_on | (not rows.sample.dataset.is_outcome(rows.sample.scope.metric))
        paid = np.full(rows.count, SILENT)
        paid[is_due] = ranks(found.reward[is_due])
        classes = np.column_stack([view, acts, paid, np.where(cut, SILENT, goes_on)]).astype(
            np.uint8
        )
        # A step at which all rows agree says nothing of the state.
        firsts, known = rows.sample.starts[:-1], classes != SILENT
        agree = np.minimum.reduceat(classes, firsts) >= np.maximum.reduceat(classes * known, firsts)
        classes[agree[rows.step]] = SILENT
        heard = np.where(classes == SILENT, 0, classes).astype(np.float32)
        if found.seen.shape[1] > MOST_SEEN:
            mix = slopes(rows, found.seen, heard)
            fixed, varying = fixed @ mix[~varies], varying @ mix[varies]
        last = 1 + acts.shape[1]
        outlook = found.seen @ slopes(rows, found.seen, later)
        # Each group of inputs comes with the first channel that may read it.
        groups = [
            (0, [fixed, found.past, rows.before(heard[:, :1], 0), rows.means(heard)[rows.step]]),
            (0, [rows.step == 0]),
            (1, [varying, *(_by_trees(rows, found, act) for act in acts.T)]),
            (last, [found.action, found.action[:, :2] * outlook]),
            (last + 1, [heard[:, last]]),
        ]
        blocks = [np.column_stack(parts).T for _, parts in groups]
        first = np.repeat([channel for channel, _ in groups], list(map(len, blocks)))
        inputs = np.vstack(blocks, dtype=np.float32)
        inputs -= inputs.mean(1, keepdims=True, dtype=float)
        used = inputs.std(1) > 1e-5
        inputs = np.ascontiguousarray(inputs[used] / inputs[used].std(1, keepdims=True))
        reads = first[used, None] <= np.arange(classes.shape[1])
        weight = (shard.weights * shard.weights.sum() / (shard.weights**2).sum()).astype(np.float32)
        sizes = (heard.max(0) + 1).astype(np.uint8)
        sizes *= sizes > 1
        return Channels(
            rows.sample.starts, weight, action, classes, (1, last), inputs, reads, sizes
        )


def ranks(values: Floats) -> Codes:
    """Cuts numbers into at most seven ordered classes, which for normal ones are equally wide."""
    edges = np.quantile(values, _SHARES, method="lower")
    # A value that most rows share gets a class to itself.
    below = np.nextafter(edges[1:][edges[1:] == edges[:-1]][:1], -np.inf)
    if len(distinct := np.unique(values)) <= len(_SHARES) + 1:
        edges = distinct
    classes = np.searchsorted(np.unique(np.append(edges, below)), values)
    return (np.cumsum(np.bincount(classes) > 0) - 1).astype(np.uint8)[classes]


def action_classes(rows: SampleRows) -> tuple[Codes, Codes]:
    """Gives the action's class, and its channels.

    Many numbers are one ordered channel. Labels are a run of choices between one and the rest.
    """
    sample, labels = rows.sample, rows.sample.vocabulary.actions
    action = sample.vocabulary.cell_action[sample.cell]
    if sample.dataset.dosed or (labels.dtype.is_numeric() and len(labels) > MOST_ACTIONS):
        numbers = np.append(labels.cast(float).fill_null(0), 0)[action]
        action = ranks(
            sample.shard.columns[DOSE][: rows.count] if sample.dataset.dosed else numbers
        )
        acts = action[:, None].copy()
    else:
        place = np.argsort(np.argsort(-np.bincount(action), kind="stable"))
        action = place.clip(max=MOST_ACTIONS - 1)[action]
        choice = np.arange(max(action.max(), 1))
        acts = np.where(action[:, None] < choice, SILENT, action[:, None] > choice)
    acts[sample.vocabulary.forced_cells[sample.cell]] = SILENT
    return action.astype(np.uint8), acts.astype(np.uint8)


def slopes(rows: SampleRows, inputs: Singles, outcomes: Singles) -> Singles:
    """Regresses outcomes on inputs within steps."""
    inputs = rows.centred(inputs)
    gram, cross = rows.moments(inputs), rows.moments(inputs, rows.centred(outcomes))
    return np.linalg.solve(gram + np.diag(1e-4 * gram.diagonal() + 1e-9), cross).astype(np.float32)


def _by_trees(rows: SampleRows, found: Described, act: Codes) -> Floats:
    """Gives what trees add to a line in the action's log-odds, lest a state pass for a curve."""
    heard = act != SILENT
    if not heard.any():
        return np.zeros(rows.count)
    earlier = rows.before(found.action[:, :1], 0), rows.before(found.reward[:, None], 0.6)
    examples = Examples(None, np.column_stack([found.values, rows.step, *earlier]), found.fold)
    high = 1 * (act > act[heard].mean())
    trees = Classifier.of(examples.among(heard), high[heard], np.ones(heard.sum()))
    odds = logit(trees.chance(examples, np.ones_like(high)).clip(1e-3, 1 - 1e-3))[:, None]
    return np.asarray(odds - found.features @ slopes(rows, found.features, odds))
