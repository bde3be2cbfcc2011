//! The HTTP/1 listener that every Tensorweir server runs on, and a router for `/metrics`.
//!
//! ```
//! use tensorweir_monitoring::Registry;
//! use tensorweir_monitoring::http::{Listener, TowerToHyperService, metrics_router};
//!
//! let service = TowerToHyperService::new(metrics_router(Registry::new()));
//! let server = Listener::bind("127.0.0.1:0".parse()?)?.spawn(service)?;
//! println!("http://{}/metrics", server.address());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod capacity;
mod hosts;
mod listener;
mod metrics;
mod pages;
mod peer;
mod stall;
#[cfg(test)]
mod tests;

pub use hosts::AllowedHosts;
#[doc(no_inline)]
pub use hyper_util::service::TowerToHyperService;
pub use listener::{Limits, Listener, Server};
pub use metrics::metrics_router;
pub use pages::is_cross_origin;
pub use peer::Peer;
