//! Raising a model's likelihood: fast and rough on small batches, then by EM on larger ones.

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::chain::Chain;
use super::expect::{Counts, expect};
use crate::shard::Layout;
use crate::simd::octet::WIDTH;

const EXPLORING_STEPS: i32 = 100;
const EXPLORING_ROWS: usize = 4_000;
const LEARNING_RATE: f64 = 0.3;
/// The updates of each stage, the rows in each, and the weight of each against those before.
const SETTLING: [(usize, usize, f64); 2] = [(20, 15_000, 0.7), (6, 120_000, 0.5)];
/// EM has settled when a step on all the rows gains less log-likelihood than this for each.
const SETTLED_GAIN: f64 = 1e-4;
/// The rows' worth of a coarser table that each distribution is mixed with.
const SETTLING_PRIOR: f64 = 0.02;
/// Nothing is impossible, so a wrong model still filters, and products stay normal numbers.
const LEAST_PROBABILITY: f64 = 1e-9;

/// P(s₁); P(o | s) as [observations, S]; P(outcome | s, symbol) as [symbols, outcomes, S]; and
/// P(s′ | s, action, bin) as [actions, bins, S, S]. Expected counts have the same shapes.
pub type Tables = [Vec<f64>; 4];

/// The rows that a model is fitted to, and what their tokens stand for.
pub struct Trainer<'a> {
    pub layout: Layout<'a>,
    pub tokens: &'a [u32],
    /// The episodes to fit, ascending.
    pub episodes: &'a [u32],
    /// For each symbol, as is the action.
    pub observation: &'a [u32],
    pub action: &'a [u32],
    pub move_of_token: &'a [u32],
    pub bins: usize,
    pub states: usize,
}

/// A table holds distributions of `length` entries, which lie `stride` apart.
#[derive(Clone, Copy)]
struct Axis {
    length: usize,
    stride: usize,
}

impl Axis {
    /// For each entry, the sum over its distribution.
    fn totals(self, table: &[f64]) -> Vec<f64> {
        let (mut totals, mut sums) = (Vec::with_capacity(table.len()), vec![0.0; self.stride]);
        for block in table.chunks_exact(self.length * self.stride) {
            if self.stride == 1 {
                totals.resize(totals.len() + self.length, block.iter().sum());
                continue;
            }
            sums.fill(0.0);
            block
                .chunks(self.stride)
                .for_each(|row| add(&mut sums, row));
            (0..self.length).for_each(|_| totals.extend(&sums));
        }
        totals
    }

    fn normalised(self, mut table: Vec<f64>) -> Vec<f64> {
        let totals = self.totals(&table);
        let pairs = table.iter_mut().zip(totals);
        pairs.for_each(|(entry, total)| *entry /= total);
        table
    }

    /// Distributions from counts, each mixed with `prior` rows of the uniform one.
    fn smoothed(self, counts: &[f64], prior: f64) -> Vec<f64> {
        let each = prior / self.length as f64;
        self.normalised(counts.iter().map(|count| count + each).collect())
    }

    /// The same for blocks of counts, each mixed with the distributions of its whole group.
    fn smoothed_by(self, counts: &[f64], groups: &[u32], prior: f64) -> Vec<f64> {
        let size = counts.len() / groups.len();
        let coarser = self.smoothed(&sum_by(groups, counts, size), prior);
        let blocks = counts.chunks_exact(size).zip(groups);
        let mixed = blocks.flat_map(|(block, &group)| {
            let pairs = block.iter().zip(&coarser[group as usize * size..]);
            pairs.map(|(count, chance)| count + prior * chance)
        });
        self.normalised(mixed.collect())
    }
}

fn add(totals: &mut [f64], values: &[f64]) {
    let pairs = totals.iter_mut().zip(values);
    pairs.for_each(|(total, value)| *total += value);
}

