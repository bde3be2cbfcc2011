//! A back end made dependable: each request is counted, timed out when idle, raced when late, retried and checked.

mod concurrency;
mod download;
mod health;
mod hedge;
mod metrics;
mod progress;
mod retry;
mod throttle;
mod upload;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tensorweir_monitoring::jobs::Account;
use tokio::time::Instant;
use tracing::{Instrument, field};

use self::concurrency::Concurrency;
pub(crate) use self::concurrency::Permit;
use self::download::{Body, Download};
use self::health::Health;
use self::hedge::Hedging;
pub(crate) use self::metrics::Metrics;
use self::metrics::{Attempt, Operation};
pub(crate) use self::retry::RetryConfig;
use self::retry::{Retry, within};
use self::throttle::Throttle;
use crate::backend::{Backend, Failure, GetRequest, ListPage, ListRequest};
use crate::location::{LOCAL, Shown, conceal_query, is_http, normalize_path, root};
use crate::lock::{Answer, LockedBucket};
use crate::route::Routes;
use crate::sources::Source;
use crate::versions::Bucket;
use crate::{ByteStream, Error, ErrorKind, Metadata, Result};

/// A page shows no progress until it is whole, so it gets this many idle timeouts.
const PAGE_PATIENCE: u32 = 30;
/// How many empty pages in a row one request for a page goes past.
const EMPTY_PAGES: usize = 100;

/// One attempt at a request.
#[derive(Clone, Copy)]
struct Call<'a> {
    operation: Operation,
    /// The key, or the prefix of a listing.
    key: &'a str,
    range: Option<&'a Range<u64>>,
    job: Option<&'a Account>,
    /// From 1. A hedge has the number of the attempt that it races.
    attempt: u32,
    /// The latest time at which a retry may start.
    deadline: Option<Instant>,
}

impl<'a> Call<'a> {
    fn new(operation: Operation, key: &'a str) -> Self {
        Self { operation, key, range: None, job: None, attempt: 1, deadline: None }
    }

    fn on(operation: Operation, object: &'a Object) -> Self {
        Self { job: object.job.as_ref(), ..Self::new(operation, object.key()) }
    }

    fn get(object: &'a Object, range: &'a Range<u64>) -> Self {
        Self { range: Some(range), ..Self::on(Operation::Get, object) }
    }

    /// None of the fields is worked out unless debug spans are wanted.
    fn span(&self, root: &str) -> tracing::Span {
        tracing::debug_span!(
            "origin",
            operation = %self.operation.name(),
            url = %Shown(&[root, self.key].concat()),
            range = self.range.map(field::debug),
            attempt = self.attempt,
        )
    }
}

/// One bucket.
pub(crate) struct Origin {
    backend: Arc<dyn Backend>,
    /// The prefixes with settings of their own, the longest first.
    sources: Vec<Source>,
    /// `scheme://bucket/`
    root: String,
    namespace: String,
    is_local: bool,
    is_http: bool,
    retry: RetryConfig,
    metrics: Arc<Metrics>,
    throttle: Arc<Throttle>,
    pub(crate) concurrency: Arc<Concurrency>,
    pub(crate) health: Arc<Health>,
    can_seek: AtomicBool,
    /// `None` where requests are never raced.
    hedging: Option<Mutex<Hedging>>,
    /// The versions of its files, once one has been looked up.
    pub(crate) known: OnceLock<Arc<Bucket>>,
    /// What answers the HEADs and listings of the keys that it covers.
    pub(crate) lock: Option<Arc<LockedBucket>>,
}

impl Origin {
    pub(crate) fn new(
        scheme: &str,
        bucket: &str,
        backend: Arc<dyn Backend>,
        retry: RetryConfig,
        metrics: Arc<Metrics>,
    ) -> Self {
        let root = root(scheme, bucket);
        let namespace = backend.namespace().unwrap_or_else(|| root.clone());
        let is_remote = !backend.is_local();
        Self {
            throttle: Arc::default(),
            concurrency: Arc::default(),
            health: Arc::default(),
            can_seek: AtomicBool::new(true),
            hedging: (is_remote && retry.attempts > 1).then(Mutex::default),
            known: OnceLock::new(),
            lock: None,
            sources: Vec::new(),
            backend,
            root,
            namespace,
            is_local: scheme == LOCAL,
            is_http: is_http(scheme),
            retry,
            metrics,
        }
    }

