//! Boosted regression trees, each fitted without one fold of the rows.
//!
//! The trees are oblivious: each asks every row the same questions, so a log is scored by
//! vector comparisons and one lookup for each tree.

use crate::simd::vectorised;

pub const DEPTH: usize = 6;
pub const LEAVES: usize = 1 << DEPTH;
const RATE: f32 = 0.2;
/// A leaf's value is shrunk as if so many more rows had shown 0.
const PRIOR_ROWS: f32 = 10.0;
/// Boosting stops after so many rounds that do not help the held-out rows, and a quarter of the rest.
const PATIENCE: usize = 8;
/// A tree's questions are chosen on about so many rows, and its leaves are fitted to all.
const SEARCHED_ROWS: usize = 12_000;
const MOST_BINS: usize = 254;
const ROWS_PER_BIN: usize = 16;
/// Rows that are scored at a time.
const RUN: usize = 256;

/// For each round and then each fold, a tree. It asks whether columns reach thresholds, which a gap
/// never does, and the answers are the bits of a leaf's number.
#[derive(Default)]
pub struct Forest {
    pub columns: Vec<[u32; DEPTH]>,
    pub thresholds: Vec<[f32; DEPTH]>,
    pub leaves: Vec<[f32; LEAVES]>,
}

/// A column as the number of `edges` that each row reaches.
struct Binned {
    edges: Vec<f32>,
    bins: Vec<u8>,
}

impl Binned {
    fn new(values: &[f32], order: &[usize]) -> Self {
        let surveyed = order.iter().take(SEARCHED_ROWS).map(|&row| values[row]);
        let mut known = Vec::from_iter(surveyed.filter(|value| !value.is_nan()));
        known.sort_unstable_by(f32::total_cmp);
        let count = (values.len() / ROWS_PER_BIN).clamp(16, MOST_BINS);
        let mut edges = Vec::from_iter(
            known
                .iter()
                .copied()
                .step_by(known.len().div_ceil(count).max(1)),
        );
        edges.extend(known.last());
        edges.dedup();
        let bin = |&row: &usize| edges.partition_point(|edge| values[row] >= *edge) as u8;
        Self {
            bins: order.iter().map(bin).collect(),
            edges,
        }
    }

    /// Gives the best gain of a further question in all `leaves`, and the edge that it asks about.
    fn best(
        &self,
        rows: &[(usize, f32)],
        leaf: &[u8],
        leaves: usize,
        sums: &mut Vec<[f32; 2]>,
    ) -> (f32, usize) {
        let width = self.edges.len() + 1;
        sums.clear();
        sums.resize(leaves * width, [0.0; 2]);
        for (&(row, residual), &leaf) in rows.iter().zip(leaf) {
            let [sum, count] = &mut sums[usize::from(self.bins[row]) * leaves + usize::from(leaf)];
            (*sum, *count) = (*sum + residual, *count + 1.0);
        }
        for place in leaves..sums.len() {
            sums[place] = [0, 1].map(|part| sums[place][part] + sums[place - leaves][part]);
        }
        let (below, all) = sums.split_at((width - 1) * leaves);
        let gain = |(low, all): (&[f32; 2], &[f32; 2])| {
            low[0].powi(2) / (low[1] + PRIOR_ROWS)
                + (all[0] - low[0]).powi(2) / (all[1] - low[1] + PRIOR_ROWS)
        };
        let gains = below
            .chunks(leaves)
            .map(|low| low.iter().zip(all).map(gain).sum::<f32>());
        gains.zip(0..).fold(
            (-1.0, 0),
            |best, own| if own.0 > best.0 { own } else { best },
        )
    }
}

