//! `--metrics-push`: the metrics for a Pushgateway.
//!
//! The `prometheus` crate can push too, but that feature links OpenSSL and panics on a URL that it cannot parse.

use std::io;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url, redirect};
use tensorweir::monitoring::Registry;
use tensorweir::monitoring::prometheus::PROTOBUF_FORMAT;

use crate::exit::Usage;
use crate::node;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REASON_BYTES: usize = 200;

/// Not a parser of clap's, whose error would repeat the value with its password.
fn parse(text: &str) -> Result<Url, Usage> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&[scheme, text.trim()].concat()).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Usage("--metrics-push: expected a URL such as http://pushgateway:9091".into()))
}

/// A function that replaces the metrics of this process's group. A user and password in `url` are sent as
/// basic authentication.
pub(super) fn pusher(url: &str, command: &str) -> anyhow::Result<impl FnMut() -> io::Result<()> + use<>> {
    let url = group_url(parse(url)?, command, &rustix::system::uname().nodename().to_string_lossy());
    // Each push has a runtime of its own, which a connection cannot outlive.
    let client = Client::builder().timeout(TIMEOUT).pool_max_idle_per_host(0);
    let client = client.redirect(redirect::Policy::none()).build()?;
    Ok(move || {
        let request = client.put(url.clone()).header(CONTENT_TYPE, PROTOBUF_FORMAT);
        let push = async {
            let body = Registry::global().encode_for_push(&group_labels(&url));
            let mut reply = request.body(body).send().await.map_err(reqwest::Error::without_url)?;
            if reply.status().is_success() {
                return Ok(());
            }
            let reason = reply.chunk().await.ok().flatten().unwrap_or_default();
            let reason = String::from_utf8_lossy(&reason[..reason.len().min(MAX_REASON_BYTES)]);
            anyhow::bail!("it answered {}: {:?}", reply.status(), reason.trim())
        };
        node::block_on(push).map_err(|error| {
            let gateway = url.origin().ascii_serialization();
            io::Error::other(format!("cannot push the metrics to {gateway}: {}", error.root_cause()))
        })
    })
}

/// A URL that names its group is taken as it is. Else each command on each machine has one.
fn group_url(mut url: Url, command: &str, host: &str) -> Url {
    if !url.path().contains("/metrics/job")
        && let Ok(mut path) = url.path_segments_mut()
    {
        path.pop_if_empty().extend(["metrics", "job", &format!("weir-{command}"), "instance", host]);
    }
    url
}

/// The path ends in pairs of a label and its value.
fn group_labels(url: &Url) -> Vec<&str> {
    let group = url.path().find("/metrics/job").map_or("", |at| &url.path()[at + "/metrics/".len()..]);
    group.split('/').step_by(2).map(|label| label.trim_end_matches("@base64")).collect()
}
