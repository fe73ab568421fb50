//! The influence on a pooled fit, and tests of what pooling assumes.

use std::ops::Range;

use super::TILE;
use crate::data::targets::{Lanes, Target};
use crate::data::tile::{Episodes, Rows, Tile};
use crate::features::design::{Design, Made};
use crate::kernels::aligned::AlignedVec;
use crate::kernels::block::{Block, add_prediction, predict};
use crate::kernels::lanes::{pack, update};
use crate::kernels::lookup::gather;
use crate::moments::pool::Pool;

/// A `Pooled` solution in flat arrays, and the settings of its tests.
#[derive(Clone, Copy)]
pub struct Fit<'a> {
    pub target: Target<'a>,
    pub value: f64,
    pub first_value: &'a [f64],
    pub weights: &'a [f64],
    pub values: &'a [f64],
    pub reward: &'a [f64],
    pub following: &'a [f64],
    pub baseline: &'a [f64],
    pub offset: &'a [f64],
    pub cell_weight: &'a [f64],
    pub removed: &'a [f64],
    pub restored: &'a [f64],
    pub mean_weight: &'a [f64],
    pub cell_mass: &'a [f64],
    /// The share of an importance weight that is kept from step to step.
    pub memory: f64,
    /// The fit whose residuals its probe reads.
    pub probed: usize,
}

#[derive(Clone, Copy)]
pub struct Totals {
    /// The episodes for each first row, and for each transition.
    pub first_scale: f64,
    pub scale: f64,
    pub mean_step: f64,
}

/// The influence; then the residuals against the step, against the importance weight of the last
/// few actions, and against Σ(μ − 1) of all earlier ones.
pub const COLUMNS: usize = 4;

/// Fills `out` [fits, `COLUMNS`, members].
pub fn influence(
    episodes: &Episodes,
    members: Range<usize>,
    design: &Design,
    (pool, totals): (Pool, Totals),
    fits: &[Fit],
    out: &mut [f64],
) {
    let prepared = Vec::from_iter(fits.iter().map(|fit| Prepared::new(fit, design, episodes)));
    let (mut made, count) = (Made::new(design), members.len());
    for tile in episodes.tiles(members.clone(), TILE) {
        made.fill(&tile);
        let (lengths, first) = (tile.lengths(), tile.members.start - members.start);
        // For each fit and episode: the remembered weight, and the tilt.
        let mut pasts = vec![vec![[1.0, 0.0]; lengths.len()]; fits.len()];
        for step in tile.window() {
            let rows = tile.at(step);
            let blocks = Blocks::at(&made, &tile, step);
            let weights = pool.transitions(&rows, &lengths);
            let found = Vec::from_iter(
                prepared
                    .iter()
                    .map(|fit| fit.at(&made, &rows, &blocks, &weights)),
            );
            for (index, (own, out)) in prepared
                .iter()
                .zip(out.chunks_exact_mut(COLUMNS * count))
                .enumerate()
            {
                if step == 0 {
                    own.start(
                        &blocks,
                        &pool.futures(&rows, &lengths),
                        totals.first_scale,
                        &mut out[first..],
                    );
                }
                let (fit, ([ratios, total, plain], probed)) =
                    (own.fit, (&found[index], &found[own.fit.probed][2]));
                for (row, [remembered, tilt]) in
                    pasts[index].iter_mut().enumerate().take(rows.count())
                {
                    let late = step as f64 / totals.mean_step - 1.0;
                    let terms = [
                        total[row],
                        late * plain[row],
                        (*remembered - 1.0) * plain[row],
                        *tilt * probed[row],
                    ];
                    for (column, term) in
                        terms.into_iter().enumerate().filter(|_| weights[row] > 0.0)
                    {
                        out[column * count + first + row] += totals.scale * weights[row] * term;
                    }
                    *remembered = ratios[row] * (fit.memory * *remembered + 1.0 - fit.memory);
                    *tilt += ratios[row] - 1.0;
                }
            }
        }
    }
}

struct Blocks<'a> {
    history: Vec<Block<'a>>,
    future: Vec<Block<'a>>,
    next: Vec<Block<'a>>,
    controls: Vec<Block<'a>>,
}

impl<'a> Blocks<'a> {
    fn at(made: &'a Made, tile: &Tile<'a>, step: usize) -> Self {
        let Design {
            history,
            future,
            controls,
            ..
        } = made.design;
        let [history, next, future, controls] = [
            (history, step),
            (future, step + 1),
            (future, step),
            (controls, step),
        ]
        .map(|(side, step)| made.blocks(tile, side, step));
        Self {
            history,
            future,
            next,
            controls,
        }
    }
}

