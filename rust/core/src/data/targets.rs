//! Target policies, and what they make of a step's rows: the ratio μ, and y = r + γV′.

use std::array::from_fn;
use std::ops::Range;

use super::tile::{Horizon, Propensity, Rows, Shard};
use crate::kernels::aligned::AlignedVec;
use crate::kernels::lanes::update_rows;
use crate::kernels::lookup::look_up;
use crate::shard::Code;
use crate::with_codes;

/// A policy, as its probability of the action in each row.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// [1 or steps, cells]
    Table {
        table: &'a [f64],
        cells: usize,
    },
    Column(&'a [f64]),
    /// The logging policy, whatever it is.
    Logging,
}

impl<'a> Target<'a> {
    pub fn table(&self, step: usize) -> Option<&'a [f64]> {
        let Target::Table { table, cells } = *self else {
            return None;
        };
        Some(if table.len() == cells {
            table
        } else {
            &table[step * cells..][..cells]
        })
    }
}

/// `L` targets side by side. The last fills the spare lanes.
pub struct Lanes<'a, const L: usize> {
    targets: [Target<'a>; L],
    /// [1 or steps, cells], over the propensity if that goes by cell.
    tables: AlignedVec,
    cells: usize,
    steps: Range<usize>,
}

impl<'a, const L: usize> Lanes<'a, L> {
    /// Groups of `L`, for use at `steps`.
    pub fn groups(targets: &[Target<'a>], shard: &Shard, steps: Range<usize>) -> Vec<Self> {
        let group = |some: &[Target<'a>]| {
            Self::new(
                from_fn(|lane| some[lane.min(some.len() - 1)]),
                shard,
                steps.clone(),
            )
        };
        targets.chunks(L).map(group).collect()
    }

    fn new(targets: [Target<'a>; L], shard: &Shard, mut steps: Range<usize>) -> Self {
        let cells = targets
            .iter()
            .find_map(|target| target.table(0))
            .map_or(0, <[f64]>::len);
        let varies =
            |target: &Target| matches!(target, Target::Table { table, .. } if table.len() > cells);
        if !targets.iter().any(varies) {
            steps = 0..1;
        }
        let mut tables = AlignedVec::zeros(steps.len() * cells * L);
        for (step, table) in steps
            .clone()
            .zip(tables.runs_mut::<L>().chunks_mut(cells.max(1)))
        {
            let own = targets.map(|target| target.table(step));
            for (cell, entry) in table.iter_mut().enumerate() {
                let propensity = match shard.propensity {
                    Propensity::ByCell(propensities) => propensities[cell],
                    Propensity::ByRow(_) => 1.0,
                };
                *entry = own.map(|table| table.map_or(1.0, |table| table[cell] / propensity));
            }
        }
        Self {
            targets,
            tables,
            cells,
            steps,
        }
    }

    /// Fills `out` with μ.
    pub fn ratios(&self, rows: &Rows, out: &mut [[f64; L]]) {
        let by_cell = matches!(rows.propensity, Propensity::ByCell(_));
        if self.cells > 0 {
            let step = if self.steps.len() == 1 {
                0
            } else {
                rows.step - self.steps.start
            };
            look_up(
                rows.cell,
                &self.tables.runs()[step * self.cells..][..self.cells],
                out,
            );
            if let Propensity::ByRow(propensities) = rows.propensity {
                update_rows(out, propensities, |probability, propensity| {
                    probability / propensity
                });
            }
        }
        for (lane, target) in self.targets.iter().enumerate() {
            if matches!(target, Target::Logging) && !(by_cell && self.cells > 0) {
                out.iter_mut().for_each(|ratio| ratio[lane] = 1.0);
            }
            let Target::Column(all) = *target else {
                continue;
            };
            let is_same =
                |other: &Target| matches!(other, Target::Column(own) if std::ptr::eq(*own, all));
            let chances = out.iter_mut().zip(&all[rows.place.clone()]);
            match (
                self.targets[..lane].iter().position(is_same),
                rows.propensity,
            ) {
                (Some(same), _) => chances.for_each(|(ratio, _)| ratio[lane] = ratio[same % L]),
                (None, Propensity::ByRow(own)) => chances
                    .zip(own)
                    .for_each(|((ratio, chance), own)| ratio[lane] = chance / own),
                (None, Propensity::ByCell(table)) => with_codes!(rows.cell, cells => {
                    chances.zip(cells).for_each(|((ratio, chance), cell)| ratio[lane] = chance / table[cell.index()])
                }),
            }
        }
    }
}

/// Each row's μ times its episode's weight, which is `ratios` itself if there are none.
#[inline]
pub fn weighted<'a, const L: usize>(
    weights: Option<&[f64]>,
    ratios: &'a [[f64; L]],
    room: &'a mut [[f64; L]],
) -> &'a [[f64; L]] {
    let Some(weights) = weights else {
        return ratios;
    };
    room.copy_from_slice(ratios);
    update_rows(room, weights, |ratio, weight| ratio * weight);
    room
}

/// Turns next values, which are zero where there is no next step, into y = r + γV′.
#[inline]
pub fn back_up<const L: usize>(
    horizon: Horizon,
    rows: &Rows,
    imputed: [f64; L],
    values: &mut [[f64; L]],
) {
    make_up_for_cuts(horizon, rows, imputed, values);
    update_rows(values, rows.reward, |value, reward| {
        reward + horizon.discount * value
    });
}

/// Gives an episode that was cut off the `imputed` mean as its next value, and makes up for that in
/// those that go on.
#[inline]
pub fn make_up_for_cuts<const L: usize>(
    horizon: Horizon,
    rows: &Rows,
    imputed: [f64; L],
    values: &mut [[f64; L]],
) {
    let inflation = horizon.inflation[rows.step];
    if inflation != 1.0 {
        for (row, value) in values.iter_mut().enumerate() {
            if row < rows.continuing {
                *value = from_fn(|l| imputed[l] + inflation * (value[l] - imputed[l]));
            } else if rows.is_cut(row) {
                *value = imputed;
            }
        }
    }
}
