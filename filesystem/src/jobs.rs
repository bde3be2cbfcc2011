//! Putting reads down to their jobs.

use std::sync::Arc;
use std::time::Duration;

use tensorweir_cache::{Caller, Meter};
use tensorweir_monitoring::jobs::Client;

use crate::origin::Object;
use crate::versions::file_key;
use crate::{FileSystem, Metadata};

/// How long a request waits to learn who has sent it. Its process may itself be waiting for our mount.
const MAX_IDENTIFYING: Duration = Duration::from_millis(250);

impl FileSystem {
    /// A handle that reads on behalf of the job that `client` belongs to.
    #[doc(hidden)]
    pub async fn for_client(&self, client: Client) -> Self {
        let job = match self.shared.accounts.known(&client) {
            Some(job) => Some(job),
            None => {
                let accounts = Arc::clone(&self.shared.accounts);
                let search = tokio::task::spawn_blocking(move || accounts.identify(&client));
                Box::pin(tokio::time::timeout(MAX_IDENTIFYING, search)).await.ok().and_then(Result::ok)
            }
        };
        self.with_caller(Caller { job, ..Caller::default() })
    }

    /// Where the time of this handle's job is counted.
    #[doc(hidden)]
    pub fn meter(&self) -> Meter {
        self.shared.cache.meter(self.caller.job.as_ref())
    }

    /// Notes that the job has been told of a file, other than by a listing.
    #[doc(hidden)]
    pub fn note_offered(&self, url: &str, version: &Metadata) {
        if let Ok(object) = self.locate(url) {
            self.note_listed(&object, version);
        }
    }

    pub(crate) fn note_listed(&self, object: &Object, version: &Metadata) {
        if let Some(key) = file_key(object, version).filter(|_| version.size > 0 && self.is_awaited()) {
            self.shared.cache.note_listed(self.caller.job.as_ref(), &key);
        }
    }
}