impl Forest {
    /// Boosts for at most so many `rounds`, while that helps the held-out rows of all `folds` together.
    pub fn fitted(
        columns: &[&[f32]],
        outcome: &[f64],
        fold: &[i64],
        folds: usize,
        rounds: usize,
    ) -> Self {
        // Rows are scattered, so that each run of them is a sample.
        let mut order = Vec::from_iter(0..outcome.len());
        order.sort_by_cached_key(|&row| (row as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let binned = Vec::from_iter(columns.iter().map(|values| Binned::new(values, &order)));
        let fold = Vec::from_iter(order.iter().map(|&row| fold[row] as u8));
        let mut residuals =
            vec![Vec::from_iter(order.iter().map(|&row| outcome[row] as f32)); folds];
        let (mut forest, mut kept, mut gained, mut best) = (Self::default(), 0, 0.0, 0.0);
        let runs = outcome.len().div_ceil(SEARCHED_ROWS);
        for round in 0..rounds {
            let searched =
                round % runs * outcome.len() / runs..(round % runs + 1) * outcome.len() / runs;
            for (held_out, residual) in (0..).zip(&mut residuals) {
                let rows = searched.clone().filter(|&row| fold[row] != held_out);
                let rows = Vec::from_iter(rows.map(|row| (row, residual[row])));
                let Some(questions) = questions(&binned, &rows) else {
                    return Self::default();
                };
                gained += forest.add(&binned, questions, (&fold, held_out), residual);
            }
            if gained > best {
                (kept, best) = (round + 1, gained);
            } else if round >= kept + kept / 4 + PATIENCE {
                break;
            }
        }
        forest.columns.truncate(kept * folds);
        forest.thresholds.truncate(kept * folds);
        forest.leaves.truncate(kept * folds);
        forest
    }

    /// Fits a tree's leaves, takes them off `residual`, and gives the fall in the held-out squares.
    fn add(
        &mut self,
        binned: &[Binned],
        questions: [(usize, usize); DEPTH],
        (fold, held_out): (&[u8], u8),
        residual: &mut [f32],
    ) -> f64 {
        // Held-out rows have leaves of their own, after the others.
        let mut leaf = Vec::from_iter(fold.iter().map(|&own| u8::from(own == held_out)));
        for (column, edge) in questions {
            for (leaf, &bin) in leaf.iter_mut().zip(&binned[column].bins) {
                *leaf = 2 * *leaf + u8::from(bin > edge as u8);
            }
        }
        let mut sums = [[0.0_f64; 2]; 2 * LEAVES];
        for (&leaf, &residual) in leaf.iter().zip(&*residual) {
            let [sum, count] = &mut sums[usize::from(leaf) % (2 * LEAVES)];
            (*sum, *count) = (*sum + f64::from(residual), *count + 1.0);
        }
        let leaves: [f32; LEAVES] =
            std::array::from_fn(|at| RATE * sums[at][0] as f32 / (sums[at][1] as f32 + PRIOR_ROWS));
        for (residual, &leaf) in residual.iter_mut().zip(&leaf) {
            *residual -= leaves[usize::from(leaf) % LEAVES];
        }
        self.columns
            .push(questions.map(|(column, _)| column as u32));
        self.thresholds
            .push(questions.map(|(column, edge)| binned[column].edges[edge]));
        self.leaves.push(leaves);
        let values = leaves.iter().map(|&value| f64::from(value));
        values
            .zip(&sums[LEAVES..])
            .map(|(value, [sum, count])| value * (2.0 * sum - count * value))
            .sum()
    }

    /// Fills `out` with what each row's own fold foretells.
    pub fn predict(&self, columns: &[&[f32]], fold: &[i64], folds: usize, out: &mut [f32]) {
        let mut values = vec![[0.0; RUN]; columns.len()];
        for own in 0..folds {
            let rows = Vec::from_iter((0..fold.len()).filter(|&row| fold[row] == own as i64));
            for rows in rows.chunks(RUN) {
                for (values, column) in values.iter_mut().zip(columns) {
                    values
                        .iter_mut()
                        .zip(rows)
                        .for_each(|(value, &row)| *value = column[row]);
                }
                let mut sums = [0.0; RUN];
                vectorised(
                    #[inline(always)]
                    || {
                        for tree in (own..self.leaves.len()).step_by(folds) {
                            let asked = self.columns[tree].map(|column| &values[column as usize]);
                            let (thresholds, mut leaf) = (self.thresholds[tree], [0_u32; RUN]);
                            for (row, leaf) in leaf.iter_mut().enumerate() {
                                for level in 0..DEPTH {
                                    *leaf = 2 * *leaf
                                        + u32::from(asked[level][row] >= thresholds[level]);
                                }
                            }
                            let leaves = &self.leaves[tree];
                            sums.iter_mut()
                                .zip(leaf)
                                .for_each(|(sum, leaf)| *sum += leaves[leaf as usize % LEAVES]);
                        }
                    },
                );
                rows.iter().zip(sums).for_each(|(&row, sum)| out[row] = sum);
            }
        }
    }
}

/// Chooses a tree's columns and edges, one level after another, unless no column has any.
fn questions(binned: &[Binned], rows: &[(usize, f32)]) -> Option<[(usize, usize); DEPTH]> {
    let (mut found, mut leaf, mut sums) = ([(0, 0); DEPTH], vec![0; rows.len()], Vec::new());
    for (level, question) in found.iter_mut().enumerate() {
        let mut best = None;
        for (column, own) in binned.iter().enumerate() {
            let (gain, edge) = own.best(rows, &leaf, 1 << level, &mut sums);
            if gain > best.map_or(-1.0, |(most, _)| most) {
                best = Some((gain, (column, edge)));
            }
        }
        *question = best?.1;
        for (leaf, &(row, _)) in leaf.iter_mut().zip(rows) {
            *leaf = 2 * *leaf + u8::from(binned[question.0].bins[row] > question.1 as u8);
        }
    }
    Some(found)
}
