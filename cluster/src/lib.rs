//! Clients of stock TensorFlow workers and of the tf.data service.

mod metrics;
mod rpc;
