//! An origin that misbehaves on request and notes what it is asked.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tensorweir_filesystem::backend::{Failure, GetReply, GetRequest, ListPage, ListRequest};
use tensorweir_filesystem::{
    Backend, Error, ErrorKind, FileSystem, FileSystemBuilder, MemoryBackend, Metadata,
};

/// What happens to one request.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    Fail(ErrorKind),
    Throttle,
    RetryAfter(Duration),
    Unreachable,
    Stall,
    /// The body ends after half of its bytes.
    Cut,
    /// The body goes silent after half of its bytes.
    StallInBody,
    /// The body comes in pieces of 100 bytes, 5 s apart.
    Trickle,
    Overlong,
    WrongRange,
}

/// What happens to all requests.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Habits {
    pub(crate) ignores_conditions: bool,
    pub(crate) ignores_ranges: bool,
    pub(crate) lists_other_etags: bool,
    /// Replaces each ETag.
    pub(crate) etag: Option<Option<&'static str>>,
}

#[derive(Debug, Default)]
pub(crate) struct Unruly {
    pub(crate) store: MemoryBackend,
    habits: Habits,
    faults: Mutex<VecDeque<Fault>>,
    log: Mutex<Vec<String>>,
}

/// A filesystem in which `t://b/` is the origin.
pub(crate) fn start(ttl: Duration, habits: Habits) -> (FileSystem, Arc<Unruly>) {
    connect(crate::builder().stat_ttl(ttl), habits)
}

pub(crate) fn start_with(
    settings: impl FnOnce(FileSystemBuilder) -> FileSystemBuilder,
) -> (FileSystem, Arc<Unruly>) {
    connect(settings(crate::builder()), Habits::default())
}

fn connect(builder: FileSystemBuilder, habits: Habits) -> (FileSystem, Arc<Unruly>) {
    let store = MemoryBackend::new().with_delay(Duration::from_millis(10), 0);
    let origin = Arc::new(Unruly { store, habits, ..Unruly::default() });
    let backend = origin.clone();
    (builder.scheme("t", move |_| Ok(backend.clone())).build().unwrap(), origin)
}

impl Unruly {
    /// One fault for each of the next requests.
    pub(crate) fn inject(&self, faults: impl IntoIterator<Item = Fault>) {
        *self.faults.lock() = faults.into_iter().collect();
    }

    /// The requests since the last call.
    pub(crate) fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock())
    }

    async fn begin(&self, request: String) -> Result<Option<Fault>, Failure> {
        self.log.lock().push(request);
        let fault = self.faults.lock().pop_front();
        match fault {
            Some(Fault::Fail(kind)) => Err(Error::new(kind, "injected").into()),
            Some(Fault::Throttle) => Err(Failure::throttled(Error::new(ErrorKind::Unavailable, "slow down"))),
            Some(Fault::RetryAfter(pause)) => {
                Err(Failure::from(Error::new(ErrorKind::Unavailable, "later")).retry_after(pause))
            }
            Some(Fault::Unreachable) => {
                Err(Failure::unreachable(Error::new(ErrorKind::Unavailable, "no route")))
            }
            Some(Fault::Stall) => std::future::pending().await,
            fault => Ok(fault),
        }
    }

    fn describe(&self, mut metadata: Metadata) -> Metadata {
        if let Some(etag) = self.habits.etag {
            metadata.etag = etag.map(str::to_owned);
        }
        metadata
    }
}

#[async_trait]
impl Backend for Unruly {
    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        self.begin(format!("HEAD {key}")).await?;
        Ok(self.describe(self.store.head(key).await?))
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        let fault = self.begin(format!("GET {key} {:?}", request.range)).await?;
        let mut request = request.clone();
        request.if_match.take_if(|_| self.habits.ignores_conditions);
        if self.habits.ignores_ranges {
            request.range = 0..u64::MAX;
        }
        if let Some(Fault::WrongRange) = fault {
            request.range.start += 1;
        }
        let reply = self.store.get(key, &request).await?;
        let bytes = Bytes::from(reply.body.try_collect::<Vec<_>>().await?.concat());
        let half = stream::iter([bytes.slice(..bytes.len() / 2)]);
        let body = match fault {
            Some(Fault::Cut) => half.boxed(),
            Some(Fault::StallInBody) => half.chain(stream::pending()).boxed(),
            Some(Fault::Overlong) => stream::iter([bytes, Bytes::from("!")]).boxed(),
            Some(Fault::Trickle) => {
                stream::iter(bytes.chunks(100).map(Bytes::copy_from_slice).collect::<Vec<_>>())
                    .then(|piece| async {
                        tokio::time::sleep(Duration::from_secs(5)).await;
                        piece
                    })
                    .boxed()
            }
            _ => stream::iter([bytes]).boxed(),
        };
        Ok(GetReply::new(self.describe(reply.metadata), reply.range, body.map(Ok).boxed()))
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        self.begin(format!("LIST {}", request.prefix)).await?;
        let mut page = self.store.list(request).await?;
        for (_, listed) in page.objects.iter_mut().filter(|_| self.habits.lists_other_etags) {
            listed.etag = listed.etag.take().map(|etag| etag + "-listed");
        }
        Ok(page)
    }
}
