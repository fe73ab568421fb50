//! Each episode's influence on an estimate, and on the tests of it. Outputs are [columns, episodes].

pub mod gains;
pub mod pooled;
pub mod powers;
pub mod steps;

/// Episodes in a tile.
const TILE: usize = 1024;

fn lane_in_group<const L: usize>(lane: usize) -> usize {
    lane % L
}

#[cfg(test)]
mod tests;
