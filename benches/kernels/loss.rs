//! One step of one shard: 32 value functions, on two lags of 64 cells or as given numbers.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use fdvf_core::kernels::block::{Block, total_width};
use fdvf_core::loss::table::{PANEL, Panel, Rows, Values, accumulate};
use fdvf_core::shard::Codes;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

const EPISODES: usize = 1 << 16;
const CELLS: usize = 64;
const CANDIDATES: usize = 32;
const PANELS: usize = CANDIDATES / PANEL;

pub fn bench(criterion: &mut Criterion) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let cells: Vec<u8> = (0..5 * EPISODES)
        .map(|_| random.random_range(0..CELLS as u8))
        .collect();
    let numbers: Vec<f64> = (0..EPISODES).map(|_| random.random()).collect();
    let given: Vec<Panel> = (0..EPISODES * PANELS).map(|_| random.random()).collect();
    let weights: Vec<f32> = (0..EPISODES * CANDIDATES)
        .map(|_| random.random())
        .collect();
    let lags: Vec<_> = cells
        .chunks(EPISODES)
        .map(|codes| Block::Indicator {
            codes: Codes::U8(codes),
            size: CELLS,
        })
        .collect();
    let linear = |step: usize| Values::Linear {
        blocks: &lags[step..step + 2],
        coefficients: &given[..2 * CELLS * PANELS],
    };
    let dense = [Block::Dense {
        values: &weights,
        width: CANDIDATES,
    }];
    let rows = Rows {
        ratio: &numbers,
        reward: &numbers,
        weight: None,
        discount: 1.0,
    };

    let mut group = criterion.benchmark_group("loss");
    group.throughput(Throughput::Elements(EPISODES as u64));
    let given = Values::Given(&given);
    for (name, now, next, history) in [
        ("tables", linear(2), linear(3), &lags[..2]),
        ("models", given, given, &dense[..]),
    ] {
        let mut totals = vec![[0.0; PANEL]; PANELS * total_width(history)];
        let mut sums = [[[0.0; PANEL]; 2]; PANELS];
        group.bench_function(name, |bencher| {
            bencher.iter(|| accumulate(black_box(rows), now, next, history, &mut totals, &mut sums))
        });
    }
    group.finish();
}
