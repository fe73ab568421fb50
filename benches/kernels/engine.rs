//! The passes over one shard, in rows a second, and one step's solve.

use std::hint::black_box;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, BenchmarkId, Criterion, Throughput};
use fdvf_core::Matrix;
use fdvf_core::data::targets::Target;
use fdvf_core::data::tile::{Episodes, Horizon, Propensity, Shard};
use fdvf_core::features::beliefs::Beliefs;
use fdvf_core::features::design::{Design, Kind, Made, Side, Term};
use fdvf_core::features::symbols::Recoding;
use fdvf_core::influence::steps;
use fdvf_core::learn::chain::Chain;
use fdvf_core::learn::tokens::Tokenizer;
use fdvf_core::moments::accumulate::accumulate;
use fdvf_core::moments::aim::Aim;
use fdvf_core::moments::gram::Gram;
use fdvf_core::moments::importance::{self, Influence, Model, Output, Terms};
use fdvf_core::moments::shape::{self, Shape};
use fdvf_core::moments::streamed::{Round, TASKS, Task};
use fdvf_core::moments::tally::{reward_moments, tally};
use fdvf_core::shard::{Codes, Layout};
use fdvf_core::solve::identify::{Identification, Selection};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

const EPISODES: usize = 1 << 14;
const STEPS: usize = 20;
const OBSERVATIONS: usize = 16;
const ACTIONS: usize = 4;
const CELLS: usize = OBSERVATIONS * ACTIONS;
const STATES: usize = 8;
const LAGS: usize = 4;
const TARGET: Target = Target::Table {
    table: &[0.25; CELLS],
    cells: CELLS,
};

type Group<'a> = BenchmarkGroup<'a, WallTime>;

/// A shard, and the tables that its designs borrow.
struct World {
    starts: Vec<i64>,
    cell: Vec<u8>,
    reward: Vec<f64>,
    hash: Vec<u64>,
    symbols: Vec<u32>,
    observation: Vec<u32>,
    action: Vec<u32>,
    chances: Vec<f32>,
    mass: Vec<f64>,
    counting: Vec<i64>,
    observed: Vec<i64>,
    /// For each lag: a feature for each cell, and one for the reward of each action.
    paired: Vec<Vec<i64>>,
}

impl World {
    fn new() -> Self {
        let (mut random, rows) = (Xoshiro256PlusPlus::seed_from_u64(0), EPISODES * STEPS);
        let by_cell = |code: fn(usize) -> usize| (0..CELLS).map(move |cell| code(cell) as u32);
        let paired = |lag: usize| {
            let raw = (0..CELLS).flat_map(|cell| [cell, CELLS + cell % ACTIONS]);
            Vec::from_iter(raw.map(|feature| (lag * (CELLS + ACTIONS) + feature) as i64))
        };
        Self {
            starts: (0..=STEPS).map(|step| (step * EPISODES) as i64).collect(),
            cell: Vec::from_iter((0..rows).map(|_| random.random_range(0..CELLS as u8))),
            reward: (0..rows).map(|_| random.random()).collect(),
            hash: (0..EPISODES).map(|_| random.random()).collect(),
            symbols: by_cell(|cell| cell).collect(),
            observation: by_cell(|cell| cell / ACTIONS).collect(),
            action: by_cell(|cell| cell % ACTIONS).collect(),
            chances: Vec::from_iter((0..CELLS * STATES).map(|_| random.random_range(0.05..0.2))),
            mass: vec![(EPISODES / CELLS) as f64; STEPS * CELLS],
            counting: (0..STATES as i64).collect(),
            observed: Vec::from_iter(by_cell(|cell| STATES + cell / ACTIONS).map(i64::from)),
            paired: (0..LAGS).map(paired).collect(),
        }
    }

