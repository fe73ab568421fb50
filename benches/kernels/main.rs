//! Throughput of each kernel: `cargo bench`.

mod data;
mod engine;
mod learn;
mod loss;
mod model;
mod theory;

use criterion::{criterion_group, criterion_main};

criterion_group!(
    kernels,
    data::bench,
    model::bench,
    theory::bench,
    engine::bench,
    learn::bench,
    loss::bench
);
criterion_main!(kernels);
