//! The families of features, each from a Python object that names its `kind`.

use fdvf_core::features::Features;
use fdvf_core::features::advantages::Advantages;
use fdvf_core::features::beliefs::Beliefs;
use fdvf_core::features::columns::Columns;
use fdvf_core::features::predictive::{Expansion, Fading, Predictive, Steps};
use fdvf_core::features::returns::Returns;
use fdvf_core::features::stored::Stored;
use fdvf_core::features::symbols::{Links, Position, Recoding, Scores};
use fdvf_core::features::traces::Traces;
use fdvf_core::features::windows::{Numbered, Window};
use fdvf_core::kernels::single::Transform;
use fdvf_core::learn::chain::Chain;
use fdvf_core::learn::tokens::Tokenizer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::held::{Held, Object, field, last_axis, optional};

impl<'py> Held<'py> {
    pub fn family(&self, family: &Object<'py>) -> PyResult<Box<dyn Features + '_>> {
        Ok(match field::<String>(family, "kind")?.as_str() {
            "symbols" => Box::new(self.recoding(family, "table")?),
            "links" => Box::new(Links {
                leaving: self.recoding(family, "leaving")?,
                arriving: self.recoding(family, "arriving")?,
            }),
            "position" => Box::new(Position {
                last: field(family, "last")?,
            }),
            "returns" => Box::new(Returns {
                centre: self.get(family, "centre")?,
                scale: field(family, "scale")?,
                decays: field(family, "decays")?,
            }),
            "windows" => Box::new(Numbered {
                window: self.window(&family.getattr("window")?)?,
                seen: self.get(family, "seen")?,
                bounds: self.get(family, "bounds")?,
            }),
            "stored" => {
                let columns: Vec<Object> = field(family, "columns")?;
                let columns = columns
                    .iter()
                    .map(|column| self.slice(column))
                    .collect::<PyResult<_>>()?;
                Box::new(Stored {
                    columns,
                    centre: self.get(family, "centre")?,
                    scale: self.get(family, "scale")?,
                })
            }
            "scores" => Box::new(Scores {
                symbols: self.recoding(family, "symbols")?,
                table: self.get(family, "table")?.as_chunks().0,
            }),
            "columns" => Box::new(Columns::new(
                self.get(family, "values")?,
                self.get(family, "lines")?,
                self.transform(family, "map")?,
                self.get(family, "additions")?,
                (self.get(family, "places")?, self.get(family, "keys")?),
            )),
            "steps" => Box::new(self.steps(family)?),
            "predictive" => Box::new(self.predictive(family)?),
            "traces" => Box::new(self.traces(family)?),
            "advantages" => Box::new(Advantages {
                traces: self.traces(&family.getattr("traces")?)?,
                maps: self
                    .get(family, "maps")?
                    .as_chunks()
                    .0
                    .as_chunks()
                    .0
                    .as_chunks()
                    .0,
                smoother: self.get(family, "smoother")?.as_chunks().0,
                windows: field(family, "windows")?,
            }),
            "beliefs" => Box::new(self.beliefs(family)?),
            kind => {
                return Err(PyValueError::new_err(format!(
                    "no features of the kind {kind}"
                )));
            }
        })
    }

    pub fn recoding(&self, owner: &Object<'py>, name: &str) -> PyResult<Recoding<'_>> {
        let table = self.get(owner, name)?;
        Ok(Recoding {
            table,
            folds: table.len() / last_axis(owner, name)?,
        })
    }

    pub fn window(&self, window: &Object<'py>) -> PyResult<Window<'_>> {
        Ok(Window {
            ahead: field(window, "ahead")?,
            length: field(window, "length")?,
            rewards: field(window, "rewards")?,
            observation: self.get(window, "observation")?,
            whole: field(window, "whole")?,
        })
    }

    pub fn transform(&self, owner: &Object<'py>, name: &str) -> PyResult<Transform<'_>> {
        Ok(Transform::new(
            self.get(owner, name)?,
            last_axis(owner, name)?,
        ))
    }

    pub fn tokenizer(&self, tokenizer: &Object<'py>) -> PyResult<(Tokenizer<'_>, Recoding<'_>)> {
        let alphabet = tokenizer.getattr("alphabet")?;
        let own = Tokenizer {
            outcomes: field(tokenizer, "outcomes")?,
            action: self.get(&alphabet, "action")?,
            edges: self.get(tokenizer, "edges")?,
            edges_per_action: last_axis(tokenizer, "edges")?,
            ending: field(tokenizer, "ending")?,
            horizon: field(tokenizer, "horizon")?,
            rewards: self.maybe(tokenizer, "rewards")?,
        };
        Ok((own, self.recoding(&alphabet, "table")?))
    }

    pub fn chain(&self, chain: &Object<'py>) -> PyResult<Chain<'_>> {
        Ok(Chain {
            initial: self.get(chain, "initial")?,
            evidence: self.get(chain, "evidence")?,
            move_of_token: self.get(chain, "move_of_token")?,
            forward: self.get(chain, "forward")?,
            backward: self.get(chain, "backward")?,
        })
    }

    fn steps(&self, steps: &Object<'py>) -> PyResult<Steps<'_>> {
        Ok(Steps {
            seen: self.family(&steps.getattr("seen")?)?,
            actions: self.get(steps, "actions")?.as_chunks().0,
            centre: field(steps, "centre")?,
            scale: field(steps, "scale")?,
        })
    }

    fn predictive(&self, family: &Object<'py>) -> PyResult<Predictive<'_>> {
        let expansion = |part: &Object<'py>| {
            PyResult::Ok(Expansion {
                kept: field(part, "kept")?,
                crossed: field(part, "crossed")?,
            })
        };
        let fading = |name| {
            let part = family.getattr(name)?;
            PyResult::Ok(Fading {
                map: self.transform(&part, "map")?,
                decays: field(&part, "decays")?,
                expansion: expansion(&part)?,
            })
        };
        let known = family.getattr("known")?;
        Ok(Predictive {
            steps: self.steps(&family.getattr("steps")?)?,
            past: fading("past")?,
            future: fading("future")?,
            known: (self.transform(&known, "map")?, expansion(&known)?),
        })
    }

    fn traces(&self, traces: &Object<'py>) -> PyResult<Traces<'_>> {
        Ok(Traces {
            seen: self.family(&traces.getattr("seen")?)?,
            centre: self.get(traces, "centre")?,
            scale: field(traces, "scale")?,
            decays: field(traces, "decays")?,
        })
    }

    fn beliefs(&self, family: &Object<'py>) -> PyResult<Beliefs<'_>> {
        let (tokenizer, alphabet) = self.tokenizer(&family.getattr("tokenizer")?)?;
        let directions = match optional(family, "history")? {
            Some(_) => Some([
                self.transform(family, "history")?,
                self.transform(family, "future")?,
            ]),
            None => None,
        };
        Ok(Beliefs {
            alphabet,
            tokenizer,
            chain: self.chain(&family.getattr("chain")?)?,
            directions,
        })
    }
}
