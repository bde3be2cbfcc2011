//! The `OTEL_*` variables that say where a signal goes, as OpenTelemetry's specification defines them.

use std::io;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use reqwest::Url;

#[derive(Debug, Clone, Copy)]
pub(super) struct Signal {
    /// As in the variables' names.
    name: &'static str,
    http_path: &'static str,
    grpc_path: &'static str,
}

pub(super) const METRICS: Signal = Signal {
    name: "METRICS",
    http_path: "/v1/metrics",
    grpc_path: "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
};
pub(super) const TRACES: Signal = Signal {
    name: "TRACES",
    http_path: "/v1/traces",
    grpc_path: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
};

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) url: Url,
    pub(super) is_grpc: bool,
    pub(super) is_gzip: bool,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Duration,
    /// Paths of PEM files.
    pub(super) trusted_roots: Option<String>,
    pub(super) client_certificate_and_key: Option<(String, String)>,
}

/// An empty variable counts as one that is not set.
pub(super) fn from_env(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(super) fn milliseconds(name: &str, value: Option<String>, default: u64) -> io::Result<Duration> {
    let number = value.map_or(Some(default), |text| text.parse().ok().filter(|&number| number > 0));
    number.map(Duration::from_millis).ok_or_else(|| invalid(name, "a number of milliseconds above 0"))
}

/// The value is not repeated, since it may hold a secret.
fn invalid(name: &str, expected: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{name} must be {expected}"))
}

impl Settings {
    /// `None` if the signal is not to be sent.
    pub(super) fn read(
        signal: Signal,
        variable: impl Fn(&str) -> Option<String>,
    ) -> io::Result<Option<Self>> {
        let own = |setting: &str| variable(&format!("OTEL_EXPORTER_OTLP_{}_{setting}", signal.name));
        let get = |setting: &str| own(setting).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")));
        let word = |value: Option<String>| value.unwrap_or_default().to_ascii_lowercase();

        let is_wanted = match variable(&format!("OTEL_{}_EXPORTER", signal.name)) {
            Some(exporters) => exporters.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp")),
            None => get("ENDPOINT").is_some(),
        };
        if !is_wanted || word(variable("OTEL_SDK_DISABLED")) == "true" {
            return Ok(None);
        }
        let is_grpc = match &*word(get("PROTOCOL")) {
            "grpc" => true,
            "" | "http/protobuf" => false,
            _ => return Err(invalid("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf or grpc")),
        };
        let is_gzip = match &*word(get("COMPRESSION")) {
            "gzip" => true,
            "" | "none" => false,
            _ => return Err(invalid("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip or none")),
        };

        let default = if is_grpc { "http://localhost:4317" } else { "http://localhost:4318" };
        let mut endpoint = get("ENDPOINT").unwrap_or_else(|| default.to_owned());
        if is_grpc && !endpoint.contains("://") {
            endpoint.insert_str(0, if word(get("INSECURE")) == "true" { "http://" } else { "https://" });
        }
        let url = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| invalid("OTEL_EXPORTER_OTLP_ENDPOINT", "an http or https URL"))?;
        if is_grpc {
            url.set_path(signal.grpc_path);
        } else if own("ENDPOINT").is_none() {
            // A signal's own endpoint is taken as it is.
            url.set_path(&[url.path().trim_end_matches('/'), signal.http_path].concat());
        }

        let headers = parse_headers(&get("HEADERS").unwrap_or_default());
        Ok(Some(Self {
            url,
            is_grpc,
            is_gzip,
            headers: headers
                .ok_or_else(|| invalid("OTEL_EXPORTER_OTLP_HEADERS", "like name=value,other=value"))?,
            timeout: milliseconds("OTEL_EXPORTER_OTLP_TIMEOUT", get("TIMEOUT"), 10_000)?,
            trusted_roots: get("CERTIFICATE"),
            client_certificate_and_key: get("CLIENT_CERTIFICATE").zip(get("CLIENT_KEY")),
        }))
    }
}

fn parse_headers(text: &str) -> Option<HeaderMap> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let mut value = HeaderValue::try_from(Vec::from_iter(percent_decode_str(value.trim()))).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name.trim()).ok()?, value))
    };
    text.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` are separated by spaces, and `*` stands for `OTEL_EXPORTER_OTLP`.
    fn read(variables: &str) -> io::Result<Option<Settings>> {
        let variables = variables.replace('*', "OTEL_EXPORTER_OTLP");
        Settings::read(METRICS, |name| {
            variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(Into::into)
        })
    }

    #[test]
    fn the_variables_choose_the_url() {
        let grpc = |base| format!("{base}{}", METRICS.grpc_path);
        for (variables, url) in [
            ("", None),
            ("*_TRACES_ENDPOINT=http://a", None),
            ("*_ENDPOINT=http://a OTEL_METRICS_EXPORTER=none", None),
            ("*_ENDPOINT=http://a OTEL_SDK_DISABLED=TRUE", None),
            ("OTEL_METRICS_EXPORTER=console,OTLP", Some("http://localhost:4318/v1/metrics".into())),
            ("*_ENDPOINT=https://a/base/", Some("https://a/base/v1/metrics".into())),
            ("*_ENDPOINT=http://a *_METRICS_ENDPOINT=http://b/in", Some("http://b/in".into())),
            ("*_ENDPOINT=a:4317 *_PROTOCOL=gRPC", Some(grpc("https://a:4317"))),
            ("*_ENDPOINT=a:4317 *_METRICS_PROTOCOL=grpc *_INSECURE=true", Some(grpc("http://a:4317"))),
        ] {
            assert_eq!(read(variables).unwrap().map(|settings| settings.url.into()), url, "{variables}");
        }
    }

    #[test]
    fn a_mistake_names_its_variable_and_not_its_value() {
        for setting in ["PROTOCOL", "COMPRESSION", "HEADERS", "TIMEOUT", "ENDPOINT"] {
            let error = read(&format!("*_{setting}=secret *_ENDPOINT=http://a")).unwrap_err().to_string();
            assert!(error.contains(setting) && !error.contains("secret"), "{error}");
        }
    }
}
