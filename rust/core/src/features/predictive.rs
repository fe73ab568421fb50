//! The predictive state: what fading sums of the past, and of the future, say of each other.

use super::columns::DIRECTIONS;
use super::{Column, Features};
use crate::data::tile::Tile;
use crate::kernels::single::Transform;
use crate::shard::Code;
use crate::simd::octet::{Octets, Vector, WIDTH, scaled_sum};
use crate::{with_codes, with_simd};

/// A step is its observation's directions, eight numbers for its action, and those times the reward.
pub const STEP: usize = DIRECTIONS + 2 * ACTION;
const ACTION: usize = 8;
pub const DECAYS: usize = 4;
pub const STATE: usize = 16;
/// Products stop growing here, so that no row has much leverage.
const LARGEST_FACTOR: f32 = 3.5;

type State = [f32; STATE];

pub struct Steps<'a> {
    /// Its first column has `DIRECTIONS` numbers.
    pub seen: Box<dyn Features + 'a>,
    /// For each cell.
    pub actions: &'a [[f32; ACTION]],
    pub centre: f64,
    pub scale: f64,
}

impl Features for Steps<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        self.seen.fill(tile, out);
        let Column { numbers, room, .. } = &mut out[0];
        std::mem::swap(numbers, room);
        numbers.resize(tile.size() * STEP, 0.0);
        let (seen, steps) = (
            room.as_chunks::<DIRECTIONS>().0,
            numbers.as_chunks_mut::<STEP>().0,
        );
        for step in tile.window() {
            let (rows, place, unit) = (tile.at(step), tile.room(step), 1.0 / self.scale);
            let own = steps[place.clone()]
                .iter_mut()
                .zip(&seen[place])
                .zip(rows.reward);
            with_codes!(rows.cell, cells => for (((line, seen), reward), cell) in own.zip(cells) {
                let (action, reward) = (self.actions[cell.index()], ((reward - self.centre) * unit) as f32);
                line[..DIRECTIONS].copy_from_slice(seen);
                line[DIRECTIONS..][..ACTION].copy_from_slice(&action);
                line[DIRECTIONS + ACTION..].copy_from_slice(&action.map(|part| part * reward));
            })
        }
    }
}

/// Some directions of a state, then the products in pairs of the first few, then 1.
#[derive(Clone, Copy)]
pub struct Expansion {
    pub kept: usize,
    pub crossed: usize,
}

impl Expansion {
    fn width(self) -> usize {
        self.kept + self.crossed * (self.crossed + 1) / 2 + 1
    }

    /// Whole vectors are written to `room`, and what spills over is overwritten or left behind.
    #[inline(always)]
    fn write(self, simd: impl Octets, states: &[State], room: &mut [f32], out: &mut [f32]) {
        let (width, bounds) = (
            self.width(),
            [simd.repeat(-LARGEST_FACTOR), simd.repeat(LARGEST_FACTOR)],
        );
        let (factors, lines) = room.split_at_mut((RUN + 1) * WIDTH);
        for (factors, state) in factors.as_chunks_mut().0.iter_mut().zip(states) {
            *factors = simd.values(simd.clamp(simd.read(vector(state)), bounds));
        }
        for (row, state) in states.iter().enumerate() {
            let (line, mut first) = (&mut lines[row * width..], self.kept);
            line[..STATE].copy_from_slice(state);
            for i in 0..self.crossed {
                let later = vector(&factors[row * WIDTH + i..]);
                line[first..][..WIDTH].copy_from_slice(
                    &simd.values(simd.multiply(simd.repeat(later[0]), simd.read(later))),
                );
                first += self.crossed - i;
            }
            line[first] = 1.0;
        }
        out[..states.len() * width].copy_from_slice(&lines[..states.len() * width]);
    }
}

#[inline(always)]
fn vector(values: &[f32]) -> &Vector {
    &values.as_chunks().0[0]
}

/// A state that is a sum over decays of fading sums of steps, each with a map of its own.
pub struct Fading<'a> {
    /// [`STEP`, `DECAYS` × `STATE`]
    pub map: Transform<'a>,
    pub decays: [f32; DECAYS],
    pub expansion: Expansion,
}

impl Fading<'_> {
    /// Takes in one step of each episode, and gives its state.
    #[inline(always)]
    fn add(
        &self,
        simd: impl Octets,
        steps: &[f32],
        room: &mut [f32],
        sums: &mut [[State; DECAYS]],
        states: &mut [State],
    ) {
        let room = &mut room[..steps.len() / STEP * DECAYS * STATE];
        self.map.apply(steps, room);
        let terms = room.as_chunks::<STATE>().0.as_chunks::<DECAYS>().0;
        for ((sums, terms), state) in sums.iter_mut().zip(terms).zip(states) {
            *state = State::default();
            for k in 0..DECAYS {
                sums[k] = scaled_sum(simd, &terms[k], self.decays[k], &sums[k]);
                *state = scaled_sum(simd, state, 1.0, &sums[k]);
            }
        }
    }
}

