//! A bucket that serves the reference's files, late, out of order and with faults.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, future, stream};
use tensorweir_filesystem::backend::{
    Failure, GetReply, GetRequest, ListPage, ListRequest, Part, Payload, WriteBackend,
};
use tensorweir_filesystem::{
    Attributes, Backend, ByteStream, Condition, Error, ErrorKind, Metadata, WriteOptions,
};

use super::world::{IDLE_TIMEOUT, World, file_of, key_of};

/// The longest that a stall goes unnoticed: a write's time limit grows with its size.
const STALL: Duration = IDLE_TIMEOUT.saturating_mul(6);

#[derive(Debug, Clone)]
pub(super) struct Origin(pub(super) Arc<World>);

impl Origin {
    /// One way over the network. It always yields, so that whatever is ready at once came from memory.
    async fn travel(&self) {
        let slowest = if self.0.one_in(50) { 2000 } else { self.0.settings.latency_ms };
        match self.0.pick(0..=slowest) {
            0 => tokio::task::yield_now().await,
            delay => tokio::time::sleep(Duration::from_millis(delay)).await,
        }
    }

    /// Picks a fault, as often as the weather has it.
    fn fault(&self, faults: &[&'static str]) -> Option<&'static str> {
        let mut state = self.0.state();
        let fault = (state.rng.u8(..100) < state.origin_faults).then(|| state.rng.choice(faults))??;
        state.tally.add("origin fault", fault, 1);
        Some(fault)
    }

    /// A fault of a listing concerns no `file`, so it excuses no failed open.
    fn blame(&self, file: Option<usize>, kind: ErrorKind, delay: Duration) -> Error {
        if let Some(file) = file {
            self.0.state().files[file].excuse(kind, delay);
        }
        Error::new(kind, "injected")
    }

    /// Runs `act` between the request's and the reply's journeys, either of which may fail.
    async fn exchange<T>(
        &self,
        file: Option<usize>,
        act: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Failure> {
        let fault = self.fault(&["error", "error", "throttled", "denied", "stalled", "reply lost"]);
        let blame = |kind| self.blame(file, kind, Duration::ZERO);
        if fault == Some("stalled") {
            self.blame(file, ErrorKind::Unavailable, STALL);
            future::pending::<()>().await;
        }
        self.travel().await;
        let outcome = match fault {
            Some("error") => return Err(blame(ErrorKind::Unavailable).into()),
            Some("throttled") => return Err(Failure::throttled(blame(ErrorKind::Unavailable))),
            Some("denied") => return Err(blame(ErrorKind::Denied).into()),
            _ => act(),
        };
        self.travel().await;
        Ok(if fault.is_some() { Err(blame(ErrorKind::Unavailable)) } else { outcome }?)
    }

    fn current(&self, file: Option<usize>) -> Result<(Metadata, Bytes), Error> {
        let state = self.0.state();
        let found = file
            .map(|file| &state.files[file])
            .and_then(|history| history.describe(history.current()).zip(history.contents(history.current())));
        let (mut metadata, bytes) = found.ok_or_else(|| Error::new(ErrorKind::NotFound, "not found"))?;
        metadata.attributes = Some(Arc::default());
        Ok((metadata, bytes))
    }

    fn body(&self, file: Option<usize>, mut bytes: Bytes) -> ByteStream {
        let fault = self.fault(&["cut body", "broken body", "stalled body", "overlong body"]);
        if fault.is_some_and(|fault| fault != "overlong body") {
            bytes.truncate(self.0.pick(0..=bytes.len() as u64 - 1) as usize);
        }
        let chunks = stream::unfold((self.clone(), Some(bytes)), move |(origin, rest)| async move {
            let mut rest = rest?;
            if !rest.is_empty() {
                let length = if origin.0.one_in(2) { origin.0.pick(0..=rest.len() as u64) } else { u64::MAX };
                let chunk = rest.split_to(rest.len().min(length as usize));
                if !rest.is_empty() {
                    origin.travel().await;
                }
                return Some((Ok(chunk), (origin, Some(rest))));
            }
            let last = match fault? {
                "broken body" => Err(origin.blame(file, ErrorKind::Unavailable, Duration::ZERO)),
                "overlong body" => {
                    origin.blame(file, ErrorKind::Corrupt, Duration::ZERO);
                    Ok(Bytes::from("!"))
                }
                "cut body" => {
                    origin.blame(file, ErrorKind::Unavailable, Duration::ZERO);
                    return None;
                }
                _ => {
                    origin.blame(file, ErrorKind::Unavailable, IDLE_TIMEOUT);
                    future::pending().await
                }
            };
            Some((last, (origin, None)))
        });
        chunks.boxed()
    }

    async fn change(&self, key: &str, contents: Option<Bytes>) -> Result<Option<Metadata>, Failure> {
        let file = file_of(key).unwrap();
        let act = || {
            let history = &mut self.0.state().files[file];
            history.replace(contents);
            Ok(history.describe(history.current()))
        };
        self.exchange(Some(file), act).await
    }
}

#[async_trait]
impl Backend for Origin {
    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        self.0.count("request", "HEAD");
        self.exchange(file_of(key), || Ok(self.current(file_of(key))?.0)).await
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        self.0.count("request", "GET");
        let (file, settings) = (file_of(key), &self.0.settings);
        let act = || {
            let (metadata, bytes) = self.current(file)?;
            if !settings.ignores_conditions && request.if_match.is_some() && request.if_match != metadata.etag
            {
                return Err(Error::new(ErrorKind::Changed, "the ETag differs"));
            }
            let Range { start, end } =
                if settings.ignores_ranges { 0..u64::MAX } else { request.range.clone() };
            let range = start..end.min(metadata.size);
            if range.is_empty() {
                return Err(Error::new(ErrorKind::OutOfRange, "the range starts past the end"));
            }
            let body = self.body(file, bytes.slice(range.start as usize..range.end as usize));
            Ok(GetReply::new(metadata, range, body))
        };
        self.exchange(file, act).await
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        self.0.count("request", "LIST");
        let act = || {
            if self.0.settings.denies_listing {
                self.0.count("origin fault", "listing denied");
                return Err(Error::new(ErrorKind::Denied, "no listing"));
            }
            let after = request.token.as_ref().or(request.start_after.as_ref());
            let mut found = (0..self.0.settings.files)
                .map(|file| (key_of(file), file))
                .filter(|(key, _)| key.starts_with(&request.prefix) && Some(key) > after)
                .filter_map(|(key, file)| Some((key, self.current(Some(file)).ok()?.0)));
            let mut page = ListPage::default();
            let limit = request.limit.unwrap_or(usize::MAX).min(self.0.settings.page);
            page.objects = found.by_ref().take(limit).collect();
            page.objects.iter_mut().for_each(|(_, metadata)| metadata.attributes = None);
            page.next = found.next().and(page.objects.last()).map(|(key, _)| key.clone());
            Ok(page)
        };
        self.exchange(None, act).await
    }

    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        Ok(self)
    }
}

/// The model's files are too small to be uploaded in parts.
#[async_trait]
impl WriteBackend for Origin {
    async fn put(&self, key: &str, payload: Payload, _: &WriteOptions) -> Result<Metadata, Failure> {
        Ok(self.change(key, Some(payload.as_ref().concat().into())).await?.unwrap())
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        self.change(key, None).await.map(drop)
    }

    async fn begin_upload(&self, _: &str, _: &Attributes) -> Result<String, Failure> {
        Err(no_parts())
    }

    async fn put_part(&self, _: &str, _: &str, _: &Part) -> Result<String, Failure> {
        Err(no_parts())
    }

    async fn complete_upload(
        &self,
        _: &str,
        _: &str,
        _: &[(u32, String)],
        _: &Condition,
    ) -> Result<Option<String>, Failure> {
        Err(no_parts())
    }

    async fn abort_upload(&self, _: &str, _: &str) -> Result<(), Failure> {
        Err(no_parts())
    }
}

fn no_parts() -> Failure {
    Error::new(ErrorKind::Unsupported, "no uploads in parts").into()
}
