//! The pages' files, compiled in as they are written.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

pub(crate) const INDEX: &str = include_str!("../assets/index.html");

pub(crate) const FILES: &[(&str, &str)] = embed![
    "api.js",
    "app.js",
    "chart.js",
    "cluster.js",
    "curve.js",
    "dom.js",
    "figures.js",
    "files.js",
    "format.js",
    "jobs.js",
    "listing.js",
    "logo.svg",
    "pages/cache.js",
    "pages/metrics.js",
    "pages/overview.js",
    "pages/runtime.js",
    "route.js",
    "series.js",
    "serving.js",
    "style.css",
    "theme.js",
    "timeline.js",
    "units.js",
    "verdict.js",
    "widgets.js",
];

pub(crate) fn router() -> Router {
    let index = Router::new().route("/", get(Html(INDEX)));
    FILES.iter().fold(index, |router, &(name, text)| {
        router.route(&format!("/assets/{name}"), get(([(CONTENT_TYPE, content_type(name))], text)))
    })
}

pub(crate) fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}
