//! Devices of other processes, and what a transport provides to reach them.
//!
//! The `cluster` crate implements [`Worker`] for TensorFlow's servers, and gives their devices to
//! [`Context::set_remote_devices`](crate::Context::set_remote_devices).

mod worker;

pub use worker::{Function, Input, Operation, RemoteTensor, Worker};
