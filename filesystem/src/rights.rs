//! Which files this process has been allowed to read.
//!
//! The shared tier hands its copy to any node that asks, so a node first proves its right to the origin. Only a
//! GET does that: with SSE-KMS or an archived object, a role may HEAD and list what it may not read.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use lru::LruCache;
use parking_lot::Mutex;
use tensorweir_cache::Signature;
use tokio::time::Instant;

use crate::flights::Flights;
use crate::origin::Object;
use crate::{Metadata, Result};

/// A proof lasts for the stat TTL, but no less than this, or it would be repeated for every block.
const LEAST_LIFE: Duration = Duration::from_secs(60);
const MAX_PROOFS: NonZeroUsize = NonZeroUsize::new(1 << 16).unwrap();

/// A URL and one of its versions, since each may be encrypted with another key.
type Subject = (Arc<str>, Option<Signature>);

pub(crate) struct Rights {
    /// When each read was asked for.
    proofs: Mutex<LruCache<Subject, Instant>>,
    reads: Flights<Subject, Instant, ()>,
}

impl Default for Rights {
    fn default() -> Self {
        Self { proofs: Mutex::new(LruCache::sparse(MAX_PROOFS)), reads: Flights::default() }
    }
}

impl Rights {
    /// Learns the current version with a GET of its first byte, which is a proof too.
    pub(crate) async fn learn_version(&self, object: &Object) -> Result<Arc<Metadata>> {
        let (version, first_byte) = object.get(0..1).await?;
        if let Some((_, body)) = first_byte {
            // Read to its end, so that the connection is used again.
            body.try_for_each(async |_| Ok(())).await?;
            self.proofs.lock().put((Arc::clone(&object.url), version.signature()), Instant::now());
        }
        Ok(version)
    }

    /// Fails unless the origin lets this process read `version`, which is not empty.
    pub(crate) async fn prove(
        &self,
        object: &Object,
        version: &Arc<Metadata>,
        stat_ttl: Duration,
    ) -> Result<()> {
        let subject = (Arc::clone(&object.url), version.signature());
        let is_fresh = |asked: &Instant| asked.elapsed() <= stat_ttl.max(LEAST_LIFE);
        if self.proofs.lock().get(&subject).is_some_and(is_fresh) {
            return Ok(());
        }
        let read = async |asked| {
            object.read(Arc::clone(version), 0..1).try_for_each(async |_| Ok(())).await?;
            self.proofs.lock().put(subject.clone(), asked);
            Ok(())
        };
        self.reads.share(&subject, is_fresh, Instant::now, read).await.0
    }
}
