//! What followed each decision, less what was expected before it, measured in four ways.

use std::array::from_fn;

use super::traces::{DECAYS, RUNS, SIGNALS, Traces};
use super::{Column, Features};
use crate::data::tile::Tile;
use crate::kernels::single::Transform;

/// By a smoothed state, over two windows, and to the episode's end.
pub const ADVANTAGES: usize = 4;
/// In runs of four: the signals' surprises; [the row's own gain e, its value U, the value of its
/// history, 0]; each advantage's baseline; and padding.
type Parts = [[f32; 4]; 4];

pub struct Advantages<'a> {
    pub traces: Traces<'a>,
    /// For each step, the map from traces to `Parts`.
    pub maps: &'a [f32],
    /// [steps, decays]: what the fading sums of surprises to come say of the step's value.
    pub smoother: &'a [[f32; SIGNALS]],
    /// After so many steps a window's rewards give way to U, at this rate.
    pub windows: [(usize, f32); 2],
}

/// What an episode's later steps pass back.
#[derive(Clone, Copy, Default)]
struct Later {
    surprises: [[f32; SIGNALS]; DECAYS],
    whole: f32,
    unexpected: f32,
    smoothed: f32,
    omitted: [f32; 2],
}

impl Features for Advantages<'_> {
    fn fill(&self, tile: &Tile, out: &mut [Column]) {
        let Column { numbers, room, .. } = &mut out[0];
        let (outputs, horizon) = (size_of::<Parts>() / 4, tile.episodes.horizon);
        room.resize(tile.size() * outputs, 0.0);
        numbers.resize(tile.size() * ADVANTAGES, 0.0);
        self.traces.walk(tile, |step, rows| {
            let (area, place) = (RUNS * SIGNALS * outputs, tile.room(step));
            let map = Transform::new(&self.maps[step * area..][..area], outputs);
            map.apply(rows, &mut room[place.start * outputs..place.end * outputs]);
        });
        let parts: &[Parts] = room.as_chunks().0.as_chunks().0;
        let out = numbers.as_chunks_mut::<ADVANTAGES>().0;
        let (mut later, mut omitted) = (
            vec![Later::default(); tile.members.len()],
            vec![[0.0; 2]; tile.size()],
        );
        for step in tile.window().rev() {
            let (place, factor) = (tile.room(step), horizon.factor(step) as f32);
            let smoother = &self.smoother[step * DECAYS..][..DECAYS];
            let rows = parts[place.clone()]
                .iter()
                .zip(&mut later)
                .zip(&mut omitted[place.clone()]);
            for (out, (([surprise, [own, value, known, _], baseline, _], later), omitted)) in
                out[place.clone()].iter_mut().zip(rows)
            {
                let whole = own + factor * later.whole;
                let sums = [own + factor * later.smoothed, whole, whole, whole];
                *out = from_fn(|k| sums[k] - baseline[k]);
                *omitted = from_fn(|w| {
                    factor
                        * (later.unexpected
                            + self.windows[w].1 * (later.omitted[w] - later.unexpected))
                });
                let mut told = [0.0; SIGNALS];
                for ((sum, decay), weights) in later
                    .surprises
                    .iter_mut()
                    .zip(self.traces.decays)
                    .zip(smoother)
                {
                    *sum = from_fn(|k| surprise[k] + decay * sum[k]);
                    told = from_fn(|k| told[k] + weights[k] * sum[k]);
                }
                later.smoothed = known + (told[0] + told[1]) + (told[2] + told[3]);
                (later.whole, later.unexpected, later.omitted) = (whole, whole - value, *omitted);
            }
            for (window, (length, _)) in self.windows.into_iter().enumerate() {
                let last = step + length - 1;
                if last < tile.window().end {
                    let worth = (step..last)
                        .map(|step| horizon.factor(step))
                        .product::<f64>() as f32;
                    for (out, omitted) in
                        out[place.clone()].iter_mut().zip(&omitted[tile.room(last)])
                    {
                        out[1 + window] -= worth * omitted[window];
                    }
                }
            }
        }
    }
}
