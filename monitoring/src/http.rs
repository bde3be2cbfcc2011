//! `/metrics`, in the format and coding that the scraper prefers, and the listener to serve it on.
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

use std::io::{self, Write};

use axum::Router;
use axum::extract::State;
use axum::http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use flate2::Compression;
use flate2::write::GzEncoder;
use prometheus::PROTOBUF_FORMAT;
pub use tensorweir_listener::{Limits, Listener, Server, TowerToHyperService};

use crate::Registry;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Format {
    Text,
    OpenMetrics,
    Protobuf,
}

impl Format {
    fn content_type(self) -> &'static str {
        match self {
            Self::Text => "text/plain; version=0.0.4; charset=utf-8",
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Protobuf => PROTOBUF_FORMAT,
        }
    }
}

/// A router that serves `registry` at `/metrics`: as text, or as OpenMetrics or protobuf if `Accept` prefers
/// one of those, and with gzip if `Accept-Encoding` allows it.
///
/// It checks neither the `Host` header nor credentials: that is left to the server it is mounted in.
pub fn metrics_router(registry: Registry) -> Router {
    Router::new().route("/metrics", get(scrape)).with_state(registry)
}

async fn scrape(State(registry): State<Registry>, headers: HeaderMap) -> Response {
    let (format, gzip) = (preferred_format(&headers), prefers_gzip(&headers));
    // A large registry takes many milliseconds to encode, and callback gauges may block.
    let Ok(Ok(body)) = tokio::task::spawn_blocking(move || encode(&registry, format, gzip)).await else {
        return (StatusCode::INTERNAL_SERVER_ERROR, "collecting the metrics failed\n").into_response();
    };
    let coding = gzip.then_some([(CONTENT_ENCODING, "gzip")]);
    ([(CONTENT_TYPE, format.content_type()), (VARY, "accept, accept-encoding")], coding, body).into_response()
}

fn encode(registry: &Registry, format: Format, gzip: bool) -> io::Result<Vec<u8>> {
    let body = match format {
        Format::Text => registry.encode_text().into_bytes(),
        Format::OpenMetrics => registry.encode_openmetrics().into_bytes(),
        Format::Protobuf => registry.encode_protobuf(),
    };
    if !gzip {
        return Ok(body);
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&body)?;
    encoder.finish()
}

/// OpenMetrics and protobuf must be asked for by name. A client that accepts no format gets text.
fn preferred_format(headers: &HeaderMap) -> Format {
    let quality = |value, parameters| quality(headers, ACCEPT, value, parameters);
    let delimited = [("proto", "io.prometheus.client.MetricFamily"), ("encoding", "delimited")];
    let offers = [
        (Format::Text, ["text/plain", "text/*", "*/*"].into_iter().find_map(|range| quality(range, &[]))),
        (Format::OpenMetrics, quality("application/openmetrics-text", &[])),
        (Format::Protobuf, quality("application/vnd.google.protobuf", &delimited)),
    ];
    // Of equals this takes the last, which says the most.
    let accepted = offers.into_iter().filter_map(|(format, q)| Some((format, q.filter(|&q| q > 0.0)?)));
    accepted.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(Format::Text, |(format, _)| format)
}

fn prefers_gzip(headers: &HeaderMap) -> bool {
    let quality = |coding| {
        [coding, "*"].into_iter().find_map(|c| quality(headers, ACCEPT_ENCODING, c, &[])).unwrap_or(0.0)
    };
    quality("gzip") > 0.0 && quality("gzip") >= quality("identity")
}

/// The highest `q` among the header's items that have this value and these parameters.
fn quality(headers: &HeaderMap, name: HeaderName, value: &str, required: &[(&str, &str)]) -> Option<f32> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    let qualities = lines.flat_map(|line| line.split(',')).filter_map(|item| {
        let parameter = |wanted: &str| {
            let mut pairs = item.split(';').filter_map(|parameter| parameter.split_once('='));
            let (_, found) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
            Some(found.trim().trim_matches('"'))
        };
        let matches = item.split(';').next()?.trim().eq_ignore_ascii_case(value)
            && required.iter().all(|&(name, value)| parameter(name) == Some(value));
        parameter("q").unwrap_or("1").parse().ok().filter(|q| matches && (0.0..=1.0).contains(q))
    });
    qualities.reduce(f32::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(name: HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, value.parse().unwrap())])
    }

    #[test]
    fn the_format_follows_the_q_values() {
        use Format::{OpenMetrics, Protobuf, Text};
        for (accept, format) in [
            ("", Text),
            ("*/*", Text),
            ("PB", Protobuf),
            ("PB, */*", Protobuf),
            ("PB;q=0", Text),
            ("PB;q=NaN", Text),
            ("PB;q=0.7,text/plain;version=0.0.4;q=0.3", Protobuf),
            ("PB; Q=0.3, TEXT/plain", Text),
            ("PB;q=0.3, text/plain;q=0.1, */*", Protobuf),
            ("application/vnd.google.protobuf;encoding=text", Text),
            ("application/openmetrics-text", OpenMetrics),
            ("application/openmetrics-text;version=1.0.0;q=0.5,text/plain;q=0.4,*/*;q=0.1", OpenMetrics),
            ("application/openmetrics-text;q=0.3,text/plain", Text),
            ("PB,application/openmetrics-text", Protobuf),
        ] {
            let headers = header(ACCEPT, &accept.replace("PB", PROTOBUF_FORMAT));
            assert_eq!(preferred_format(&headers), format, "{accept}");
        }
    }

    #[test]
    fn the_coding_follows_the_q_values() {
        for accept in ["gzip", "br, GZIP;q=0.1", "*"] {
            assert!(prefers_gzip(&header(ACCEPT_ENCODING, accept)), "{accept}");
        }
        for accept in ["", "br", "gzip;q=0, *", "gzip;q=0.5, identity"] {
            assert!(!prefers_gzip(&header(ACCEPT_ENCODING, accept)), "{accept}");
        }
    }
}
