//! Rounds over the rows of one step, for coded features whose sums would be too wide to keep.

use std::array::from_fn;

use super::gram;
use crate::data::targets::{Lanes, Target, back_up, weighted};
use crate::data::tile::{Episodes, Rows, Tile};
use crate::features::design::{Design, Made};
use crate::kernels::aligned::{Aligned, AlignedVec};
use crate::kernels::block::{add_prediction, predict, project};
use crate::kernels::lanes::{pack, unpack, update, update_rows};
use crate::kernels::lookup::{TILE as RUN, scatter};
use crate::kernels::respond::respond;
use crate::with_lanes;

const TILE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    /// The tables of `gram::pairs`. Its input is 1 for each step at which episodes stop.
    Gram,
    /// Σwμy by cell, from the imputed value and the next value's coefficients.
    Totals,
    /// ΣwY·[ψ, φ], from the same and then the controls [cells, 4].
    Project,
    /// Σwμ·weight·φ′, from the weight's coefficients on [ψ, φ].
    Forward,
}

pub const TASKS: [Task; 4] = [Task::Gram, Task::Totals, Task::Project, Task::Forward];

/// Inputs and outputs have a last axis of lanes.
#[derive(Clone, Debug)]
pub struct Round {
    pub task: Task,
    pub step: usize,
    pub input: Vec<f64>,
}

impl Round {
    fn ends(&self) -> Vec<bool> {
        self.input.iter().map(|&flag| flag != 0.0).collect()
    }

    pub fn size(&self, design: &Design, lanes: usize) -> usize {
        match self.task {
            Task::Gram => gram::pairs(design, self.step, &self.ends())
                .iter()
                .map(gram::Pair::size)
                .sum(),
            Task::Totals => design.cells * lanes,
            Task::Project => (design.history.width + design.future.width) * lanes,
            Task::Forward => design.future.width * lanes,
        }
    }

    pub fn add(&self, episodes: &Episodes, design: &Design, targets: &[Target], out: &mut [f64]) {
        match self.task {
            Task::Gram => gram::add_tables(episodes, design, self.step, &self.ends(), out),
            _ => with_lanes!(targets.len(), L => self.sweep::<L>(episodes, design, targets, out)),
        }
    }

    fn sweep<const L: usize>(
        &self,
        episodes: &Episodes,
        design: &Design,
        targets: &[Target],
        out: &mut [f64],
    ) {
        let (step, lanes) = (self.step, targets.len());
        let ratios = Lanes::<L>::groups(targets, &episodes.shard, step..step + 1);
        let mut groups = Vec::from_iter(
            ratios
                .into_iter()
                .enumerate()
                .map(|(index, ratios)| Group::new(self, design, ratios, lanes, index)),
        );
        let (mut made, alive) = (Made::new(design), episodes.shard.layout.alive(step));
        let mut room = Aligned([[[0.0; L]; RUN]; 3]);
        for first in (0..alive).step_by(TILE) {
            let window = design.window(step, true);
            let from = if self.task == Task::Totals {
                step + 1
            } else {
                window.start
            };
            let tile = episodes.tile(first..alive.min(first + TILE), from..window.end);
            made.fill(&tile);
            for group in &mut groups {
                group.add(self.task, &made, &tile, step, &mut room.0);
            }
        }
        let (history, future) = (&design.history, &design.future);
        for (index, group) in groups.iter().enumerate() {
            let totals = group.totals.runs::<L>();
            match self.task {
                Task::Totals => unpack(totals, out, lanes, index),
                Task::Forward => future.collect(totals, out, lanes, index),
                _ => {
                    history.collect(totals, out, lanes, index);
                    future.collect(
                        &totals[history.raw_width()..],
                        &mut out[history.width * lanes..],
                        lanes,
                        index,
                    );
                }
            }
        }
    }
}

struct Group<'a, const L: usize> {
    ratios: Lanes<'a, L>,
    imputed: [f64; L],
    /// Of the next value, or of the weight on ψ and on φ.
    coefficients: [AlignedVec; 2],
    controls: AlignedVec,
    totals: AlignedVec,
}

impl<'a, const L: usize> Group<'a, L> {
    fn new(
        round: &Round,
        design: &Design,
        ratios: Lanes<'a, L>,
        lanes: usize,
        index: usize,
    ) -> Self {
        let (history, future, input) = (&design.history, &design.future, &round.input);
        let shape = [input.len() / lanes, lanes];
        let (coefficients, controls) = if round.task == Task::Forward {
            (
                [
                    history.spread::<L>(input, shape, 0, index),
                    future.spread::<L>(input, shape, history.width, index),
                ],
                &[][..],
            )
        } else {
            (
                [
                    AlignedVec::zeros(0),
                    future.spread::<L>(input, shape, 1, index),
                ],
                &input[(1 + future.width) * lanes..],
            )
        };
        let size = match round.task {
            Task::Totals => design.cells,
            Task::Forward => future.raw_width(),
            _ => history.raw_width() + future.raw_width(),
        };
        Self {
            ratios,
            imputed: from_fn(|lane| input[(index * L + lane).min(lanes - 1)]),
            coefficients,
            controls: pack::<L>(controls, lanes, index),
            totals: AlignedVec::zeros(size * L),
        }
    }

    fn add(
        &mut self,
        task: Task,
        made: &Made,
        tile: &Tile,
        step: usize,
        room: &mut [[[f64; L]; RUN]; 3],
    ) {
        let design = made.design;
        let next = made.blocks(tile, &design.future, step + 1);
        let own = (task != Task::Totals)
            .then(|| [&design.history, &design.future].map(|side| made.blocks(tile, side, step)));
        let [history, future] = own.unwrap_or_default();
        for rows in tile.runs(step, RUN) {
            let [ratios, weighted_room, values] =
                room.each_mut().map(|room| &mut room[..rows.count()]);
            let first = rows.within.start;
            self.ratios.ratios(&rows, ratios);
            let own = weighted(rows.weight, ratios, weighted_room);
            predict(
                if task == Task::Forward {
                    &future
                } else {
                    &next
                },
                self.coefficients[1].runs(),
                first,
                values,
            );
            if task == Task::Forward {
                add_prediction(&history, self.coefficients[0].runs(), first, values);
                update(values, own, |weight, own| weight * own);
                project(&next, values, first, self.totals.runs_mut());
                continue;
            }
            back_up(tile.episodes.horizon, &rows, self.imputed, values);
            if task == Task::Totals {
                update(values, own, |y, own| y * own);
                scatter(made.cells(&rows), values, self.totals.runs_mut());
                continue;
            }
            respond(
                made.cells(&rows),
                self.controls.runs::<L>().as_chunks().0,
                [ratios, own],
                values,
            );
            weigh(&rows, values);
            let (by_history, by_future) = self
                .totals
                .runs_mut()
                .split_at_mut(design.history.raw_width());
            project(&history, values, first, by_history);
            project(&future, values, first, by_future);
        }
    }
}

fn weigh<const L: usize>(rows: &Rows, values: &mut [[f64; L]]) {
    if let Some(weights) = rows.weight {
        update_rows(values, weights, |value, weight| value * weight);
    }
}
