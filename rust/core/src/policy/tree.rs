//! The shallow tree whose leaves' actions collect the most score.
//!
//! Each split is chosen with the best splits below it in view, since one may pay only with another.

/// Bins of a column. The last is for gaps.
pub const BINS: usize = 32;
/// Only the columns along which the scores vary most are tried: so many for a split, and for those
/// below it.
const SPLIT_COLUMNS: usize = 10;
const LOWER_COLUMNS: usize = 48;

#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// [rows, columns]
    pub bins: &'a [u8],
    /// For each column, whether its bins are in order. If not, they are labels.
    pub ordered: &'a [bool],
    /// Each row's action gets its score, and the others get none.
    pub action: &'a [u32],
    pub score: &'a [f64],
    pub actions: usize,
    /// What a split must gain, as a multiple of the noise in its node's scores.
    pub penalty: f64,
}

/// In the order of a walk that takes each node before its two sides. A split has its column and a
/// bit for each bin that goes to its first side; a leaf is `None`.
pub type Nodes = Vec<Option<(usize, u32)>>;

/// [bins, actions + 1]: the scores, then the count of rows.
type Histogram<'a> = &'a [f64];

fn best(sums: &[f64]) -> f64 {
    sums[..sums.len() - 1]
        .iter()
        .copied()
        .fold(f64::NEG_INFINITY, f64::max)
}

fn add(total: &mut [f64], part: &[f64]) {
    total
        .iter_mut()
        .zip(part)
        .for_each(|(total, part)| *total += part);
}

fn less(whole: &[f64], part: &[f64]) -> Vec<f64> {
    whole
        .iter()
        .zip(part)
        .map(|(whole, part)| whole - part)
        .collect()
}

