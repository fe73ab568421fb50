//! Assembling tables of cross products into a Gram matrix.

/// Adds a table to the row-major `matrix`, sending each block feature to the row or column that
/// its map names. A negative entry leaves the feature out.
pub fn fold(
    table: &[f64],
    shape: [usize; 4],
    row_map: &[i64],
    column_map: &[i64],
    matrix: &mut [f64],
    columns: usize,
) {
    let [_, right_slots, left_depth, right_depth] = shape;
    let run = left_depth * right_depth;
    let moves: Vec<_> = kept(column_map)
        .map(|(feature, to)| (feature / right_depth * run + feature % right_depth, to))
        .collect();
    for (feature, row) in kept(row_map) {
        let (slot, depth) = (feature / left_depth, feature % left_depth);
        let source = &table[slot * right_slots * run + depth * right_depth..];
        let line = &mut matrix[row * columns..][..columns];
        for &(from, to) in &moves {
            line[to] += source[from];
        }
    }
}

fn kept(map: &[i64]) -> impl Iterator<Item = (usize, usize)> {
    let targets = map.iter().map(|&target| usize::try_from(target).ok());
    targets
        .enumerate()
        .filter_map(|(feature, target)| Some((feature, target?)))
}