    pub(crate) fn with_sources(self, sources: Vec<Source>) -> Self {
        Self { sources, ..self }
    }

    fn own_backend(&self, key: &str) -> Option<&Arc<dyn Backend>> {
        self.sources.iter().filter(|source| source.holds(key)).find_map(|source| source.backend.as_ref())
    }

    fn backend_for(&self, key: &str) -> &dyn Backend {
        &**self.own_backend(key).unwrap_or(&self.backend)
    }

    /// The TTL of the source that `key` is in, if that has one.
    pub(crate) fn own_ttl(&self, key: &str) -> Option<Duration> {
        self.sources.iter().filter(|source| source.holds(key)).find_map(|source| source.stat_ttl)
    }

    pub(crate) fn longest_own_ttl(&self) -> Duration {
        self.sources.iter().filter_map(|source| source.stat_ttl).max().unwrap_or_default()
    }

    /// The same bucket, as it is seen through a lock.
    pub(crate) fn with_lock(&self, lock: Arc<LockedBucket>) -> Self {
        Self {
            backend: Arc::clone(&self.backend),
            sources: self.sources.clone(),
            root: self.root.clone(),
            namespace: self.namespace.clone(),
            metrics: Arc::clone(&self.metrics),
            throttle: Arc::clone(&self.throttle),
            concurrency: Arc::clone(&self.concurrency),
            health: Arc::clone(&self.health),
            can_seek: AtomicBool::new(self.can_seek()),
            hedging: self.hedging.as_ref().map(|_| Mutex::default()),
            known: self.known.clone(),
            lock: Some(lock),
            ..*self
        }
    }

    /// Whether its blocks may go to a tier that outlives the process.
    pub(crate) fn may_persist(&self) -> bool {
        self.backend.may_persist()
    }

    /// Whether its keys mean the same bytes on other machines.
    pub(crate) fn may_share(&self) -> bool {
        self.backend.may_persist() && !self.backend.is_local()
    }

    /// Whether listings may stand in for HEADs.
    pub(crate) fn may_list(&self) -> bool {
        self.backend.has_cheap_listings() && !self.is_http
    }

