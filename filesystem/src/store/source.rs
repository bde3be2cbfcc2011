//! A wrapped store's place in a filesystem.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use object_store::path::Path;
use object_store::{Extensions, ObjectMeta, ObjectStore};

use super::adapter::Adapter;
use crate::origin::{Object, Origin, RetryConfig};
use crate::readers::{Reader, Readers};
use crate::{FileSystem, Metadata};

const NAMED: &str = "object-store";
const UNNAMED: &str = "unnamed-store";

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);

pub(super) struct Source {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) fs: FileSystem,
    pub(super) origin: Arc<Origin>,
    /// Its callers cannot be told apart, so they count as one client.
    readers: Readers,
    /// The scheme and bucket of its objects' URLs.
    name: (String, String),
}

impl Source {
    pub(super) fn new(store: Arc<dyn ObjectStore>, fs: FileSystem, namespace: Option<&str>) -> Self {
        let name = match namespace {
            Some(namespace) => (NAMED.to_owned(), as_bucket(namespace)),
            None => (UNNAMED.to_owned(), NEXT_NUMBER.fetch_add(1, Ordering::Relaxed).to_string()),
        };
        let origin = origin(&store, &fs, &name, Extensions::new());
        // The dashboard finds a file's blocks by its URL.
        fs.shared.origins.insert(origin.root().to_owned(), Arc::clone(&origin));
        Self { store, fs, origin, readers: Readers::default(), name }
    }

    /// The object at `location`, whose requests carry `extensions`.
    pub(super) fn object(&self, location: &Path, extensions: &Extensions) -> Object {
        if extensions.is_empty() {
            return self.origin.object(location.as_ref());
        }
        origin(&self.store, &self.fs, &self.name, extensions.clone()).object(location.as_ref())
    }

    pub(super) fn reader(&self, location: &Path) -> Reader<'_> {
        self.readers.reader(location.as_ref(), (), ())
    }

    pub(super) fn forget(&self, location: &Path) {
        self.readers.note_write(location.as_ref());
        self.fs.shared.versions.evict(&self.origin.object(location.as_ref()));
    }

    /// To be held during a write. One that fails or is cancelled may still have taken effect.
    pub(super) fn change<'a>(&'a self, location: &'a Path) -> Change<'a> {
        Change { source: self, location }
    }

    /// Drops a version that a listing contradicts, since callers go on to read by the listed size. The listed
    /// version cannot take its place, as it lacks the attributes.
    pub(super) fn heed(&self, listed: &ObjectMeta) {
        self.reader(&listed.location).note_listed(&Metadata::file(listed.size, listed.e_tag.as_deref()));
        let (versions, object) = (&self.fs.shared.versions, self.origin.object(listed.location.as_ref()));
        let Some(known) = versions.last_known(&object) else { return };
        // Listings and headers differ in their quotes.
        let unquoted = |etag: &Option<String>| Metadata::file(0, etag.as_deref()).etag;
        if known.size != listed.size
            || (listed.e_tag.is_some() && unquoted(&listed.e_tag) != unquoted(&known.etag))
        {
            versions.discard(&object, &known);
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.fs.shared.origins.remove_if(self.origin.root(), |_, origin| Arc::ptr_eq(origin, &self.origin));
    }
}

/// Forgets an object when dropped.
pub(super) struct Change<'a> {
    source: &'a Source,
    location: &'a Path,
}

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.source.forget(self.location);
    }
}

fn origin(
    store: &Arc<dyn ObjectStore>,
    fs: &FileSystem,
    (scheme, bucket): &(String, String),
    extensions: Extensions,
) -> Arc<Origin> {
    let adapter = Adapter { store: Arc::clone(store), extensions, is_named: scheme == NAMED };
    // The inner store has retries, which ours would multiply and our timeout would cut short.
    let retry = RetryConfig { attempts: 1, idle_timeout: Duration::MAX, timeout: Duration::ZERO };
    Arc::new(Origin::new(scheme, bucket, Arc::new(adapter), retry, Arc::clone(&fs.shared.metrics)))
}

/// Escapes what ends a URL's bucket or looks like a password, so that no two namespaces share a URL.
fn as_bucket(namespace: &str) -> String {
    namespace.replace('%', "%25").replace('/', "%2F").replace(':', "%3A").replace('@', "%40")
}
