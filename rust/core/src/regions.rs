//! Searching one column for the rows in which an action is taken more, or less, often than its
//! propensities say.
//!
//! If they are right, the weight w = 1{action = a} / propensity has mean 1 in any rows that are
//! known before the action and in which `a` can be taken. Evidence against that is minus the
//! logarithm of a tail bound.

/// Propensities may be off by this factor, which allows for rounding.
const SLACK: f64 = 1.02;
/// Fewer equal values are not tried as a region of their own.
const FEWEST_TIES: usize = 5;

/// The rows under test.
#[derive(Clone, Copy)]
pub struct Trials<'a> {
    pub action: &'a [u32],
    /// One over the propensity.
    pub inverse: &'a [f64],
    /// The sample weight. Rows with none are left out.
    pub mass: &'a [f64],
    /// For each action, the size of its large weights, which sets how long it can go untaken.
    pub scale: &'a [f64],
}

/// The values from `low` to `high`, or the missing ones if both are NaN.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    pub evidence: f64,
    pub low: f32,
    pub high: f32,
}

struct Sums {
    mass: f64,
    squares: f64,
    /// For each action: the sum of its weights, and the variance of that sum.
    by_action: Vec<[f64; 2]>,
}

impl Sums {
    fn new(actions: usize) -> Self {
        Self {
            mass: 0.0,
            squares: 0.0,
            by_action: vec![[0.0; 2]; actions],
        }
    }

    fn add(&mut self, trials: &Trials, rows: &[(f32, u32)]) {
        for &(_, row) in rows {
            let (mass, inverse) = (trials.mass[row as usize], trials.inverse[row as usize]);
            let [total, variance] = &mut self.by_action[trials.action[row as usize] as usize];
            *total += mass * inverse;
            *variance += mass * mass * inverse * (inverse - 1.0);
            self.mass += mass;
            self.squares += mass * mass;
        }
    }

    /// By the normal approximation, which large weights make cautious.
    fn offer_excess(&self, action: usize, (low, high): (f32, f32), best: &mut Span) {
        let [total, variance] = self.by_action[action];
        let gap = total - SLACK * self.mass;
        if gap > 0.0 && gap * gap > 2.0 * variance * best.evidence {
            let evidence = gap * gap / (2.0 * variance);
            *best = Span {
                evidence,
                low,
                high,
            };
        }
    }

    /// By Chernoff's bound for weights of at most `scale`.
    fn offer_shortfall(&self, action: usize, scale: f64, (low, high): (f32, f32), best: &mut Span) {
        let mean = SLACK * self.by_action[action][0] / self.mass;
        let expected = self.mass * self.mass / (self.squares * scale);
        // The square bounds the evidence, and spares most rows the logarithm.
        if mean < 1.0 && expected * (1.0 - mean).powi(2) > best.evidence {
            let evidence = expected * (1.0 - mean + mean * mean.max(1e-300).ln());
            if evidence > best.evidence {
                *best = Span {
                    evidence,
                    low,
                    high,
                };
            }
        }
    }
}

/// For each action, the span of `values` with the most evidence of an excess, and of a shortfall.
/// A span is one value or, if the values are `ordered`, all those on one side of a cut.
pub fn strongest_spans(trials: &Trials, values: &[f32], ordered: bool) -> Vec<[Span; 2]> {
    let actions = trials.scale.len();
    let tested = (0..values.len()).filter(|&row| trials.mass[row] > 0.0);
    let (missing, mut known): (Vec<_>, Vec<_>) = tested
        .map(|row| (values[row], row as u32))
        .partition(|(value, _)| value.is_nan());
    known.sort_unstable_by_key(|&(value, row)| (sortable(value), row));
    let runs = || known.chunk_by(|left, right| left.0 == right.0);

    let mut best = vec![[Span::default(); 2]; actions];
    for run in runs().chain([&missing[..]]) {
        if run.len() >= FEWEST_TIES {
            let (mut sums, span) = (Sums::new(actions), (run[0].0, run[0].0));
            sums.add(trials, run);
            for (action, [excess, shortfall]) in best.iter_mut().enumerate() {
                sums.offer_excess(action, span, excess);
                sums.offer_shortfall(action, trials.scale[action], span, shortfall);
            }
        }
    }
    if ordered {
        sweep(trials, runs(), |cut| (f32::NEG_INFINITY, cut), &mut best);
        sweep(trials, runs().rev(), |cut| (cut, f32::INFINITY), &mut best);
    }
    best
}

