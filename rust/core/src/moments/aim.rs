//! A target with what the tally found of it, and the table of cell means that its response uses.

use crate::data::targets::Target;

#[derive(Clone, Copy)]
pub struct Aim<'a> {
    pub target: Target<'a>,
    /// Whether its probabilities of all actions are used. If not, a cell stands for its observation.
    pub by_action: bool,
    /// Σwμ and Σwμ², each [steps, cells].
    pub mass: &'a [f64],
    pub squares: &'a [f64],
    /// Each cell's observation, ascending.
    pub observation: &'a [u32],
}

/// For each cell, the sum over the cells of its observation.
pub fn by_observation(observation: &[u32], by_cell: &[f64]) -> Vec<f64> {
    let mut sums = Vec::with_capacity(by_cell.len());
    for run in observation.chunk_by(|a, b| a == b) {
        let total = by_cell[sums.len()..][..run.len()].iter().sum();
        sums.resize(sums.len() + run.len(), total);
    }
    sums
}

pub fn ratio_or(numerator: f64, denominator: f64, otherwise: f64) -> f64 {
    if denominator > 0.0 {
        numerator / denominator
    } else {
        otherwise
    }
}

impl<'a> Aim<'a> {
    pub fn cells(&self) -> usize {
        self.observation.len()
    }

    pub fn probability(&self, step: usize) -> Option<&'a [f64]> {
        self.target.table(step).filter(|_| self.by_action)
    }

    pub fn mass_at(&self, step: usize) -> &'a [f64] {
        &self.mass[step * self.cells()..][..self.cells()]
    }

    pub fn squares_at(&self, step: usize) -> &'a [f64] {
        &self.squares[step * self.cells()..][..self.cells()]
    }

    /// Sums by cell, as the table counts them.
    pub fn pooled(&self, by_cell: &[f64]) -> Vec<f64> {
        if self.by_action {
            by_cell.to_vec()
        } else {
            by_observation(self.observation, by_cell)
        }
    }
}

/// q(o,a) at one step: the μ-weighted mean of y = r + γV′ in each cell.
pub struct CellTable<'a> {
    pub aim: Aim<'a>,
    pub probability: Option<&'a [f64]>,
    pub total: Vec<f64>,
    pub mass: Vec<f64>,
    pub step_mass: f64,
    pub mean: f64,
}

impl<'a> CellTable<'a> {
    /// From each cell's Σwμy. `unmatched` is the mean if the target takes no row's action.
    pub fn new(aim: Aim<'a>, step: usize, totals: &[f64], unmatched: f64) -> Self {
        let step_mass = aim.mass_at(step).iter().sum();
        Self {
            aim,
            probability: aim.probability(step),
            total: aim.pooled(totals),
            mass: aim.pooled(aim.mass_at(step)),
            step_mass,
            mean: ratio_or(totals.iter().sum(), step_mass, unmatched),
        }
    }

    /// For the response μ(y − q) + offset + share·q. q leans toward the step's mean by one row's
    /// weight, so that it exists in every cell.
    pub fn control(&self, cell: usize, offset: f64, share: f64) -> [f64; 4] {
        [
            self.total[cell] + self.mean,
            self.mass[cell] + 1.0,
            offset,
            share,
        ]
    }

    /// For Y = μ(y − q) + Σₐ π(a|o) q(o,a).
    pub fn control_variate(&self) -> Vec<[f64; 4]> {
        let cells = 0..self.total.len();
        let Some(probability) = self.probability else {
            return cells.map(|cell| self.control(cell, 0.0, 1.0)).collect();
        };
        let advantage =
            |cell: usize| (self.total[cell] + self.mean) / (self.mass[cell] + 1.0) - self.mean;
        let own = Vec::from_iter(
            cells
                .clone()
                .map(|cell| probability[cell] * advantage(cell)),
        );
        let all = by_observation(self.aim.observation, &own);
        let offset = |cell: usize| all[cell] - own[cell] + (1.0 - probability[cell]) * self.mean;
        cells
            .map(|cell| self.control(cell, offset(cell), probability[cell]))
            .collect()
    }
}
