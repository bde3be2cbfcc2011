//! Convolutions of images whose channels are last.

mod bottleneck;
mod depthwise;
mod direct;
mod geometry;
mod winograd;

pub use self::bottleneck::Bottleneck;
pub use self::depthwise::convolve_depthwise;
pub use self::direct::convolve;
pub use self::geometry::{Axis, Geometry, Patch};
pub use self::winograd::Winograd;
