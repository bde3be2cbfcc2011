//! Finding and connecting to Valkey or Redis: one server, or a cluster.

mod commands;
mod connect;
mod settings;

pub use self::settings::SharedCache;