/// The blocks of `table`, cut into runs of `size`, added up within each block's group.
fn sum_by(groups: &[u32], table: &[f64], size: usize) -> Vec<f64> {
    let count = groups.iter().max().map_or(0, |&last| last as usize + 1);
    let mut sums = vec![0.0; count * size];
    for (block, &group) in table.chunks_exact(table.len() / groups.len()).zip(groups) {
        for run in block.chunks_exact(size) {
            add(&mut sums[group as usize * size..], run);
        }
    }
    sums
}

impl Trainer<'_> {
    fn outcomes(&self) -> usize {
        self.move_of_token.len() / self.action.len()
    }

    fn axes(&self, tables: &Tables) -> [Axis; 4] {
        let (states, observations) = (self.states, tables[1].len() / self.states);
        let outcomes = self.outcomes();
        [
            (states, 1),
            (observations, states),
            (outcomes, states),
            (states, 1),
        ]
        .map(|(length, stride)| Axis { length, stride })
    }

    /// The expected counts of these episodes, and their log-likelihood.
    pub fn expect(&self, model: &Tables, episodes: &[u32]) -> (Tables, f64) {
        let ([initial, emission, outcome, transition], states) = (model, self.states);
        let width = states.next_multiple_of(if states <= WIDTH { WIDTH } else { 2 * WIDTH });
        let single = |chance: f64| chance.max(LEAST_PROBABILITY) as f32;
        let mut first = Vec::from_iter(initial.iter().copied().map(single));
        first.resize(width, 0.0);
        let mut evidence = vec![0.0; self.move_of_token.len() * width];
        let rows = evidence.chunks_mut(width).zip(outcome.chunks(states));
        for (token, (out, outcome)) in rows.enumerate() {
            let seen = self.observation[token / self.outcomes()] as usize;
            for ((out, outcome), seen) in
                out.iter_mut().zip(outcome).zip(&emission[seen * states..])
            {
                *out = single(outcome * seen);
            }
        }
        let area = transition.len() / (states * states) * width * width;
        let (mut forward, mut backward) = (vec![0.0; area], vec![0.0; area]);
        for (row, chances) in transition.chunks_exact(states).enumerate() {
            let (start, from) = (row / states * width * width, row % states);
            for (to, &chance) in chances.iter().enumerate() {
                forward[start + from * width + to] = single(chance);
                backward[start + to * width + from] = single(chance);
            }
        }
        let chain = Chain {
            initial: &first,
            evidence: &evidence,
            move_of_token: self.move_of_token,
            forward: &forward,
            backward: &backward,
        };
        let [mut initial, mut tokens, mut moves, mut likelihoods] =
            [width, evidence.len(), area, episodes.len()].map(|size| vec![0.0; size]);
        let counts = Counts {
            initial: &mut initial,
            tokens: &mut tokens,
            moves: &mut moves,
            rewards: None,
        };
        expect(
            &chain,
            self.layout,
            self.tokens,
            episodes,
            Some(counts),
            &mut likelihoods,
        );
        let pairs = moves.iter_mut().zip(&forward);
        pairs.for_each(|(count, &chance)| *count *= f64::from(chance));
        let unpadded = |table: &[f64]| {
            Vec::from_iter(table.chunks_exact(width).map(|row| &row[..states])).concat()
        };
        let matrices = moves.chunks_exact(width * width);
        let moves = Vec::from_iter(matrices.map(|matrix| unpadded(&matrix[..states * width])));
        let tokens = unpadded(&tokens);
        let seen = sum_by(self.observation, &tokens, states);
        (
            [unpadded(&initial), seen, tokens, moves.concat()],
            likelihoods.iter().sum(),
        )
    }

    /// The maximisation step of EM. Outcomes and moves lean toward those of their action.
    pub fn maximise(&self, counts: &Tables, prior: f64) -> Tables {
        let axes = self.axes(counts);
        let moves = counts[3].len() / (self.states * self.states);
        let action_of_move = Vec::from_iter((0..moves).map(|taken| (taken / self.bins) as u32));
        [
            axes[0].smoothed(&counts[0], prior),
            axes[1].smoothed(&counts[1], prior),
            axes[2].smoothed_by(&counts[2], self.action, prior),
            axes[3].smoothed_by(&counts[3], &action_of_move, prior),
        ]
    }

    /// The model that training makes of `start`, and the rows that each of its states holds.
    pub fn train(&self, start: Tables, seed: u64) -> (Tables, Vec<f64>) {
        let alive = |step| {
            let count = self.layout.alive(step);
            self.episodes
                .partition_point(|&episode| (episode as usize) < count)
        };
        let mut batches = Batches {
            episodes: self.episodes,
            rows: (0..self.layout.steps()).map(alive).sum(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
        };
        let explored = self.explore(start, &mut batches);
        self.settle(explored, &mut batches)
    }

    /// Adam (Kingma & Ba 2015) on the logits, with EM's expected counts as the gradient. Plain EM
    /// crawls along the plateaus where clones of a state have yet to part.
    fn explore(&self, mut model: Tables, batches: &mut Batches) -> Tables {
        let axes = self.axes(&model);
        let mut moments = model.each_ref().map(|table| vec![[0.0; 2]; table.len()]);
        for step in 1..=EXPLORING_STEPS {
            let (counts, _) = self.expect(&model, &batches.draw(EXPLORING_ROWS));
            let rate = LEARNING_RATE / (1.0 - 0.7_f64.powi(step));
            let unbiased = 1.0 / (1.0 - 0.95_f64.powi(step));
            for (index, axis) in axes.into_iter().enumerate() {
                let mut table = std::mem::take(&mut model[index]);
                let observed = counts[index].iter().zip(axis.totals(&counts[index]));
                let entries = table.iter_mut().zip(&mut moments[index]).zip(observed);
                for ((chance, [mean, square]), (count, total)) in entries {
                    let gradient = count - *chance * total;
                    *mean += 0.3 * (gradient - *mean);
                    *square += 0.05 * (gradient * gradient - *square);
                    *chance *= (rate * *mean / ((*square * unbiased).sqrt() + 1e-3)).exp();
                }
                model[index] = axis.normalised(table);
            }
        }
        model
    }

    /// Stepwise EM (Liang & Klein 2009) on growing batches.
    fn settle(&self, mut model: Tables, batches: &mut Batches) -> (Tables, Vec<f64>) {
        let mut running = model.each_ref().map(|table| vec![0.0; table.len()]);
        let mut previous = f64::NEG_INFINITY;
        let updates = SETTLING
            .iter()
            .flat_map(|&(count, rows, weight)| vec![(rows, weight); count]);
        for (update, (rows, weight)) in updates.enumerate() {
            let batch = batches.draw(rows);
            let (counts, likelihood) = self.expect(&model, &batch);
            let is_whole = batch.len() == self.episodes.len();
            let share = batch.len() as f64 / self.episodes.len() as f64;
            let fresh = if is_whole || update == 0 { 1.0 } else { weight };
            for (running, counts) in running.iter_mut().zip(&counts) {
                for (total, count) in running.iter_mut().zip(counts) {
                    *total = (1.0 - fresh) * *total + fresh / share * count;
                }
            }
            model = self.maximise(&running, SETTLING_PRIOR / share);
            if is_whole {
                let gain = likelihood - std::mem::replace(&mut previous, likelihood);
                if gain < SETTLED_GAIN * batches.rows as f64 {
                    break;
                }
            }
        }
        (model, sum_by(&[0], &running[1], self.states))
    }
}

struct Batches<'a> {
    episodes: &'a [u32],
    rows: usize,
    random: Xoshiro256PlusPlus,
}

impl Batches<'_> {
    /// Random episodes with about so many rows, ascending; or all, if they have no more.
    fn draw(&mut self, rows: usize) -> Vec<u32> {
        let count = self.episodes.len();
        let size = (count * rows / self.rows.max(1)).max(8);
        if size >= count {
            return self.episodes.to_vec();
        }
        let drawn = (0..size).map(|_| self.episodes[self.random.random_range(0..count)]);
        let mut batch = Vec::from_iter(drawn);
        batch.sort_unstable();
        batch
    }
}
