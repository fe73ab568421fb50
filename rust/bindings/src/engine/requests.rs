//! Shards, targets and designs, from the Python objects whose attributes describe them.

use fdvf_core::data::targets::Target;
use fdvf_core::data::tile::{Episodes, Horizon, Propensity, Shard};
use fdvf_core::features::design::{Design, Kind, Side, Term};
use fdvf_core::moments::aim::Aim;
use fdvf_core::moments::pool::Pool;
use fdvf_core::moments::shape::{Layout, Shape};
use fdvf_core::solve::Question;
use pyo3::prelude::*;

use super::held::{Held, Object, field, last_axis, optional};

impl<'py> Held<'py> {
    pub fn horizon(&self, scope: &Object<'py>) -> PyResult<Horizon<'_>> {
        Ok(Horizon {
            discount: field(scope, "discount")?,
            inflation: self.get(scope, "inflation")?,
        })
    }

    pub fn episodes(&self, view: &Object<'py>) -> PyResult<Episodes<'_>> {
        let (shard, scope) = (view.getattr("shard")?, view.getattr("scope")?);
        let propensity = match self.maybe(&shard, "row_propensity")? {
            Some(by_row) => Propensity::ByRow(by_row),
            None => Propensity::ByCell(self.get(&shard, "cell_propensity")?),
        };
        let arrays = Shard {
            layout: fdvf_core::shard::Layout {
                starts: self.get(&shard, "starts")?,
            },
            cell: self.codes(&shard.getattr("cell")?)?,
            reward: self.slice(
                &shard
                    .getattr("rewards")?
                    .get_item(scope.getattr("metric")?)?,
            )?,
            propensity,
            censored: self.maybe(&shard, "censored")?,
            weight: self.maybe(&shard, "weight")?,
            hash: self.get(&shard, "unit_hash")?,
        };
        Ok(Episodes::new(arrays, self.horizon(&scope)?))
    }

    pub fn target(&self, target: &Object<'py>) -> PyResult<Target<'_>> {
        Ok(match self.maybe(target, "table")? {
            Some(table) => Target::Table {
                table,
                cells: last_axis(target, "table")?,
            },
            None => self
                .maybe(target, "column")?
                .map_or(Target::Logging, Target::Column),
        })
    }

    pub fn targets(&self, targets: &[Object<'py>]) -> PyResult<Vec<Target<'_>>> {
        targets.iter().map(|target| self.target(target)).collect()
    }

    pub fn aims(&self, aims: &[Object<'py>]) -> PyResult<Vec<Aim<'_>>> {
        let aim = |aim: &Object<'py>| {
            Ok(Aim {
                target: self.target(&aim.getattr("target")?)?,
                by_action: field(aim, "by_action")?,
                mass: self.get(aim, "mass")?,
                squares: self.get(aim, "squares")?,
                observation: self.get(aim, "observation")?,
            })
        };
        aims.iter().map(aim).collect()
    }

    pub fn question<'a>(
        &'a self,
        question: &Object<'py>,
        aims: &'a [Aim<'a>],
    ) -> PyResult<Question<'a>> {
        Ok(Question {
            horizon: self.horizon(&question.getattr("scope")?)?,
            alive: self.get(question, "alive")?,
            effective: self.get(question, "effective")?,
            mean_reward: self.get(question, "mean_reward")?,
            aims,
        })
    }

    pub fn pool(&self, pool: &Object<'py>) -> PyResult<Pool<'_>> {
        Ok(Pool {
            reach: field(pool, "reach")?,
            survival: self.get(pool, "survival")?,
        })
    }

    pub fn design(&self, design: &Object<'py>) -> PyResult<Design<'_>> {
        let families: Vec<Object> = field(design, "families")?;
        Ok(Design {
            families: families
                .iter()
                .map(|family| self.family(family))
                .collect::<PyResult<_>>()?,
            history: self.side(&design.getattr("history")?)?,
            future: self.side(&design.getattr("future")?)?,
            controls: self.side(&design.getattr("controls")?)?,
            centre: self.get(design, "centre")?,
            cells: field(design, "cells")?,
        })
    }

    fn side(&self, side: &Object<'py>) -> PyResult<Side<'_>> {
        let term = |term: &Object<'py>| {
            let kind = match field::<String>(term, "kind")?.as_str() {
                "indicator" => Kind::Indicator,
                "paired" => Kind::Paired,
                _ => Kind::Dense,
            };
            Ok(Term {
                column: optional(term, "column")?
                    .map(|column| column.extract())
                    .transpose()?,
                kind,
                offset: field(term, "offset")?,
                opening: field(term, "opening")?,
                features: self.get(term, "features")?,
            })
        };
        let terms: Vec<Object> = field(side, "terms")?;
        Ok(Side {
            terms: terms.iter().map(term).collect::<PyResult<_>>()?,
            width: field(side, "width")?,
        })
    }
}

/// `layout` is (by cell, leaving out).
pub fn shape(design: &Design, (by_cell, leave_out): (bool, bool), aims: &[Aim]) -> Shape {
    Shape::new(
        design,
        Layout { by_cell, leave_out },
        aims.iter().map(|aim| aim.by_action),
    )
}