/// Fills the state from the steps before; from the row's own step on; and what is known before the
/// action, from the first of those and the observation.
pub struct Predictive<'a> {
    pub steps: Steps<'a>,
    pub past: Fading<'a>,
    pub future: Fading<'a>,
    /// [`STATE` + `DIRECTIONS`, `STATE`]
    pub known: (Transform<'a>, Expansion),
}

/// Episodes whose sums stay in the nearest cache.
const RUN: usize = 32;

impl Features for Predictive<'_> {
    fn columns(&self) -> usize {
        3
    }

    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let [history, future, known] = out else {
            panic!("it fills three columns")
        };
        let mut steps = [Column {
            numbers: std::mem::take(&mut history.room),
            room: std::mem::take(&mut future.room),
            codes: Vec::new(),
        }];
        self.steps.fill(tile, &mut steps);
        let expansions = [self.past.expansion, self.future.expansion, self.known.1];
        let [of_past, of_future, of_known] = expansions.map(Expansion::width);
        let (before, after) = (
            history.numbers_for(tile, of_past),
            future.numbers_for(tile, of_future),
        );
        let now = known.numbers_for(tile, of_known);
        let (mut room, mut inputs) = (
            [0.0; RUN * DECAYS * STATE],
            [[0.0; STATE + DIRECTIONS]; RUN],
        );
        let (mut seen, numbers) = ([State::default(); RUN], &steps[0].numbers);
        with_simd!(simd => for first in (0..tile.members.len()).step_by(RUN) {
            let places = tile.window().map(|step| tile.room(step));
            let places = places.map(|all| all.start + first..all.end.min(all.start + first + RUN));
            let places = Vec::from_iter(places.take_while(|place| !place.is_empty()));
            let (mut sums, mut states) = ([[State::default(); DECAYS]; RUN], [State::default(); RUN]);
            for place in &places {
                let (own, count) = (&numbers[place.start * STEP..place.end * STEP], place.len());
                expansions[0].write(simd, &states[..count], &mut room, &mut before[place.start * of_past..]);
                for ((input, state), step) in inputs.iter_mut().zip(&states).zip(own.as_chunks::<STEP>().0) {
                    input[..STATE].copy_from_slice(state);
                    input[STATE..].copy_from_slice(&step[..DIRECTIONS]);
                }
                self.known.0.apply(inputs[..count].as_flattened(), seen[..count].as_flattened_mut());
                expansions[2].write(simd, &seen[..count], &mut room, &mut now[place.start * of_known..]);
                self.past.add(simd, own, &mut room, &mut sums, &mut states);
            }
            sums = [[State::default(); DECAYS]; RUN];
            for place in places.iter().rev() {
                self.future.add(simd, &numbers[place.start * STEP..place.end * STEP], &mut room, &mut sums, &mut states);
                expansions[1].write(simd, &states[..place.len()], &mut room, &mut after[place.start * of_future..]);
            }
        });
        let [Column { numbers, room, .. }] = steps;
        (history.room, future.room) = (numbers, room);
    }
}

/// Σ decayᵏ·numbers over the steps before each row or, with `ahead`, from its own step on.
pub fn faded(tile: &Tile, numbers: &[f32], decay: f32, ahead: bool) -> Vec<f32> {
    let (width, mut sums) = (numbers.len() / tile.size(), vec![0.0; numbers.len()]);
    let place = |step| tile.room(step).start * width..tile.room(step).end * width;
    if ahead {
        sums.copy_from_slice(numbers);
        for step in tile.window().skip(1).rev() {
            let (own, later) = sums.split_at_mut(place(step).start);
            own[place(step - 1)]
                .iter_mut()
                .zip(&later[..place(step).len()])
                .for_each(|(sum, later)| *sum += decay * later);
        }
        return sums;
    }
    for step in tile.window().skip(1) {
        let (earlier, own) = sums.split_at_mut(place(step).start);
        let last = earlier[place(step - 1)]
            .iter()
            .zip(&numbers[place(step - 1)]);
        own[..place(step).len()]
            .iter_mut()
            .zip(last)
            .for_each(|(sum, (earlier, number))| *sum = decay * earlier + number);
    }
    sums
}
