//! Which files this process has been allowed to read.
//!
//! The shared tier hands its copy to any node that asks, so a node first proves its right to the origin. Only a
//! GET does that: with SSE-KMS or an archived object, a role may HEAD and list what it may not read.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tensorweir_cache::{ExpiringLru, Signature, SystemClock};

use crate::origin::Object;
use crate::{Metadata, Result};

/// A proof lasts for the stat TTL, but no less than this, or it would be repeated for every block.
const LEAST_LIFE: Duration = Duration::from_secs(60);
const MAX_PROOFS: usize = 1 << 16;

pub(crate) struct Rights {
    /// By URL, the version that was read. Each version may be encrypted with another key.
    proofs: ExpiringLru<Arc<str>, Option<Signature>>,
}

impl Rights {
    pub(crate) fn new(stat_ttl: Duration) -> Self {
        Self { proofs: ExpiringLru::new(stat_ttl.max(LEAST_LIFE), MAX_PROOFS, Arc::new(SystemClock)) }
    }

    /// Learns the current version with a GET of its first byte, which is a proof too.
    pub(crate) async fn learn_version(&self, object: &Object) -> Result<Arc<Metadata>> {
        let (version, first_byte) = object.get(0..1).await?;
        if let Some((_, body)) = first_byte {
            // Read to its end, so that the connection is used again.
            body.try_for_each(async |_| Ok(())).await?;
            self.proofs.insert(Arc::clone(&object.url), version.signature());
        }
        Ok(version)
    }

    /// Fails unless the origin lets this process read `version`, which is not empty.
    pub(crate) async fn prove(&self, object: &Object, version: &Arc<Metadata>) -> Result<()> {
        let signature = version.signature();
        // A proof that was under way may turn out to be of another version.
        loop {
            let read = async || {
                object.read(Arc::clone(version), 0..1).try_for_each(async |_| Ok(())).await?;
                Ok(signature.clone())
            };
            if self.proofs.get_or_compute_if(&object.url, |read| *read == signature, read).await? == signature
            {
                return Ok(());
            }
        }
    }
}
