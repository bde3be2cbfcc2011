//! Bringing a range into memory for a plan, without reading it.

use std::ops::Range;

use crate::error::Result;
use crate::fetch::{self, Batch};
use crate::memory::Slot;
use crate::open_file::OpenFile;
use crate::sizing::{self, Want};

/// Loads what takes no waiting. Returns how many bytes that brought, if all of `range` is then in memory.
pub(crate) fn load_now(file: &OpenFile, range: &Range<u64>) -> Option<u64> {
    let (memory, mut offset, mut brought) = (&file.engine.memory, range.start, 0);
    while offset < range.end {
        offset = match memory.find(&file.key, &(offset..offset + 1)) {
            Some(Slot::Ready(block)) => block.key.range.end,
            Some(Slot::Loading(_)) => return None,
            None => {
                file.disk()?;
                let block = file.load_from_disk(&file.claim(&want(file, range, offset))?, false)?;
                memory.hand_to_plan(&block);
                brought += block.key.length();
                block.key.range.end
            }
        };
    }
    Some(brought)
}

/// Returns how many bytes were brought that no reader has had yet.
pub(crate) async fn load(file: &OpenFile, range: &Range<u64>) -> Result<u64> {
    fetch_missing(file, range);
    let (memory, mut offset, mut brought) = (&file.engine.memory, range.start, 0);
    while offset < range.end {
        match memory.find(&file.key, &(offset..offset + 1)) {
            Some(Slot::Loading(pending)) => pending.arrival.clone().await.unwrap_or(Ok(()))?,
            Some(Slot::Ready(block)) => {
                brought += if memory.hand_to_plan(&block) { block.key.length() } else { 0 };
                offset = block.key.range.end;
            }
            // There was no room, or a reader has been and gone. Asking again could go on for ever.
            None => offset = file.cell(offset).end,
        }
    }
    Ok(brought)
}

/// Starts one fetch for each run of missing blocks.
fn fetch_missing(file: &OpenFile, range: &Range<u64>) {
    let (mut offset, mut batch) = (range.start, None::<Batch>);
    while offset < range.end {
        if let Some(slot) = file.engine.memory.find(&file.key, &(offset..offset + 1)) {
            offset = slot.range().end;
            continue;
        }
        // Another reader may have claimed it meanwhile, which the next round finds.
        let Some(claim) = file.claim(&want(file, range, offset)) else { continue };
        offset = claim.key.range.end;
        if let Some(ended) = batch.take_if(|batch| batch.range().end != claim.key.range.start) {
            fetch::start(ended);
        }
        match &mut batch {
            Some(batch) => batch.push(claim, None),
            None => batch = Some(Batch::new(file, claim, None)),
        }
    }
    if let Some(batch) = batch {
        fetch::start(batch);
    }
}

fn want(file: &OpenFile, range: &Range<u64>, offset: u64) -> Want {
    let rounds_out = sizing::rounds_out(range, file.size(), file.engine.block_size);
    Want { range: offset..range.end, rounds_out, ..Want::default() }
}