/// An action's shortfall peaks just before a row that takes it, and its excess just after.
fn sweep<'a>(
    trials: &Trials,
    runs: impl Iterator<Item = &'a [(f32, u32)]>,
    span_to: impl Fn(f32) -> (f32, f32),
    best: &mut [[Span; 2]],
) {
    let (mut sums, mut cut) = (Sums::new(best.len()), f32::NAN);
    for run in runs {
        let taken = || run.iter().map(|row| trials.action[row.1 as usize] as usize);
        for action in taken() {
            sums.offer_shortfall(
                action,
                trials.scale[action],
                span_to(cut),
                &mut best[action][1],
            );
        }
        sums.add(trials, run);
        cut = run[0].0;
        for action in taken() {
            sums.offer_excess(action, span_to(cut), &mut best[action][0]);
        }
    }
    for (action, [_, shortfall]) in best.iter_mut().enumerate() {
        sums.offer_shortfall(action, trials.scale[action], span_to(cut), shortfall);
    }
}

/// An integer in the order of the number, with −0 as 0.
fn sortable(value: f32) -> i32 {
    let bits = (value + 0.0).to_bits() as i32;
    bits ^ ((bits >> 31) & i32::MAX)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The evidence of an excess and of a shortfall in the rows from `low` to `high`.
    fn plain(trials: &Trials, values: &[f32], action: u32, low: f32, high: f32) -> [f64; 2] {
        let rows = || (0..values.len()).filter(|&row| low <= values[row] && values[row] <= high);
        let sum = |term: &dyn Fn(f64, f64) -> f64| {
            let weight = |row: usize| f64::from(trials.action[row] == action) * trials.inverse[row];
            rows()
                .map(|row| term(trials.mass[row], weight(row)))
                .sum::<f64>()
        };
        let (mass, total) = (sum(&|mass, _| mass), sum(&|mass, w| mass * w));
        let variance = sum(&|mass, w| mass * mass * w * (w - 1.0));
        let mean = (SLACK * total / mass).clamp(1e-300, 1.0);
        let effective = mass * mass / sum(&|mass, _| mass * mass);
        [
            (total - SLACK * mass).max(0.0).powi(2) / (2.0 * variance),
            effective / trials.scale[action as usize] * (1.0 - mean + mean * mean.ln()),
        ]
    }

    proptest! {
        #[test]
        fn the_sweep_finds_the_best_of_all_cuts(
            rows in prop::collection::vec((-6i8..6, 0u32..3, 1.1..6.0f64, 0.5..2.0f64), 1..120),
        ) {
            let values = Vec::from_iter(rows.iter().map(|row| f32::from(row.0)));
            let trials = Trials {
                action: &Vec::from_iter(rows.iter().map(|row| row.1)),
                inverse: &Vec::from_iter(rows.iter().map(|row| row.2)),
                mass: &Vec::from_iter(rows.iter().map(|row| row.3)),
                scale: &[2.0, 3.0, 4.0],
            };
            for (action, found) in strongest_spans(&trials, &values, true).iter().enumerate() {
                let mut most = [0.0_f64; 2];
                for &cut in &values {
                    let ties = values.iter().filter(|&&value| value == cut).count();
                    let spans = [(f32::NEG_INFINITY, cut), (cut, f32::INFINITY), (cut, cut)];
                    for &(low, high) in &spans[..2 + usize::from(ties >= FEWEST_TIES)] {
                        let evidence = plain(&trials, &values, action as u32, low, high);
                        most = [most[0].max(evidence[0]), most[1].max(evidence[1])];
                    }
                }
                for (side, span) in found.iter().enumerate() {
                    prop_assert!((span.evidence - most[side]).abs() < 1e-9 * (1.0 + most[side]));
                    let there = plain(&trials, &values, action as u32, span.low, span.high)[side];
                    prop_assert!(span.evidence == 0.0 || (there - span.evidence).abs() < 1e-9);
                }
            }
        }
    }
}
