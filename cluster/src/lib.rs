//! Clients of stock TensorFlow workers and of the tf.data service.