    pub(crate) fn can_list_from_any_key(&self) -> bool {
        self.lock.is_none() && self.backend.can_list_from_any_key()
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Whether it honoured the last request for a part of a file.
    pub(crate) fn can_seek(&self) -> bool {
        self.can_seek.load(Relaxed)
    }

    fn note_range(&self, wanted: &Range<u64>, sent: &Range<u64>, size: u64) {
        if *wanted != (0..size) {
            self.can_seek.store(*sent != (0..size), Relaxed);
        }
    }

    /// What the URLs of its objects start with.
    pub(crate) fn root(&self) -> &str {
        &self.root
    }

    pub(crate) fn is_throttling(&self) -> bool {
        self.throttle.is_active()
    }

    pub(crate) fn object(self: &Arc<Self>, key: &str) -> Object {
        let key = if self.is_local { normalize_path(key) } else { key.into() };
        let concealed = if self.is_http { conceal_query(&key) } else { None };
        let url = [&self.root, concealed.as_deref().unwrap_or(&key)].concat().into();
        Object { origin: Arc::clone(self), url, secret_key: concealed.map(|_| key.into()), job: None }
    }

    /// The object that the caches know as `url`, which starts with the root.
    pub(crate) fn known_object(self: &Arc<Self>, url: &Arc<str>) -> Object {
        Object { origin: Arc::clone(self), url: Arc::clone(url), secret_key: None, job: None }
    }

    /// Goes past pages that hold only a token, as clouds send where keys were deleted or a partition ends.
    pub(crate) async fn list(&self, request: &ListRequest) -> Result<ListPage> {
        if let Some(lock) = self.lock.as_ref().filter(|lock| lock.touches(&request.prefix)) {
            // A long listing must not keep its thread, as none from a server does.
            tokio::task::coop::consume_budget().await;
            return Ok(lock.list(request));
        }
        let mut page = self.page(request).await?;
        for _ in 0..EMPTY_PAGES {
            if page.len() > 0 || page.next.is_none() {
                break;
            }
            page = self.page(&ListRequest { token: page.next, ..request.clone() }).await?;
        }
        Ok(page)
    }

    async fn page(&self, request: &ListRequest) -> Result<ListPage> {
        let limit = self.retry.idle_timeout.saturating_mul(PAGE_PATIENCE);
        let call = Call::new(Operation::List, &request.prefix);
        let (mut page, _) =
            self.retrying(call, || within(limit, self.backend_for(&request.prefix).list(request))).await?;
        self.metrics.listed(&page);
        if page.next.is_some() && page.next == request.token {
            return Err(Error::new(ErrorKind::Corrupt, "the listing does not advance"));
        }
        page.objects.retain(|(key, _)| key.starts_with(&request.prefix));
        page.prefixes.retain(|prefix| prefix.starts_with(&request.prefix));
        Ok(page)
    }

    /// A listing that can be done without: one attempt, and no more patience than for a HEAD.
    pub(crate) async fn list_once(&self, request: &ListRequest) -> Result<ListPage> {
        // It stands in for HEADs.
        let _busy = self.metrics.busy(None);
        let page = within(self.retry.idle_timeout, self.backend_for(&request.prefix).list(request));
        let call = Call::new(Operation::List, &request.prefix);
        let (page, _) = self.attempt(call, page).await.map_err(|failure| failure.error)?;
        self.metrics.listed(&page);
        Ok(page)
    }

    async fn retrying<T, F>(&self, call: Call<'_>, request: impl Fn() -> F) -> Result<(T, Attempt)>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (mut retry, operation) = (Retry::new(), call.operation);
        let _busy = operation.is_read().then(|| self.metrics.busy(call.job));
        loop {
            match self.raced(retry.next(call), &request).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => {
                    let _pause = operation.is_read().then(|| self.metrics.backing_off(call.job));
                    retry.after(failure, self).await?;
                }
            }
        }
    }

    async fn attempt<T>(
        &self,
        call: Call<'_>,
        request: impl Future<Output = Result<T, Failure>>,
    ) -> Result<(T, Attempt), Failure> {
        let operation = call.operation;
        let pause = (operation.is_read() && self.is_throttling()).then(|| self.metrics.backing_off(call.job));
        self.throttle.wait(call.deadline).await;
        drop(pause);
        let span = call.span(&self.root);
        let (sent, mut attempt) =
            (Instant::now(), Attempt::begin(&self.metrics, operation, call.job, span.clone()));
        // A listing or a write takes as long as its size demands, and says nothing of queues.
        let in_flight =
            matches!(operation, Operation::Get | Operation::Head).then(|| self.concurrency.begin_request());
        let outcome = request.instrument(span).await.map_err(|failure| interpret(failure, operation));
        attempt.answered();
        self.health.record(&self.root, operation, sent, outcome.as_ref().err());
        if let (Err(failure), true) = (&outcome, operation.is_read()) {
            self.metrics.lost(call.job, sent.elapsed(), failure);
        }
        match &outcome {
            Err(failure) if failure.throttled => {
                if self.throttle.refused(sent) {
                    self.concurrency.note_throttled();
                }
            }
            _ => self.throttle.served(sent),
        }
        if in_flight.is_some() && outcome.is_ok() {
            self.concurrency.note_reply(sent);
        }
        Ok((outcome.inspect_err(|failure| attempt.failed(failure))?, attempt))
    }
}

/// A 400 or a 409 faults what a write has sent. A read sends only a name, and callers would take either kind for
/// a statement about that: that it is impossible, or a directory's.
fn interpret(mut failure: Failure, operation: Operation) -> Failure {
    if failure.is_unexplained && matches!(operation, Operation::Get | Operation::Head | Operation::List) {
        failure.error = Error::new(ErrorKind::Refused, failure.error.to_string());
    }
    failure
}