impl Rows<'_> {
    pub fn grow(&self, depth: usize) -> Nodes {
        let mut nodes = Vec::new();
        self.grow_from(
            &Vec::from_iter(0..self.score.len() as u32),
            depth,
            &mut nodes,
        );
        nodes
    }

    /// Returns the score that the subtree collects, less its penalties.
    fn grow_from(&self, rows: &[u32], depth: usize, nodes: &mut Nodes) -> f64 {
        let (first, mut sums, mut squares) = (nodes.len(), vec![0.0; self.actions + 1], 0.0);
        for &row in rows {
            sums[self.action[row as usize] as usize] += self.score[row as usize];
            squares += self.score[row as usize].powi(2);
        }
        let cost = self.penalty * (2.0 * squares / self.actions as f64).sqrt();
        if let Some((column, mask)) = (depth > 0)
            .then(|| self.choose(rows, depth > 1, cost))
            .flatten()
        {
            nodes.push(Some((column, mask)));
            let sides: (Vec<u32>, Vec<u32>) = rows
                .iter()
                .partition(|&&row| mask >> self.bin(row, column) & 1 == 1);
            let collected = self.grow_from(&sides.0, depth - 1, nodes)
                + self.grow_from(&sides.1, depth - 1, nodes)
                - cost;
            if collected > best(&sums) {
                return collected;
            }
            nodes.truncate(first);
        }
        nodes.push(None);
        best(&sums)
    }

    #[inline(always)]
    fn bin(&self, row: u32, column: usize) -> usize {
        usize::from(self.bins[row as usize * self.ordered.len() + column])
    }

    /// A histogram of each of `columns`, for each bin of `by`.
    fn histograms(&self, rows: &[u32], by: Option<usize>, columns: &[usize]) -> Vec<f64> {
        let (line, area) = (self.actions + 1, BINS * (self.actions + 1));
        let mut sums = vec![0.0; by.map_or(1, |_| BINS) * columns.len() * area];
        for &row in rows {
            let (action, score) = (self.action[row as usize] as usize, self.score[row as usize]);
            let own = &mut sums[by.map_or(0, |by| self.bin(row, by)) * columns.len() * area..];
            for (histogram, &column) in own.chunks_exact_mut(area).zip(columns) {
                let sums = &mut histogram[self.bin(row, column) * line..][..line];
                sums[action] += score;
                sums[line - 1] += 1.0;
            }
        }
        sums
    }

    fn choose(&self, rows: &[u32], looking_ahead: bool, cost: f64) -> Option<(usize, u32)> {
        let (all, area) = (
            Vec::from_iter(0..self.ordered.len()),
            BINS * (self.actions + 1),
        );
        let single = self.histograms(rows, None, &all);
        let of = |column: usize| &single[column * area..][..area];
        let mut found = (f64::NEG_INFINITY, None);
        let mut offer = |value: f64, column: usize, mask: u32| {
            if value > found.0 {
                found = (value, Some((column, mask)));
            }
        };
        if !looking_ahead {
            for column in all {
                self.cuts(of(column), column, |mask, first, second| {
                    offer(best(first) + best(second), column, mask)
                });
            }
            return found.1;
        }
        let mut varied = Vec::from_iter(
            all.into_iter()
                .map(|column| (self.variation(of(column), column), column)),
        );
        varied.sort_by(|a, b| b.0.total_cmp(&a.0));
        let lower = Vec::from_iter(varied.iter().take(LOWER_COLUMNS).map(|pair| pair.1));
        for &column in lower.iter().take(SPLIT_COLUMNS) {
            let paired = self.histograms(rows, Some(column), &lower);
            let by_bin = Vec::from_iter(paired.chunks_exact(lower.len() * area));
            let (mut whole, mut part, mut held) = (
                vec![0.0; lower.len() * area],
                vec![0.0; lower.len() * area],
                0,
            );
            by_bin.iter().for_each(|sums| add(&mut whole, sums));
            self.cuts(of(column), column, |mask, first, second| {
                if held & !mask != 0 {
                    held = 0;
                    part.fill(0.0);
                }
                (0..BINS)
                    .filter(|bin| (mask & !held) >> bin & 1 == 1)
                    .for_each(|bin| add(&mut part, by_bin[bin]));
                held = mask;
                let value = |histograms: &[f64], unsplit: f64| {
                    let mut most = unsplit;
                    for (histogram, &column) in histograms.chunks_exact(area).zip(&lower) {
                        // A side has about half the rows, and so this much of the noise.
                        self.cuts(histogram, column, |_, a, b| {
                            most = most.max(best(a) + best(b) - 0.7 * cost)
                        });
                    }
                    most
                };
                offer(
                    value(&part, best(first)) + value(&less(&whole, &part), best(second)),
                    column,
                    mask,
                );
            });
        }
        found.1
    }

    /// The most that one cut explains of the scores' means.
    fn variation(&self, histogram: Histogram, column: usize) -> f64 {
        let spread = |sums: &[f64]| {
            let (scores, count) = sums.split_at(self.actions);
            (scores.iter().map(|sum| sum * sum).sum::<f64>()
                - scores.iter().sum::<f64>().powi(2) / self.actions as f64)
                / count[0]
        };
        let mut most = 0.0_f64;
        self.cuts(histogram, column, |_, first, second| {
            most = most.max(spread(first) + spread(second))
        });
        most
    }

    /// Calls `visit(mask, first, second)` for each way to cut the bins in two that leaves rows on
    /// both sides. Gaps go either way. Labels are put in order of their liking for one action over
    /// the best overall, for each action.
    fn cuts(
        &self,
        histogram: Histogram,
        column: usize,
        mut visit: impl FnMut(u32, &[f64], &[f64]),
    ) {
        let line = self.actions + 1;
        let at = |bin: usize| &histogram[bin * line..][..line];
        let mut filled = Vec::from_iter((0..BINS).filter(|&bin| at(bin)[line - 1] > 0.5));
        let (mut whole, mut first, mut second) =
            (vec![0.0; line], vec![0.0; line], vec![0.0; line]);
        filled.iter().for_each(|&bin| add(&mut whole, at(bin)));
        let mut sweep = |order: &[usize]| {
            let mut mask = 0;
            first.fill(0.0);
            for &bin in order.iter().take(order.len().saturating_sub(1)) {
                mask |= 1 << bin;
                add(&mut first, at(bin));
                second
                    .iter_mut()
                    .zip(whole.iter().zip(&first))
                    .for_each(|(rest, (all, own))| *rest = all - own);
                visit(mask, &first, &second);
            }
        };
        if self.ordered[column] {
            sweep(&filled);
            if filled.last() == Some(&(BINS - 1)) {
                filled.rotate_right(1);
                sweep(&filled);
            }
            return;
        }
        let leader = (0..self.actions)
            .max_by(|&a, &b| whole[a].total_cmp(&whole[b]))
            .unwrap_or(0);
        for action in (0..self.actions).filter(|&action| action != leader) {
            let liking = |bin: usize| (at(bin)[action] - at(bin)[leader]) / at(bin)[line - 1];
            filled.sort_by(|&a, &b| liking(b).total_cmp(&liking(a)));
            sweep(&filled);
        }
    }
}
