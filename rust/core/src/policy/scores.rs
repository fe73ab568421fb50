//! Each row's part in the gradient of a value.

use super::Fit;
use crate::data::targets::back_up;
use crate::data::tile::Episodes;
use crate::features::design::{Design, Made};
use crate::kernels::block::{add_prediction, predict};

const TILE: usize = 512;

/// For each row of the shard: its weight w, and y less its controls and its level.
pub fn scores(episodes: &Episodes, design: &Design, fit: Fit, out: &mut [[f64; 2]]) {
    let Design {
        history,
        future,
        controls,
        ..
    } = design;
    let both = [history.width + future.width, 1];
    let tables = [
        (
            future,
            future.spread::<1>(fit.values, [future.width, 1], 0, 0),
        ),
        (history, history.spread::<1>(fit.weights, both, 0, 0)),
        (
            future,
            future.spread::<1>(fit.weights, both, history.width, 0),
        ),
        (
            controls,
            controls.spread::<1>(fit.removed, [controls.width, 1], 0, 0),
        ),
    ];
    let at = |table: usize, step: usize| {
        let (side, coefficients) = &tables[table];
        &coefficients.runs::<1>()[step * side.raw_width()..][..side.raw_width()]
    };
    let (mut made, mut room) = (Made::new(design), [[[0.0]; TILE]; 3]);
    for tile in episodes.tiles(0..episodes.count(), TILE) {
        made.fill(&tile);
        for step in tile.window() {
            let (rows, blocks) = (tile.at(step), |side, step| made.blocks(&tile, side, step));
            let [outcomes, weights, removed] =
                room.each_mut().map(|room| &mut room[..rows.count()]);
            outcomes.fill([0.0]);
            if rows.continuing > 0 {
                add_prediction(&blocks(future, step + 1), at(0, step + 1), 0, outcomes);
            }
            back_up(episodes.horizon, &rows, [fit.imputed[step]], outcomes);
            predict(&blocks(history, step), at(1, step), 0, weights);
            add_prediction(&blocks(future, step), at(2, step), 0, weights);
            predict(&blocks(controls, step), at(3, step), 0, removed);
            let (levels, cells) = (&fit.levels[step * design.cells..], made.cells(&rows));
            for (row, out) in out[rows.place.clone()].iter_mut().enumerate() {
                *out = [
                    weights[row][0] * rows.weight_of(row),
                    outcomes[row][0] - removed[row][0] - levels[cells.get(row)],
                ];
            }
        }
    }
}
