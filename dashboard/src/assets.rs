//! The pages' files, compiled in as they are written.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "api.js",
    "app.js",
    "chart.js",
    "dom.js",
    "figures.js",
    "format.js",
    "logo.svg",
    "pages/overview.js",
    "series.js",
    "style.css",
    "theme.js",
    "widgets.js",
];

pub(crate) fn router() -> Router {
    let index = Router::new().route("/", get(Html(include_str!("../assets/index.html"))));
    FILES.iter().fold(index, |router, &(name, text)| {
        router.route(&format!("/assets/{name}"), get(([(CONTENT_TYPE, content_type(name))], text)))
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}