    fn episodes(&self) -> Episodes<'_> {
        let shard = Shard {
            layout: Layout {
                starts: &self.starts,
            },
            cell: Codes::U8(&self.cell),
            reward: &self.reward,
            propensity: Propensity::ByCell(&[0.25; CELLS]),
            censored: None,
            weight: None,
            hash: &self.hash,
        };
        let horizon = Horizon {
            discount: 1.0,
            inflation: &[1.0; STEPS],
        };
        Episodes::new(shard, horizon)
    }

    fn aim(&self) -> Aim<'_> {
        Aim {
            target: TARGET,
            by_action: true,
            mass: &self.mass,
            squares: &self.mass,
            observation: &self.observation,
        }
    }

    /// Filtered beliefs, and the observation now.
    fn beliefs(&self) -> Design<'_> {
        let moves = &self.chances[..ACTIONS * STATES * STATES];
        let family = Beliefs {
            alphabet: Recoding {
                table: &self.symbols,
                folds: 1,
            },
            tokenizer: Tokenizer {
                rewards: None,
                outcomes: 1,
                action: &self.action,
                edges: &[],
                edges_per_action: 0,
                ending: 0,
                horizon: STEPS,
            },
            chain: Chain {
                initial: &self.chances[..STATES],
                evidence: &self.chances,
                move_of_token: &self.action,
                forward: moves,
                backward: moves,
            },
            directions: None,
        };
        let dense = |column| term(Some(column), Kind::Dense, 0, &self.counting);
        let present = term(None, Kind::Indicator, 0, &self.observed);
        let mut design = design(vec![dense(0)], vec![dense(1), present]);
        design.families.push(Box::new(family));
        design
    }

    fn lags(&self, lags: usize) -> Design<'_> {
        let side = |first: isize| {
            let pairs = (first..).zip(&self.paired[..lags]);
            Vec::from_iter(pairs.map(|(offset, own)| term(None, Kind::Paired, offset, own)))
        };
        design(side(-(lags as isize)), side(0))
    }
}

fn term(column: Option<usize>, kind: Kind, offset: isize, features: &[i64]) -> Term<'_> {
    Term {
        column,
        kind,
        offset,
        opening: false,
        features,
    }
}

fn design<'a>(history: Vec<Term<'a>>, future: Vec<Term<'a>>) -> Design<'a> {
    let [history, future] = [history, future].map(|terms| {
        let last = terms.iter().flat_map(|term| term.features).max();
        let width = last.map_or(0, |&last| last as usize + 1);
        Side { terms, width }
    });
    Design {
        families: Vec::new(),
        history,
        future,
        controls: Side::default(),
        centre: &[0.5; STEPS],
        cells: CELLS,
    }
}

fn tallies(group: &mut Group, world: &World) {
    let (episodes, mut sums) = (world.episodes(), vec![[0.0; 4]; STEPS * CELLS]);
    group.bench_function("tally/rewards", |bencher| {
        bencher.iter(|| reward_moments(&episodes, black_box(&mut [[0.0; 5]; STEPS])))
    });
    for (name, following) in [("cells", 0), ("cells and moves", OBSERVATIONS)] {
        let mut moves = vec![0.0; STEPS * CELLS * following];
        group.bench_function(BenchmarkId::new("tally", name), |bencher| {
            bencher.iter(|| tally(&episodes, None, &world.observation, &mut sums, &mut moves))
        });
    }
}

fn filter(group: &mut Group, world: &World) {
    let (episodes, design) = (world.episodes(), world.beliefs());
    let mut made = Made::new(&design);
    group.bench_function("filter", |bencher| {
        bencher.iter(|| {
            for tile in episodes.tiles(0..EPISODES, 1024) {
                black_box(&mut made).fill(&tile);
            }
        })
    });
}

fn sums(group: &mut Group, world: &World) {
    let episodes = world.episodes();
    for (name, design, by_cell, lanes) in [
        ("by cell/beliefs", world.beliefs(), true, 4),
        ("by target/beliefs, 1 target", world.beliefs(), false, 1),
        ("by target/beliefs, 4 targets", world.beliefs(), false, 4),
        ("by target/1 lag, 1 target", world.lags(1), false, 1),
    ] {
        let layout = shape::Layout {
            by_cell,
            leave_out: true,
        };
        let shape = Shape::new(&design, layout, (0..lanes).map(|_| true));
        let (aims, mut out) = (vec![world.aim(); lanes], vec![0.0; STEPS * shape.size]);
        group.bench_function(format!("sums {name}"), |bencher| {
            bencher.iter(|| accumulate(&episodes, &design, &shape, &aims, None, &mut out))
        });
    }
}

/// [tables, 4, lanes]: sums behind a cell's mean that keep the response tame.
fn controls(tables: usize, lanes: usize) -> Vec<f64> {
    let table = [128.0, 256.0, 0.3, 0.25].map(|entry| vec![entry; lanes]);
    table.concat().repeat(tables)
}

fn rounds(group: &mut Group, world: &World, lanes: usize) {
    let (episodes, design, targets) = (world.episodes(), world.lags(LAGS), vec![TARGET; lanes]);
    let (history, future) = (design.history.width, design.future.width);
    for task in TASKS {
        let input = match task {
            Task::Gram if lanes > 1 => continue,
            Task::Gram => Vec::from_iter((1..=STEPS).map(|step| f64::from(step == STEPS))),
            Task::Totals => vec![0.1; (1 + future) * lanes],
            Task::Project => [vec![0.1; (1 + future) * lanes], controls(CELLS, lanes)].concat(),
            Task::Forward => vec![0.1; (history + future) * lanes],
        };
        let step = STEPS / 2;
        let round = Round { task, step, input };
        let mut out = vec![0.0; round.size(&design, lanes)];
        group.bench_function(format!("round/{task:?}, {lanes} lanes"), |bencher| {
            bencher.iter(|| round.add(&episodes, &design, &targets, &mut out))
        });
    }
}