/// A key in a bucket.
#[derive(Clone)]
pub(crate) struct Object {
    pub(crate) origin: Arc<Origin>,
    /// The same however the object was named.
    pub(crate) url: Arc<str>,
    /// The key, if `url` conceals its query string.
    secret_key: Option<Arc<str>>,
    /// Whom its requests are made for.
    pub(crate) job: Option<Account>,
}

impl Object {
    pub(crate) fn key(&self) -> &str {
        self.secret_key.as_deref().unwrap_or_else(|| self.public_key())
    }

    /// The key as caches and pages know it.
    pub(crate) fn public_key(&self) -> &str {
        &self.url[self.origin.root.len()..]
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.origin.namespace
    }

    fn backend(&self) -> &dyn Backend {
        self.origin.backend_for(self.key())
    }

    pub(crate) fn routes(&self) -> Option<&Routes> {
        self.backend().routes()
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.origin.lock.as_ref().is_some_and(|lock| lock.covers(self.key()))
    }

    pub(crate) fn ask_lock(&self) -> Option<Answer> {
        self.origin.lock.as_ref()?.find(self.key())
    }

    /// A write there would not be seen by the handle that made it.
    pub(crate) fn refuse_if_locked(&self) -> Result<()> {
        if self.is_locked() {
            Err(Error::new(ErrorKind::Denied, "is read by a lock, and cannot be changed"))
        } else {
            Ok(())
        }
    }

    pub(crate) async fn head(&self) -> Result<Metadata> {
        if let Some(locked) = self.ask_lock().and_then(|answer| answer.into_file(self.is_locked())) {
            return locked;
        }
        let (backend, retry) = (self.backend(), &self.origin.retry);
        let request = || within(retry.idle_timeout, backend.head(self.key()));
        Ok(self.origin.retrying(Call::on(Operation::Head, self), request).await?.0)
    }

    /// Learns the current version by asking for `range`. Also gives what that version has of the range, if any.
    pub(crate) async fn get(
        &self,
        range: Range<u64>,
    ) -> Result<(Arc<Metadata>, Option<(Range<u64>, ByteStream)>)> {
        let (backend, retry) = (self.backend(), &self.origin.retry);
        let request = GetRequest::new(range.clone());
        let request = || within(retry.idle_timeout, backend.get(self.key(), &request));
        let (reply, attempt) = match self.origin.retrying(Call::get(self, &range), request).await {
            Err(error) if error.kind() == ErrorKind::OutOfRange => {
                return Ok((self.head().await?.into(), None));
            }
            outcome => outcome?,
        };
        let version = Arc::new(reply.metadata.clone());
        let range = range.start..range.end.min(version.size);
        if range.is_empty() {
            return Ok((version, None));
        }
        let body = Body::accept(reply, attempt, &version, range.start).map_err(|failure| failure.error)?;
        let download = Download::new(self.clone(), Arc::clone(&version), range.clone(), Some(body));
        Ok((version, Some((range, download.into_stream()))))
    }

    /// The version with this id. It is asked for by a GET of one byte, since a back end's HEAD takes no id.
    pub(crate) async fn version_by_id(&self, id: &str) -> Result<Metadata> {
        let (backend, retry) = (self.backend(), &self.origin.retry);
        let request = GetRequest { version_id: Some(id.to_owned()), ..GetRequest::new(0..1) };
        let get = || within(retry.idle_timeout, backend.get(self.key(), &request));
        match self.origin.retrying(Call::get(self, &request.range), get).await {
            Ok((reply, _)) if reply.metadata.version_id == request.version_id => Ok(reply.metadata),
            // A store that keeps no versions has sent the current one.
            Ok(_) => Err(Error::new(ErrorKind::NotFound, "no such version")),
            Err(error) if error.kind() == ErrorKind::OutOfRange => {
                Ok(Metadata { version_id: request.version_id, ..Metadata::file(0, None) })
            }
            Err(error) => Err(error),
        }
    }

    /// Exactly `range` of `version`, or an error.
    pub(crate) fn read(&self, version: Arc<Metadata>, range: Range<u64>) -> ByteStream {
        Download::new(self.clone(), version, range, None).into_stream()
    }
}
