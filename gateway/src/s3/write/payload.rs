//! A request's body: decoded, measured and checked while it streams.

use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body;
use tensorweir_filesystem::{ByteStream, Error, ErrorKind};

use super::bad;
use super::checksums::{Checksums, Subject};
use super::chunked::Decoder;
use super::headers::{is_aws_chunked, items, text};
use crate::s3::auth::Verified;
use crate::s3::error::Fault;
use crate::s3::request::Call;

/// S3's limit on one object or part in one request.
pub(super) const MAX_UPLOAD: u64 = 5 << 30;

#[derive(Clone, Copy, Debug)]
pub(crate) struct BodyLimits {
    pub(crate) xml_bytes: u64,
    /// A client that sends nothing for this long loses its request.
    pub(crate) patience: Duration,
}

pub(super) struct Payload {
    source: BoxStream<'static, Result<Bytes, Fault>>,
    decoder: Option<Decoder>,
    checksums: Checksums,
    declared: Option<u64>,
    received: u64,
    limits: BodyLimits,
}

enum Step {
    Data(Bytes, Box<Payload>),
    /// Every check has passed. These checksums go into the reply.
    End(HeaderMap),
}

impl Payload {
    pub(super) fn new<B>(
        call: &Call,
        verified: Verified,
        body: B,
        subject: Subject,
        limits: BodyLimits,
    ) -> Result<Self, Fault>
    where
        B: Body<Data = Bytes> + Send + 'static,
    {
        // A client that does not sign has no `x-amz-content-sha256` to say this in.
        let is_chunked =
            call.header("x-amz-content-sha256").is_some_and(|hash| hash.starts_with("STREAMING-"))
                || items(&text(call, "content-encoding")?.unwrap_or_default()).any(is_aws_chunked);
        let length = if is_chunked { "x-amz-decoded-content-length" } else { "content-length" };
        let declared = text(call, length)?.map(|text| text.parse()).transpose();
        let cut = |_| bad("IncompleteBody", "The connection ended before the body did.");
        Ok(Self {
            source: body.into_data_stream().map_err(cut).boxed(),
            decoder: is_chunked.then(|| Decoder::new(verified.chain)),
            checksums: Checksums::of(call, subject)?,
            declared: declared.map_err(|_| Fault::invalid(format!("{length} is not a number.")))?,
            received: 0,
            limits,
        })
    }

    /// Hands the body and its length to `store`. The stream ends in an error unless every check passes, and
    /// then the client's fault is returned in place of whatever `store` made of it.
    pub(super) async fn pour<F: Future>(
        self,
        store: impl FnOnce(u64, ByteStream) -> F,
    ) -> Result<(F::Output, HeaderMap), Fault> {
        let length = self.declared.ok_or_else(|| {
            let message = "An upload needs Content-Length, or x-amz-decoded-content-length if aws-chunked.";
            Fault::new(StatusCode::LENGTH_REQUIRED, "MissingContentLength", message)
        })?;
        if length > MAX_UPLOAD {
            return Err(bad("EntityTooLarge", "One request may carry 5 GiB. Use a multipart upload."));
        }
        let (judge, mut verdict) = oneshot::channel();
        let body = stream::try_unfold((Box::new(self), judge), async |(payload, judge)| {
            let (outcome, end) = match payload.step().await {
                Ok(Step::Data(data, rest)) => return Ok(Some((data, (rest, judge)))),
                Ok(Step::End(checksums)) => (Ok(checksums), Ok(None)),
                Err(fault) => (Err(fault), Err(Error::new(ErrorKind::Invalid, "the request's body is bad"))),
            };
            // Nobody listens if the request has been dropped.
            let _ = judge.send(outcome);
            end
        });
        let stored = store(length, body.boxed()).await;
        let checksums = verdict.try_recv().ok().flatten().transpose()?;
        Ok((stored, checksums.unwrap_or_default()))
    }

    /// The whole of a small body.
    pub(super) async fn collect(self) -> Result<Vec<u8>, Fault> {
        let limit = self.limits.xml_bytes;
        let (mut payload, mut whole) = (Box::new(self), Vec::new());
        while payload.declared.unwrap_or(payload.received) <= limit {
            let Step::Data(data, rest) = payload.step().await? else { return Ok(whole) };
            whole.extend_from_slice(&data);
            payload = rest;
        }
        let message = format!("An XML body may take {limit} bytes (--max-xml-size raises that).");
        Err(Fault::new(StatusCode::BAD_REQUEST, "MaxMessageLengthExceeded", message))
    }

    async fn step(mut self: Box<Self>) -> Result<Step, Fault> {
        let stalled = |_| bad("RequestTimeout", "The client stopped sending the body (see --stall-timeout).");
        while let Some(frame) =
            tokio::time::timeout(self.limits.patience, self.source.try_next()).await.map_err(stalled)??
        {
            let data = match &mut self.decoder {
                Some(decoder) => decoder.decode(&frame)?,
                None => frame,
            };
            self.received += data.len() as u64;
            if self.declared.is_some_and(|declared| self.received > declared) {
                return Err(bad("IncompleteBody", "The body is longer than its declared length."));
            }
            if !data.is_empty() {
                self.checksums.update(&data);
                return Ok(Step::Data(data, self));
            }
        }
        let trailers = self.decoder.map(Decoder::finish).transpose()?.unwrap_or_default();
        if self.declared.is_some_and(|declared| self.received < declared) {
            return Err(bad("IncompleteBody", "The body is shorter than its declared length."));
        }
        self.checksums.finish(&trailers).map(Step::End)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;
    use crate::s3::auth::tests::call;

    #[tokio::test(start_paused = true)]
    async fn a_slow_client_is_waited_for_and_a_silent_one_is_not() {
        let limits = BodyLimits { xml_bytes: 0, patience: Duration::from_secs(100) };
        let slow = stream::iter(0..5).then(async |_| {
            tokio::time::sleep(Duration::from_secs(90)).await;
            Ok::<_, Infallible>(Frame::data(Bytes::from("x")))
        });
        let (call, body) =
            (call("PUT /b/k", "content-length: 6"), StreamBody::new(slow.chain(stream::pending())));
        let payload = Payload::new(&call, Verified { chain: None }, body, Subject::Body, limits).unwrap();
        let mut pieces = Vec::new();
        let poured =
            payload.pour(async |_, body| pieces = body.map(|piece| piece.is_ok()).collect().await).await;
        assert_eq!(poured.unwrap_err().code, "RequestTimeout");
        assert_eq!(pieces, [true, true, true, true, true, false]);
    }
}