fn influences(group: &mut Group, world: &World, lanes: usize) {
    let (episodes, targets, all) = (world.episodes(), vec![TARGET; lanes], 0..EPISODES);
    for (name, design) in [("beliefs", world.beliefs()), ("4 lags", world.lags(LAGS))] {
        let by_step = |width: usize, entry: f64| vec![entry; STEPS * width * lanes];
        let fit = steps::Fit {
            sampled: false,
            values: &by_step(design.future.width, 0.1),
            weights: &by_step(design.history.width + design.future.width, 0.1),
            controls: &controls(STEPS * CELLS, lanes),
            imputed: &by_step(1, 0.0),
            removed: &[],
            restored: &[],
            memory: &vec![0.5; lanes],
            probed: &vec![0; lanes],
            divisors: &by_step(1, 1.0),
        };
        let mut out = vec![0.0; steps::COLUMNS * lanes * EPISODES];
        let mut readings = by_step(steps::READINGS, 0.0);
        group.bench_function(format!("influence/{name}, {lanes} lanes"), |bencher| {
            bencher.iter(|| {
                let (all, out) = (all.clone(), &mut out);
                steps::influence(&episodes, all, &design, &targets, fit, out, &mut readings)
            })
        });
    }
}

fn importance(group: &mut Group, world: &World, lanes: usize) {
    let (episodes, targets) = (world.episodes(), vec![TARGET; lanes]);
    let (by_cell, zeros) = (vec![0.5; STEPS * CELLS * lanes], vec![0.0; STEPS * lanes]);
    let model = Model {
        values: &by_cell,
        q: &by_cell,
        controls: &controls(STEPS * CELLS, lanes),
        imputed: &zeros,
    };
    let mut sums = vec![0.0; STEPS * importance::SUMS * lanes];
    let mut out = vec![0.0; lanes * EPISODES];
    for (name, terms) in [
        ("rewards", Terms::Rewards),
        ("residuals", Terms::Residuals(model)),
    ] {
        let weigh =
            |output: Output| importance::weigh(&episodes, 0..EPISODES, &targets, terms, output);
        let name = |part| format!("importance {part}/{name}, {lanes} lanes");
        group.bench_function(name("sums"), |bencher| {
            bencher.iter(|| weigh(Output::Sums(&mut sums)))
        });
        group.bench_function(name("influence"), |bencher| {
            bencher.iter(|| {
                weigh(Output::Influence(Influence {
                    log_factor: &zeros,
                    centre: &zeros,
                    out: &mut out,
                }))
            })
        });
    }
}

/// Whitening both sides, their canonical directions, one value and one weight.
fn solve(group: &mut Group, width: usize) {
    let (mut random, rows) = (Xoshiro256PlusPlus::seed_from_u64(0), 20 * width);
    let mut noise = |columns| {
        let values = (0..rows * columns).map(|_| random.random_range(-1.0..1.0));
        Matrix::new(rows, columns, values.collect())
    };
    let (history, own) = (noise(width), noise(width));
    let future = Matrix::from_fn(rows, width, |i, j| own[i][j] + history[i][j % STATES]);
    let gram = Gram {
        history: history.transposed_times(&history),
        cross: history.transposed_times(&future),
        future: future.transposed_times(&future),
        mean: Vec::new(),
    };
    let (used, moments) = (vec![true; width], Matrix::column(&vec![1.0; width]));
    let selection = Selection {
        history: &used,
        future: &used,
        edge: 1.5,
    };
    group.bench_function(BenchmarkId::new("solve", width), |bencher| {
        bencher.iter(|| {
            let (solve, _) = Identification::new(&gram, rows as f64, selection);
            let value = solve.future.unwhiten(solve.coordinates(&moments, &moments));
            (value, solve.weight(&moments))
        })
    });
}

pub fn bench(criterion: &mut Criterion) {
    let (world, mut group) = (World::new(), criterion.benchmark_group("engine"));
    group.throughput(Throughput::Elements((EPISODES * STEPS) as u64));
    tallies(&mut group, &world);
    filter(&mut group, &world);
    sums(&mut group, &world);
    for lanes in [1, 4] {
        influences(&mut group, &world, lanes);
        importance(&mut group, &world, lanes);
    }
    group.throughput(Throughput::Elements(EPISODES as u64));
    for lanes in [1, 4] {
        rounds(&mut group, &world, lanes);
    }
    group.throughput(Throughput::Elements(1));
    for width in [30, 250] {
        solve(&mut group, width);
    }
    group.finish();
}
