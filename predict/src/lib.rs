//! Serves models as TensorFlow Serving does.
