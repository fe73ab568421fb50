//! The response Y = μ(y − q) + offset + share·q, where q is the mean of y in the row's cell,
//! weighted by μ and without the row itself.

use super::lookup::{Lookup, runs, runs_mut};
use crate::shard::{Code, Codes};
use crate::simd::{Quad, Simd, transpose};
use crate::{with_codes, with_simd};

/// Per cell: Σμy and Σμ, each with a prior of one row; then the offset and the share.
pub type Control<const L: usize> = [[f64; L]; 4];

/// Turns y into Y. `own` is each row's part of its cell's Σμ.
pub fn respond<const L: usize>(
    cells: Codes,
    controls: &[Control<L>],
    [ratios, own]: [&[[f64; L]]; 2],
    values: &mut [[f64; L]],
) {
    with_codes!(cells, cells => {
        with_simd!(simd => responses(simd, cells, controls, [ratios, own], values))
    })
}

#[inline(always)]
fn responses<S: Simd, C: Code + Ord, const L: usize>(
    simd: S,
    cells: &[C],
    controls: &[Control<L>],
    [ratios, own]: [&[[f64; L]]; 2],
    values: &mut [[f64; L]],
) {
    let controls = runs::<4, L>(controls.as_flattened());
    let quads = runs::<4, L>(ratios)
        .iter()
        .zip(runs::<4, L>(own))
        .zip(runs_mut(values));
    if L == 4 {
        let table = Lookup::reading(cells, controls.as_chunks::<4>().0);
        for (row, ((ratio, own), y)) in (0..cells.len()).zip(quads) {
            let [a, b, c, d] = table.one(row);
            let control = [simd.load(a), simd.load(b), simd.load(c), simd.load(d)];
            *y = response(
                simd,
                control,
                simd.load(ratio),
                simd.load(own),
                simd.load(y),
            )
            .array();
        }
        return;
    }
    let (table, groups) = (Lookup::reading(cells, controls), cells.len() / 4);
    for (group, ((ratio, own), y)) in (0..groups).zip(quads) {
        let [a, b, c, d] = table.four(group);
        let control = transpose([simd.load(a), simd.load(b), simd.load(c), simd.load(d)]);
        *y = response(
            simd,
            control,
            simd.load(ratio),
            simd.load(own),
            simd.load(y),
        )
        .array();
    }
    for row in 4 * groups..cells.len() {
        let control = transpose([simd.load(table.one(row)); 4]);
        let (ratio, y) = (simd.splat(ratios[row][0]), simd.splat(values[row][0]));
        values[row][0] = response(simd, control, ratio, simd.splat(own[row][0]), y).array()[0];
    }
}

#[inline(always)]
pub fn response<S: Simd>(
    simd: S,
    control: [S::Quad; 4],
    ratio: S::Quad,
    own: S::Quad,
    y: S::Quad,
) -> S::Quad {
    let [total, mass, offset, share] = control;
    let others = others(simd, [total, mass], own, y);
    ratio * (y - others) + offset + share * others
}

/// Gives q, the mean of a cell's other rows.
#[inline(always)]
pub fn others<S: Simd>(simd: S, [total, mass]: [S::Quad; 2], own: S::Quad, y: S::Quad) -> S::Quad {
    // The floor restores the prior if a huge μ has rounded it away.
    (total - own * y) / (mass - own).max(simd.splat(1.0))
}
