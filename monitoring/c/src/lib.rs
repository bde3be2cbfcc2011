//! TensorFlow's `TFE_Monitoring*` C API over `tensorweir-monitoring`, as a shared and a static library.
//!
//! There is no Rust API here. `include/tensorweir_monitoring.h` states what C callers must uphold, and
//! the signatures turn that into types: a pointer that may be null arrives as `Option<&T>`, and one whose
//! ownership passes as `Option<Box<T>>`. Whatever could panic runs inside `status::contain`.
//!
//! Exporting unmangled names is sound as long as nothing else in the process defines them, which is why
//! the header forbids linking TensorFlow as well.
//!
//! # Misuse
//!
//! | Input | Result |
//! | --- | --- |
//! | A name that is taken, also once exported | `NULL` and `TF_ALREADY_EXISTS`; the first metric stays |
//! | A metric or label name that is null, empty or not printable ASCII | `NULL` and `TF_INVALID_ARGUMENT` |
//! | Bad or null buckets | `NULL` and `TF_INVALID_ARGUMENT` from `NewSampler` |
//! | A null metric or cell | Writes are ignored; reads give `NULL`, 0, false or no bytes |
//! | A null status or buffer | Not written |
//! | A null label value, help or gauge value | The empty string |
//! | A byte that is not UTF-8 in one of those | Exported as `\xNN`; a string gauge reads back unchanged |
//! | A panic inside the library | Caught; `TF_INTERNAL` where the call has a status |
//! | An address that cannot be bound | `TF_UNAVAILABLE` |
//!
//! The listener serves the standard `process_*` metrics too. Its threads block `SIGPIPE`, so a scraper that
//! hangs up cannot end the program. They do not survive `fork`.
//!
//! `TFE_MonitoringStringGaugeCellValue` returns `void`, where TensorFlow writes `const void`.

mod buffer;
mod cells;
mod metrics;
mod owner;
mod server;
mod status;
mod text;
