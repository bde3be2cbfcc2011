use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::Registry;

/// A router that serves `registry` at `/metrics` in Prometheus's text format.
///
/// It checks neither the `Host` header nor credentials: that is left to the server it is mounted in.
pub fn metrics_router(registry: Registry) -> Router {
    Router::new().route("/metrics", get(scrape)).with_state(registry)
}

async fn scrape(State(registry): State<Registry>) -> Response {
    // A large registry takes many milliseconds to encode, and callback gauges may block.
    match tokio::task::spawn_blocking(move || registry.encode_text()).await {
        Ok(text) => ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "collecting the metrics failed\n").into_response(),
    }
}
