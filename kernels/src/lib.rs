//! The `float32` kernels that a model spends its time in, on plain slices.
//!
//! ```
//! use tensorweir_kernels::{Cpu, Epilogue, Matrix, Packed, multiply};
//!
//! let cpu = Cpu::detect();
//! let weights = Packed::new(cpu, Matrix::new(&[1.0, 2.0, 3.0, 4.0], [2, 2]));
//! let relu = Epilogue { bias: Some(&[0.0, -9.0]), clamp: Some([0.0, f32::INFINITY]), ..Epilogue::default() };
//! let mut out = Vec::new();
//! multiply(cpu, Matrix::new(&[1.0, 1.0], [1, 2]), (&weights).into(), relu, &mut out);
//! assert_eq!(out, [4.0, 0.0]);
//! ```
//!
//! Products, convolutions and attention all end in the one inner loop of `product/tile.rs`. It is compiled for each
//! instruction set, and [`Cpu`] picks one at run time.
//!
//! The crate knows nothing of tensors or graphs. Its caller has checked the shapes, so a misfit is a panic, as it is
//! in indexing. A kernel replaces the contents of a `Vec`, which it need not clear or fill first.

mod attention;
mod conv;
mod epilogue;
pub mod math;
mod matrix;
mod product;
pub mod program;
mod scratch;
mod simd;
mod target;
#[cfg(test)]
mod tests;
pub mod threads;

pub use attention::{Attention, Strided};
pub use conv::{Axis, Bottleneck, Geometry, Patch, Winograd, convolve, convolve_depthwise};
pub use epilogue::Epilogue;
pub use matrix::Matrix;
pub use product::{Packed, Weights, multiply};
pub use simd::Cpu;
