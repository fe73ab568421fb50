use super::TILE;
use super::steps::{COLUMNS, Fit, READINGS, influence};
use crate::data::targets::Target;
use crate::data::tile::{Episodes, Horizon, Propensity, Shard};
use crate::features::design::{Design, Side};
use crate::shard::{Codes, Layout};

const STEPS: usize = 3;
const LANES: usize = 5;
const PROBE: usize = 2;

/// With no features and cell means of 0, a residual is μ·r.
#[test]
fn the_probe_weighs_another_lanes_residuals_by_the_earlier_ratios() {
    let alive = [TILE + 300, TILE + 100, 700];
    let starts = [0, 1, 2, 3].map(|step| alive[..step].iter().sum::<usize>());
    let cell = Vec::from_iter((0..starts[STEPS]).map(|row| (row * row / 7 % 2) as u8));
    let reward = Vec::from_iter((0..starts[STEPS]).map(|row| (row % 11) as f64));
    let tables = [0.0, 0.125, 0.5, 1.0, 0.25].map(|chance| [chance, 1.0 - chance]);
    let shard = Shard {
        layout: Layout {
            starts: &starts.map(|start| start as i64),
        },
        cell: Codes::U8(&cell),
        reward: &reward,
        propensity: Propensity::ByCell(&[0.5; 2]),
        censored: None,
        weight: None,
        hash: &vec![0; alive[0]],
    };
    let horizon = Horizon {
        discount: 0.5,
        inflation: &[1.5, 1.25, 1.0],
    };
    let design = Design {
        families: Vec::new(),
        history: Side::default(),
        future: Side::default(),
        controls: Side::default(),
        centre: &[0.0; STEPS],
        cells: 2,
    };
    let control = [0.0, f64::INFINITY, 0.0, 0.0].map(|entry| [entry; LANES]);
    let fit = Fit {
        values: &[],
        weights: &[],
        controls: &control.concat().repeat(2 * STEPS),
        imputed: &[0.0; STEPS * LANES],
        removed: &[],
        restored: &[],
        memory: &[0.5; LANES],
        probed: &[4, 4, 0, 3, 1],
        divisors: &[1.0; STEPS * LANES],
        sampled: false,
    };
    let targets = tables
        .each_ref()
        .map(|table| Target::Table { table, cells: 2 });
    let mut out = vec![0.0; COLUMNS * LANES * alive[0]];
    let (episodes, readings) = (
        Episodes::new(shard, horizon),
        &mut [0.0; STEPS * READINGS * LANES],
    );
    influence(
        &episodes,
        0..alive[0],
        &design,
        &targets,
        fit,
        &mut out,
        readings,
    );

    for (lane, &probed) in fit.probed.iter().enumerate() {
        let plain = |episode: usize| {
            let (mut sum, mut tilt, mut worth) = (0.0, 0.0, 1.0);
            for step in (0..STEPS).filter(|&step| episode < alive[step]) {
                let row = starts[step] + episode;
                let ratio = |lane: usize| 2.0 * tables[lane][usize::from(cell[row])];
                sum += worth * tilt * ratio(probed as usize) * reward[row];
                tilt += ratio(lane) - 1.0;
                worth *= horizon.discount * horizon.inflation[step];
            }
            sum
        };
        let found = &out[(PROBE * LANES + lane) * alive[0]..][..alive[0]];
        assert_eq!(found, Vec::from_iter((0..alive[0]).map(plain)));
    }
}
