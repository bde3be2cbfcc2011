//! The entries that travel in one request.
//!
//! A worker runs a request's items in order. At the first error it ends the stream, and says neither which
//! item failed nor what the earlier ones gave. So each step but the first is preceded by a *marker*, a tiny
//! value that the request's last items release again. After an error, the markers that are left show how far
//! the worker came, and no op is run twice or passed over.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use prost::Message;
use tensorweir_runtime_core::Result;

use super::proto::{EnqueueRequest, Item, SendTensor};
use super::reply;
use super::step::{Answer, Entry, Kind, Step};

/// The `TensorProto` of a `bool` scalar.
const MARKER: &[u8] = &[0x08, 0x0a];

#[derive(Debug)]
pub(super) struct Batch {
    pub(super) entries: Vec<Entry>,
    pub(super) sent: Instant,
}

impl Batch {
    pub(super) fn steps(&self) -> impl Iterator<Item = &Arc<Step>> {
        self.entries.iter().filter_map(Entry::step)
    }

    pub(super) fn markers(&self) -> impl Iterator<Item = i64> {
        self.steps().skip(1).map(|step| step.marker())
    }

    pub(super) fn has_fetch(&self) -> bool {
        self.steps().last().is_some_and(|step| step.kind == Kind::Fetch)
    }

    /// The request, in parts to lay end to end.
    pub(super) fn request(&self, context_id: u64) -> Vec<Bytes> {
        let mut parts = Vec::new();
        let mut between = Vec::new();
        let mut is_first = true;
        let flush = |parts: &mut Vec<Bytes>, items: &mut Vec<Item>| {
            if !items.is_empty() {
                parts.push(EnqueueRequest::new(context_id, items.drain(..)).encode_to_vec().into());
            }
        };
        for entry in &self.entries {
            match entry {
                Entry::Release { step, output } => between.push(Item::release(step.id, *output)),
                Entry::Step { step, request, .. } => {
                    if !std::mem::take(&mut is_first) {
                        let tensors = vec![Bytes::from_static(MARKER)];
                        between.push(Item::SendTensor(SendTensor { op_id: step.marker(), tensors }));
                    }
                    flush(&mut parts, &mut between);
                    parts.push(request.clone());
                }
            }
        }
        between.extend(self.markers().map(|marker| Item::release(marker, 0)));
        flush(&mut parts, &mut between);
        parts
    }

    /// An answer for each step.
    pub(super) fn read(&self, reply: Bytes) -> Result<Vec<Answer>> {
        let count = self.entries.iter().map(Entry::item_count).sum::<usize>() + 2 * self.markers().count();
        let items = reply::items(reply, count)?;
        let mut answers = Vec::new();
        let mut at = 0;
        for entry in &self.entries {
            if let Some(step) = entry.step() {
                let marker = usize::from(!answers.is_empty());
                at += marker;
                let item = items[at].clone();
                answers.push(match step.kind {
                    Kind::Run(outputs) => Answer::Shapes(reply::shapes(item, outputs as usize)?),
                    Kind::Register => Answer::Shapes(Vec::new()),
                    Kind::Fetch => Answer::Tensor(reply::tensor(item)?),
                });
            }
            at += entry.item_count();
        }
        Ok(answers)
    }
}
