//! The kernels of fdvf_fast. Nothing here knows about Python.

pub mod confounding;
pub mod data;
pub mod features;
pub mod influence;
pub mod kernels;
pub mod learn;
pub mod loss;
pub mod model;
pub mod moments;
pub mod policy;
pub mod regions;
pub mod shard;
pub mod simd;
pub mod solve;
pub mod text;
pub mod theory;

pub use fdvf_linalg::Matrix;
