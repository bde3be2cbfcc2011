//! Deleting many objects, a thousand to a request where the store can.

use futures::{StreamExt, TryStreamExt, stream};

use super::{Target, cut_short};
use crate::location::Shown;
use crate::{Error, ErrorKind, FileSystem, Result};

const BATCH: usize = 1000;
const PARALLEL: usize = 32;

impl FileSystem {
    /// Deletes the objects that are there of `urls`, and gives an error for each that is refused. It fails as a whole
    /// only if an origin is down.
    pub async fn delete_objects(&self, urls: &[String]) -> Result<Vec<Error>> {
        let targets =
            urls.iter().map(|url| self.keyed_target(url).map_err(|error| error.context(Shown(url))));
        delete_all(&targets.collect::<Result<Vec<_>>>()?).await
    }
}

pub(super) async fn delete_all(targets: &[Target]) -> Result<Vec<Error>> {
    let go_together =
        |a: &Target, b: &Target| a.object.shares_bucket(&b.object) && a.object.shares_credentials(&b.object);
    let mut refusals = Vec::new();
    for batch in Vec::from_iter(targets.chunk_by(go_together).flat_map(|run| run.chunks(BATCH))) {
        refusals.extend(match at_once(batch.to_vec()).await {
            Ok(refused) => refused,
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            // Some stores lack the call, and some proxies refuse it.
            Err(_) => one_by_one(batch.to_vec()).await?,
        });
    }
    Ok(refusals)
}

/// As [`Target::change`] does, it runs to its end, and forgets the objects even if it failed.
async fn at_once(batch: Vec<Target>) -> Result<Vec<Error>> {
    let task = tokio::spawn(async move {
        let [first, _, ..] = &batch[..] else {
            return Err(Error::new(ErrorKind::Unsupported, "one is no batch"));
        };
        batch.iter().try_for_each(|target| target.object.refuse_if_locked())?;
        let _guard = first.shared.write_budget.unfinished.begin();
        let refused =
            first.object.delete_many(&Vec::from_iter(batch.iter().map(|target| target.object.key()))).await;
        batch.iter().for_each(|target| target.shared.versions.evict(&target.object));
        let name = |(key, error): (String, Error)| error.context(Shown(&first.at(&key).object.url));
        Ok(refused?.into_iter().map(name).collect())
    });
    task.await.map_err(cut_short)?
}

async fn one_by_one(batch: Vec<Target>) -> Result<Vec<Error>> {
    let delete = |target: Target| async move {
        match target.delete().await.map_err(|error| error.context(Shown(&target.object.url))) {
            // Each further key would wait out its own retries.
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(error),
            outcome => Ok(Vec::from_iter(outcome.err())),
        }
    };
    stream::iter(batch).map(delete).buffer_unordered(PARALLEL).try_concat().await
}
