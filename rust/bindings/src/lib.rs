//! Bindings only: borrow arrays, release the GIL, call `fdvf_core`, map errors.

mod arrays;
mod arrow;
mod confounding;
mod data;
mod engine;
mod learn;
mod loss;
mod model;
mod text;
mod theory;

use pyo3::prelude::*;

type Register = fn(&Bound<'_, PyModule>) -> PyResult<()>;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let parts: [(&str, Register); 8] = [
        ("confounding", confounding::register),
        ("data", data::register),
        ("engine", engine::register),
        ("learn", learn::register),
        ("loss", loss::register),
        ("model", model::register),
        ("text", text::register),
        ("theory", theory::register),
    ];
    for (name, register) in parts {
        let part = PyModule::new(module.py(), name)?;
        register(&part)?;
        module.add_submodule(&part)?;
    }
    Ok(())
}
