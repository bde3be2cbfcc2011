//! The pages' files, compiled in as they are written.
//!
//! They are plain ES modules with types in JSDoc and no build step, for browsers from mid-2024 or later. To add a page:
//!
//! 1. Write `assets/pages/NAME.js`, exporting a `Page` as `app.js` defines it. Build it from `widgets.js` and
//!    `chart.js`, and fetch only through `api.js`, which also answers in reports.
//! 2. List it in `PAGES` in `app.js`, and in `FILES` here.
//! 3. Run `scripts/check js services`. `scripts/screenshot.py` retakes the manual's picture.
//!
//! A new cache tier needs no code in the pages. A field of the snapshot with `used_bytes` and `capacity_bytes` is
//! shown as a tier, in the colour that `style.css` gives its name.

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
