//! An upload in parts, which is aborted unless it is completed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::journal::Note;
use super::unfinished::WriteGuard;
use super::{MAX_PARTS, Target, cut_short};
use crate::backend::{Headers, Part, Payload, S3Checksums};
use crate::origin::Object;
use crate::{Condition, Error, ErrorKind, Result, WriteOptions};

const PARALLEL_PARTS: usize = 4;

/// How long an abort waits for the parts being sent. It is short, since the process may have been told to stop.
const LANDING_TIME: Duration = Duration::from_secs(2);

/// The largest part that every cloud takes: Azure's limit.
const MAX_BLOCK: u64 = 4000 << 20;
const PARTS_OF_A_SIZE: u32 = 1000;

/// Parts start at 8 MiB and double every thousand, so that 10,000 of them hold more than S3's 5 TiB.
pub(super) fn part_size(index: u32) -> u64 {
    MAX_BLOCK.min((8 << 20) << (index.min(MAX_PARTS) / PARTS_OF_A_SIZE))
}

/// Where the part lies that has `index` others before it.
pub(super) fn part_range(index: u32) -> Range<u64> {
    let firsts = (0..index).step_by(PARTS_OF_A_SIZE as usize);
    let start = firsts.map(|first| u64::from(PARTS_OF_A_SIZE.min(index - first)) * part_size(first)).sum();
    start..start + part_size(index)
}

pub(super) struct Upload {
    object: Object,
    /// Empty once there is nothing left to abort.
    id: String,
    note: Option<Note>,
    sending: JoinSet<Result<(u32, String)>>,
    /// The ETags of the parts that have arrived, by their indexes.
    sent: BTreeMap<u32, String>,
    /// Where the furthest part ends that has ever been sent.
    extent: u64,
    runtime: Handle,
    guard: WriteGuard,
}

impl Upload {
    /// On a task of its own, so that an id which arrives after the caller has gone is still aborted.
    pub(super) async fn begin(target: &Target, options: &WriteOptions) -> Result<Self> {
        let (Target { shared, object }, options) = (target.clone(), options.clone());
        let guard = shared.write_budget.unfinished.begin();
        let begun = tokio::spawn(async move {
            let (id, url) = (object.begin_upload(&options).await?, shared.unconfined(object.url.to_string()));
            let note = shared.journal.as_ref().and_then(|journal| journal.note(&object, &url, &id));
            let (sending, sent) = Default::default();
            Ok(Self { object, id, note, sending, sent, extent: 0, runtime: Handle::current(), guard })
        });
        begun.await.map_err(cut_short)?
    }

    /// Starts to send a part, once fewer than four are under way. It must not be among those.
    pub(super) async fn send(
        &mut self,
        index: u32,
        payload: impl Future<Output = Result<Payload>> + Send + 'static,
    ) -> Result<()> {
        if index >= MAX_PARTS {
            return Err(Error::new(ErrorKind::Invalid, "the file is too large for 10,000 parts"));
        }
        self.wait_until_sending(PARALLEL_PARTS - 1).await?;
        self.sent.remove(&index);
        self.extent = self.extent.max(part_range(index).end);
        let (object, id, offset) = (self.object.clone(), self.id.clone(), Some(part_range(index).start));
        self.sending.spawn(async move {
            let part =
                Part { number: index + 1, offset, payload: payload.await?, s3_headers: Headers::new() };
            Ok((index, object.put_part(&id, &part).await?))
        });
        Ok(())
    }

    #[cfg(target_os = "linux")]
    pub(super) fn has_arrived(&self, index: u32) -> bool {
        self.sent.contains_key(&index)
    }

    #[cfg(target_os = "linux")]
    pub(super) fn extent(&self) -> u64 {
        self.extent
    }

    pub(super) async fn wait_until_sending(&mut self, at_most: usize) -> Result<()> {
        while self.sending.len() > at_most
            && let Some(part) = self.sending.join_next().await
        {
            self.sent.extend([part.map_err(cut_short)??]);
        }
        Ok(())
    }

    /// Joins all parts, and gives the object's ETag.
    pub(super) async fn complete(&mut self, condition: &Condition) -> Result<Option<String>> {
        self.wait_until_sending(0).await?;
        let parts: Vec<_> = self.sent.iter().map(|(index, etag)| (index + 1, etag.clone())).collect();
        let etag = self.object.complete_upload(&self.id, &parts, condition, &S3Checksums::default()).await?;
        self.id.clear();
        if let Some(note) = self.note.take() {
            note.erase();
        }
        Ok(etag)
    }

    pub(super) async fn abort(mut self) -> Result<()> {
        if self.id.is_empty() {
            return Ok(());
        }
        let discard = self.discard();
        self.runtime.spawn(discard).await.map_err(cut_short)?
    }

    fn discard(&mut self) -> impl Future<Output = Result<()>> + use<> {
        let (object, id, note) = (self.object.clone(), std::mem::take(&mut self.id), self.note.take());
        let (mut sending, guard) = (std::mem::take(&mut self.sending), self.guard.clone());
        async move {
            let _guard = guard;
            // A part that lands after the abort may outlive it.
            let landed = async { while sending.join_next().await.is_some() {} };
            let _ = tokio::time::timeout(LANDING_TIME, landed).await;
            sending.shutdown().await;
            match object.abort_upload(&id).await {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(error.context(format_args!("cannot abort the upload {id}")));
                }
                _ => note.into_iter().for_each(Note::erase),
            }
            Ok(())
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.id.is_empty() {
            let discard = self.discard();
            self.runtime.spawn(async { report(discard.await) });
        }
    }
}

/// For an abort whose failure no caller will see.
pub(super) fn report(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("{error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_follow_each_other_and_grow_to_hold_the_largest_object() {
        assert!((0..MAX_PARTS).all(|index| part_range(index).end == part_range(index + 1).start));
        assert!(part_range(0).start == 0 && part_range(MAX_PARTS).start > 5 << 40);
        assert!((0..MAX_PARTS).map(part_size).all(|size| (5 << 20..=4000 << 20).contains(&size)));
    }
}
