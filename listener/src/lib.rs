//! The HTTP listener that every Tensorweir server runs on.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tensorweir_listener::{Listener, TowerToHyperService};
//!
//! let service = TowerToHyperService::new(Router::new().route("/", get(async || "hello")));
//! let server = Listener::bind("127.0.0.1:0".parse()?)?.spawn(service)?;
//! println!("http://{}/", server.address());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It limits clients and tells who they are. What they may ask for is left to each server.

mod access;
mod capacity;
mod hosts;
mod listener;
mod pages;
mod peer;
mod protocol;
mod stall;
#[cfg(test)]
mod tests;

pub use access::{Access, Audience, Denial, Guard};
pub use hosts::AllowedHosts;
#[doc(no_inline)]
pub use hyper_util::service::TowerToHyperService;
pub use listener::{Limits, Listener, Server};
pub use pages::is_cross_origin;
pub use peer::Peer;
#[doc(no_inline)]
pub use tokio_rustls::rustls::ServerConfig as TlsConfig;
