//! Sends one export request, over HTTP or as a gRPC call.

use std::error::Error;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, iter};

use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, Limited};
use reqwest::{Certificate, Client, Identity, redirect};
use tokio::runtime::Runtime;

use super::settings::Settings;

/// The pauses before the second and the third attempt.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const MAX_REPLY_BYTES: usize = 1 << 20;

/// The statuses that the specification calls retryable.
const BUSY_HTTP: [u16; 4] = [429, 502, 503, 504];
const BUSY_GRPC: [&str; 7] = ["1", "4", "8", "10", "11", "14", "15"];

#[derive(Debug)]
pub(super) struct Transport {
    settings: Settings,
    client: Client,
    /// Made on the thread that exports, since the caller's may be inside another runtime.
    runtime: OnceLock<io::Result<Runtime>>,
}

struct Failure {
    reason: String,
    may_pass: bool,
}

impl Transport {
    pub(super) fn new(mut settings: Settings) -> io::Result<Self> {
        let mut headers = std::mem::take(&mut settings.headers);
        let mut set = |name, value| headers.insert(name, HeaderValue::from_static(value));
        // A redirect would take the headers, and the keys in them, to another host.
        let mut client = Client::builder().redirect(redirect::Policy::none());
        if settings.is_grpc {
            set(CONTENT_TYPE, "application/grpc");
            set(TE, "trailers");
            client = client.http2_prior_knowledge();
        } else {
            set(CONTENT_TYPE, "application/x-protobuf");
        }
        if settings.is_gzip {
            let grpc_encoding = http::HeaderName::from_static("grpc-encoding");
            set(if settings.is_grpc { grpc_encoding } else { CONTENT_ENCODING }, "gzip");
        }

        let read =
            |path| fs::read(path).map_err(|error| io::Error::other(format!("cannot read {path}: {error}")));
        if let Some(path) = &settings.trusted_roots {
            client =
                client.tls_certs_only(Certificate::from_pem_bundle(&read(path)?).map_err(io::Error::other)?);
        }
        if let Some((certificate, key)) = &settings.client_certificate_and_key {
            let pem = [read(certificate)?, read(key)?].join(&b'\n');
            client = client.identity(Identity::from_pem(&pem).map_err(io::Error::other)?);
        }
        let client = client.default_headers(headers).build().map_err(io::Error::other)?;
        Ok(Self { settings, client, runtime: OnceLock::new() })
    }

    /// Blocks for at most the timeout. `what` names the signal in an error.
    pub(super) fn send(&self, what: &str, request: &impl prost::Message) -> io::Result<()> {
        let body = self.body(request.encode_to_vec())?;
        let attempts = async {
            for pause in PAUSES {
                match self.attempt(body.clone()).await {
                    Err(failure) if failure.may_pass => tokio::time::sleep(pause).await,
                    outcome => return outcome,
                }
            }
            self.attempt(body).await
        };
        let runtime =
            self.runtime.get_or_init(|| tokio::runtime::Builder::new_current_thread().enable_all().build());
        let runtime = runtime.as_ref().map_err(|error| io::Error::from(error.kind()))?;
        let reason =
            match runtime.block_on(async { tokio::time::timeout(self.settings.timeout, attempts).await }) {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(failure)) => failure.reason,
                Err(_) => format!("no answer within {:?}", self.settings.timeout),
            };
        // The rest of the URL may hold a secret.
        let collector = self.settings.url.origin().ascii_serialization();
        Err(io::Error::other(format!("cannot send {what} to {collector}: {reason}")))
    }

    fn body(&self, mut message: Vec<u8>) -> io::Result<Vec<u8>> {
        if self.settings.is_gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&message)?;
            message = encoder.finish()?;
        }
        if self.settings.is_grpc {
            // gRPC puts before each message whether it is compressed, and its length.
            let length = u32::try_from(message.len()).map_err(io::Error::other)?;
            message.splice(..0, iter::once(self.settings.is_gzip.into()).chain(length.to_be_bytes()));
        }
        Ok(message)
    }

    async fn attempt(&self, body: Vec<u8>) -> Result<(), Failure> {
        let sent = self.client.post(self.settings.url.clone()).body(body).send().await;
        let reply = sent.map_err(|error| broken(&error.without_url()))?;
        let (head, body) = http::Response::from(reply).into_parts();
        if !head.status.is_success() {
            let may_pass = BUSY_HTTP.contains(&head.status.as_u16());
            return Err(Failure { reason: format!("it answered {}", head.status), may_pass });
        }
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| broken(&*error))?;
        // A call that fails at once has its status among the headers.
        if self.settings.is_grpc { grpc_outcome(body.trailers().unwrap_or(&head.headers)) } else { Ok(()) }
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        // A runtime would wait for a name lookup that hangs, and may not wait at all inside another.
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn grpc_outcome(trailers: &HeaderMap) -> Result<(), Failure> {
    match trailers.get("grpc-status").and_then(|status| status.to_str().ok()).unwrap_or("none") {
        "0" => Ok(()),
        status => Err(Failure {
            reason: format!("it answered with gRPC status {status}"),
            may_pass: BUSY_GRPC.contains(&status),
        }),
    }
}

/// The innermost cause is the one that says what happened, such as "connection refused".
fn broken(error: &dyn Error) -> Failure {
    let cause = iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    Failure { reason: cause.to_string(), may_pass: true }
}
