//! Bodies of replies: streams of cached blocks, and XML.

use std::fmt::{Display, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
use chrono::{DateTime, SecondsFormat};
use futures::channel::oneshot;
use futures::{FutureExt, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::body::{Frame, SizeHint};
use tensorweir_filesystem::{ByteStream, Error};

pub(crate) type Reply = Response<Body>;

/// A body whose length is known. An error in the stream breaks the connection off, so that the client
/// cannot take a part for the whole.
#[derive(Default)]
pub(crate) struct Body {
    first: Option<Bytes>,
    rest: Option<ByteStream>,
    left: u64,
    /// Ends when the last piece has been sent. hyper would queue several, and a stalled client keep them all.
    sending: Option<oneshot::Receiver<()>>,
}

/// A piece that tells its body when hyper is done with it.
struct Watched {
    bytes: Bytes,
    _sent: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body {
    /// `length` bytes, of which `first` are at hand.
    pub(crate) fn streamed(first: Bytes, rest: ByteStream, length: u64) -> Self {
        Self { first: Some(first), rest: Some(rest), left: length, sending: None }
    }

    fn hand_over(&mut self, bytes: Bytes) -> Bytes {
        self.left = self.left.saturating_sub(bytes.len() as u64);
        if self.left == 0 {
            return bytes;
        }
        let (sent, sending) = oneshot::channel();
        self.sending = Some(sending);
        Bytes::from_owner(Watched { bytes, _sent: sent })
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self { left: bytes.len() as u64, first: Some(bytes), rest: None, sending: None }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if let Some(sending) = &mut self.sending {
            let _ = ready!(sending.poll_unpin(cx));
            self.sending = None;
        }
        let piece = match (self.first.take(), &mut self.rest) {
            (Some(first), _) => Some(Ok(first)),
            (None, Some(rest)) => ready!(rest.poll_next_unpin(cx)),
            (None, None) => None,
        };
        if let Some(Err(error)) = &piece {
            tracing::warn!("breaking a reply off: {error}");
        }
        Poll::Ready(piece.map(|piece| piece.map(|bytes| Frame::data(self.hand_over(bytes)))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}

pub(crate) fn empty(status: StatusCode) -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = status;
    reply
}

/// An ETag as headers and XML show it. A weak one has its quotes already.
pub(crate) fn quote(etag: &str) -> String {
    if etag.ends_with('"') { etag.to_owned() } else { ["\"", etag, "\""].concat() }
}

/// An ETag as a header's value, which is `""` for one that no header could hold.
pub(crate) fn quoted(etag: &str) -> HeaderValue {
    quote(etag).try_into().unwrap_or(HeaderValue::from_static("\"\""))
}

/// Whole seconds since 1970, kept within the years that HTTP can express.
pub(crate) fn unix_seconds(time: SystemTime) -> u64 {
    const END_OF_9999: u64 = 253_402_300_799;
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs().min(END_OF_9999))
}

/// A time as S3's XML shows it. It has whole seconds, so that a listing agrees with `Last-Modified`.
pub(crate) fn timestamp(time: SystemTime) -> String {
    let time = DateTime::from_timestamp(unix_seconds(time).cast_signed(), 0).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// An XML document, written front to back.
#[must_use]
pub(crate) struct Xml {
    root: &'static str,
    text: String,
}

impl Xml {
    pub(crate) fn new(root: &'static str) -> Self {
        Self::open(root, r#" xmlns="http://s3.amazonaws.com/doc/2006-03-01/""#)
    }

    /// Clients do not recognize an error that has a namespace.
    pub(crate) fn error() -> Self {
        Self::open("Error", "")
    }

    fn open(root: &'static str, attributes: &str) -> Self {
        Self { root, text: format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{root}{attributes}>") }
    }

    pub(crate) fn text(self, name: &str, value: impl Display) -> Self {
        self.group(name, |mut xml| {
            // Writing to a string cannot fail.
            let _ = write!(Escaped(&mut xml.text), "{value}");
            xml
        })
    }

    pub(crate) fn optional(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |xml, value| xml.text(name, value))
    }

    pub(crate) fn group(mut self, name: &str, children: impl FnOnce(Self) -> Self) -> Self {
        self.text.extend(["<", name, ">"]);
        self = children(self);
        self.text.extend(["</", name, ">"]);
        self
    }

    pub(crate) fn into_reply(mut self) -> Reply {
        self.text.extend(["</", self.root, ">"]);
        document(self.text)
    }
}

pub(crate) fn document(xml: String) -> Reply {
    let mut reply = Reply::new(Bytes::from(xml).into());
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/xml"));
    reply
}

/// Escapes as S3 does: control characters become references, since a parser would change or refuse them.
struct Escaped<'a>(&'a mut String);

impl Write for Escaped<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        text.chars().try_for_each(|character| match character {
            '&' => self.0.write_str("&amp;"),
            '<' => self.0.write_str("&lt;"),
            '>' => self.0.write_str("&gt;"),
            '"' => self.0.write_str("&quot;"),
            _ if character.is_control() => write!(self.0, "&#x{:X};", u32::from(character)),
            _ => self.0.write_char(character),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use hyper::body::Body as _;

    use super::*;

    #[test]
    fn a_piece_is_taken_only_when_the_last_has_been_sent() {
        let rest = futures::stream::iter([Ok(Bytes::from("cd"))]).boxed();
        let mut body = Body::streamed("ab".into(), rest, 4);
        let mut next = || {
            let frame = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).now_or_never()?;
            frame.unwrap().unwrap().into_data().ok()
        };
        let first = next().unwrap();
        assert_eq!(first, "ab");
        assert_eq!(next(), None);
        drop(first);
        assert_eq!(next().unwrap(), "cd");
    }
}