/// Four residuals side by side.
struct Group {
    on_history: AlignedVec,
    on_future: AlignedVec,
    values: AlignedVec,
    following: AlignedVec,
    removed: AlignedVec,
    restored: AlignedVec,
    by_cell: [AlignedVec; 3],
    lanes: Range<usize>,
}

struct Prepared<'a> {
    fit: &'a Fit<'a>,
    ratios: Lanes<'a, 1>,
    first_value: AlignedVec,
    groups: Vec<Group>,
}

impl<'a> Prepared<'a> {
    fn new(fit: &'a Fit<'a>, design: &Design, episodes: &Episodes) -> Self {
        let (
            Design {
                history,
                future,
                controls,
                ..
            },
            lanes,
        ) = (design, fit.reward.len());
        let both = [history.width + future.width, lanes];
        let group = |index| Group {
            on_history: history.spread::<4>(fit.weights, both, 0, index),
            on_future: future.spread::<4>(fit.weights, both, history.width, index),
            values: future.spread::<4>(fit.values, [future.width, lanes], 0, index),
            following: future.spread::<4>(fit.following, [future.width, lanes], 0, index),
            removed: controls.spread::<4>(fit.removed, [controls.width, lanes], 0, index),
            restored: controls.spread::<4>(fit.restored, [controls.width, lanes], 0, index),
            by_cell: [fit.baseline, fit.offset, fit.cell_weight]
                .map(|table| pack::<4>(table, lanes, index)),
            lanes: 4 * index..lanes.min(4 * index + 4),
        };
        Self {
            fit,
            ratios: Lanes::groups(&[fit.target], &episodes.shard, 0..1).remove(0),
            first_value: future.spread::<1>(fit.first_value, [future.width, 1], 0, 0),
            groups: (0..lanes.div_ceil(4)).map(group).collect(),
        }
    }

    fn start(&self, blocks: &Blocks, weights: &[f64], scale: f64, out: &mut [f64]) {
        let mut values = vec![[0.0]; weights.len()];
        predict(&blocks.future, self.first_value.runs(), 0, &mut values);
        for ((out, [value]), weight) in out.iter_mut().zip(values).zip(weights) {
            *out = self.fit.value + scale * weight * (value - self.fit.value);
        }
    }

    /// For each row: μ, Σ weight·δ, and the same with the weights' means.
    fn at(&self, made: &Made, rows: &Rows, blocks: &Blocks, pooled: &[f64]) -> [Vec<f64>; 3] {
        let (fit, cells) = (self.fit, made.cells(rows));
        let [mut ratios, mut total, mut plain] = [(); 3].map(|()| vec![0.0; rows.count()]);
        self.ratios.ratios(rows, ratios.as_chunks_mut().0);
        if pooled.iter().all(|weight| *weight == 0.0) {
            return [ratios, total, plain];
        }
        // A row is left out of its own cell's mean.
        let stretched = Vec::from_iter(ratios.iter().enumerate().map(|(row, ratio)| {
            match fit.cell_mass.get(cells.get(row)) {
                Some(mass) => {
                    ratio * mass / (mass - pooled[row] * rows.weight_of(row) * ratio).max(1.0)
                }
                None => *ratio,
            }
        }));
        let [mut weights, mut backed_up, mut rest, mut spare] =
            [(); 4].map(|()| vec![[0.0; 4]; rows.count()]);
        for group in &self.groups {
            let [baseline, offset, cell_weight] =
                group.by_cell.each_ref().map(AlignedVec::runs::<4>);
            predict(&blocks.history, group.on_history.runs(), 0, &mut weights);
            add_prediction(&blocks.future, group.on_future.runs(), 0, &mut weights);
            predict(&blocks.next, group.following.runs(), 0, &mut backed_up);
            predict(&blocks.controls, group.removed.runs(), 0, &mut spare);
            gather(cells, baseline, &mut spare);
            update(&mut backed_up, &spare, |following, removed| {
                following - removed
            });
            predict(&blocks.controls, group.restored.runs(), 0, &mut rest);
            gather(cells, offset, &mut rest);
            predict(&blocks.future, group.values.runs(), 0, &mut spare);
            for row in 0..rows.count() {
                let extra = &cell_weight[cells.get(row)];
                for (l, lane) in group.lanes.clone().enumerate() {
                    let weighted =
                        stretched[row] * (fit.reward[lane] * rows.reward[row] + backed_up[row][l]);
                    let residual = weighted + rest[row][l] - spare[row][l];
                    total[row] += weights[row][l] * residual + extra[l] * weighted;
                    plain[row] += fit.mean_weight[lane] * residual;
                }
            }
        }
        [ratios, total, plain]
    }
}
