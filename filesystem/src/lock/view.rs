//! Handles that read by a lock, beside others on the same cache that do not.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tensorweir_inspect::LockSnapshot;

use super::{Answer, Lock};
use crate::origin::{Object, Origin};
use crate::{FileSystem, Metadata, decode_path, os_path};

const MAX_SHOWN: usize = 16;

/// A lock that is in use.
pub(crate) struct View {
    lock: Lock,
    /// For each of its buckets, the origin as seen through it.
    origins: Vec<OnceLock<Arc<Origin>>>,
}

/// The locks that any handle of a cache reads by.
#[derive(Default)]
pub(crate) struct Views {
    in_use: Mutex<Vec<Weak<View>>>,
    /// Also those whose readers have ended, since a report is written after that.
    latest: Mutex<Vec<LockSnapshot>>,
}

impl FileSystem {
    /// A handle on the same cache that reads by `lock`, in place of any other.
    ///
    /// Below the lock's sources it sees just the locked files and versions, asks the origin for nothing but their
    /// bytes, and refuses writes. So does a listing that would include any of them. Other URLs are read as ever.
    #[must_use]
    pub fn with_lock(&self, lock: &Lock) -> Self {
        Self { view: Some(self.shared.versions.views.of(lock)), ..self.clone() }
    }

    /// The lock that this handle reads by.
    pub fn lock(&self) -> Option<&Lock> {
        self.view.as_ref().map(|view| &view.lock)
    }

    /// Whether this handle's lock, and not the origin, says what `url` is.
    pub fn is_locked(&self, url: &str) -> bool {
        self.view.is_some() && self.locate(url).is_ok_and(|object| object.is_locked())
    }

    /// A handle on the same cache that reads by no lock.
    #[must_use]
    pub fn without_lock(&self) -> Self {
        Self { view: None, ..self.clone() }
    }
}

/// A local file under the name that the lock has for it. Through a symlink or `..` it would be read as it is now.
pub(crate) fn as_locked(object: Object) -> Object {
    let respelled = || {
        let lock = object.origin.lock.as_ref().filter(|_| !object.is_locked())?;
        let real = |folder: &str| decode_path(&format!("/{folder}")).canonicalize().ok();
        let (folder, name) = object.key().rsplit_once('/')?;
        let path = real(folder)?.join(decode_path(name));
        let below = os_path::encode(path.strip_prefix(real(&lock.folder)?).ok()?.as_os_str());
        Some(object.origin.object(&[&*lock.folder, &below].concat())).filter(Object::is_locked)
    };
    respelled().unwrap_or(object)
}

impl View {
    pub(crate) fn apply(&self, origin: Arc<Origin>) -> Arc<Origin> {
        let Some((index, bucket)) = self.lock.bucket(origin.root()) else { return origin };
        Arc::clone(self.origins[index].get_or_init(|| Arc::new(origin.with_lock(Arc::clone(bucket)))))
    }
}

impl Views {
    pub(crate) fn latest(&self) -> Vec<LockSnapshot> {
        self.latest.lock().clone()
    }

    /// Whether any lock names this version, of which the cache may then have the last copy.
    pub(crate) fn name(&self, object: &Object, version: &Metadata) -> bool {
        self.in_use.lock().iter().filter_map(Weak::upgrade).any(|view| {
            let answer =
                view.lock.bucket(object.origin.root()).and_then(|(_, bucket)| bucket.find(object.key()));
            matches!(answer, Some(Answer::File(locked)) if !locked.contradicts(version))
        })
    }

    fn of(&self, lock: &Lock) -> Arc<View> {
        let mut views = self.in_use.lock();
        views.retain(|view| view.strong_count() > 0);
        let same = views.iter().filter_map(Weak::upgrade).find(|view| view.lock.digest() == lock.digest());
        same.unwrap_or_else(|| {
            let origins = lock.0.buckets.iter().map(|_| OnceLock::new()).collect();
            let view = Arc::new(View { lock: lock.clone(), origins });
            views.push(Arc::downgrade(&view));
            self.show(lock);
            view
        })
    }

    fn show(&self, lock: &Lock) {
        let (mut latest, mut shown) = (self.latest.lock(), LockSnapshot::default());
        (shown.digest, shown.folder, shown.files) =
            (lock.digest().into(), lock.folder(), lock.file_count() as u64);
        latest.retain(|other| *other != shown);
        latest.insert(0, shown);
        latest.truncate(MAX_SHOWN);
    }
}
