//! TensorFlow's `TFE_Monitoring*` C API over `tensorweir-monitoring`, as a shared and a static library.
//!
//! There is no Rust API here. `include/tensorweir_monitoring.h` states what C callers must uphold, and
//! the signatures turn that into types: a pointer that may be null arrives as `Option<&T>`, and one whose
//! ownership passes as `Option<Box<T>>`. Whatever could panic runs inside `status::contain`.
//!
//! Exporting unmangled names is sound as long as nothing else in the process defines them, which is why
//! the header forbids linking TensorFlow as well.

mod buffer;
mod cells;
mod metrics;
mod owner;
mod server;
mod status;
mod text;
