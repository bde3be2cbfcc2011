//! The budget, claims and loans under shuttle, which switches threads at every lock in seeded orders.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures::FutureExt;
use shuttle::scheduler::RandomScheduler;
use shuttle::{Config, Runner, thread};

use super::*;
use crate::block::Block;
use crate::memory::{AfterRead, Claim, Slot};
use crate::metrics::Source;
use crate::open_file::OpenFile;
use crate::sync::IS_SCHEDULED;

const BLOCK: u64 = 256;

/// Runs three threads of `work` on one file, in many orders, and then `check`. All memory must come back.
fn explore<S: Default + Send + Sync + 'static>(
    blocks: u64,
    work: fn(&OpenFile, u64, &S),
    check: fn(&OpenFile, &S),
) {
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    Runner::new(RandomScheduler::new_from_seed(1, 300), config).run(move || {
        let cache = cache(BLOCK, blocks);
        let (file, state) = (Origin::new(16 * BLOCK, 0).open(&cache, "a").0, Arc::new(S::default()));
        IS_SCHEDULED.set(true);
        let threads = [0, 1, 2].map(|index| {
            let (file, state) = (file.clone(), Arc::clone(&state));
            thread::spawn(move || work(&file, index, &state))
        });
        for thread in threads {
            thread.join().unwrap();
        }
        IS_SCHEDULED.set(false);
        check(&file, &state);
        drop(state);
        cache.clear();
        assert_eq!(cache.snapshot().memory.used_bytes, 0);
    });
}

/// Fills a claimed block with its index, if there is room.
fn fetch(file: &OpenFile, claim: &Claim) -> Option<Arc<Block>> {
    let mut buffer = file.engine.memory.try_reserve(&claim.key, file.account())?;
    buffer.as_mut().fill((claim.key.range.start / BLOCK) as u8);
    let block = file.engine.new_block(&claim.key, buffer, Source::Origin);
    file.engine.memory.publish(&block, None);
    Some(block)
}

/// The block, from memory or fetched, unless another thread is fetching it or there is no room.
fn read(file: &OpenFile, index: u64) -> Option<Arc<Block>> {
    let cell = file.cell(index * BLOCK);
    let block = match file.engine.memory.find(&file.key, &cell) {
        Some(Slot::Ready(block)) => block,
        _ => fetch(file, &file.claim_exactly(cell)?)?,
    };
    file.engine.memory.note_read(&block, 0..BLOCK as usize, false, AfterRead::Done);
    Some(block)
}

#[test]
fn the_budget_holds_and_memory_is_not_reused_while_anyone_has_it() {
    let work = |file: &OpenFile, thread, reads: &AtomicU64| {
        for index in [thread, 3, thread + 4] {
            let Some(block) = read(file, index) else { continue };
            if thread == 0 {
                file.engine.memory.remove(&file.key);
            }
            let usage = file.engine.memory.usage();
            assert!(usage.used_bytes <= usage.capacity_bytes);
            assert_eq!(block.bytes(), [index as u8; BLOCK as usize]);
            reads.fetch_add(1, Relaxed);
        }
    };
    explore(2, work, |_, reads| assert!(reads.load(Relaxed) >= 2));
}

#[test]
fn a_block_has_one_fetch_at_a_time_and_every_waiter_is_woken() {
    #[derive(Default)]
    struct State {
        fetches: AtomicU64,
        waiters: Mutex<Vec<Arc<crate::memory::Pending>>>,
    }
    let work = |file: &OpenFile, thread, state: &State| match file.claim_exactly(file.cell(0)) {
        // This one gives up, as a fetch that fails does.
        Some(_) if thread == 0 => {}
        Some(claim) => {
            fetch(file, &claim).unwrap();
            state.fetches.fetch_add(1, Relaxed);
        }
        None => {
            if let Some(Slot::Loading(pending)) = file.engine.memory.find(&file.key, &file.cell(0)) {
                state.waiters.lock().push(pending);
            }
        }
    };
    explore(4, work, |file, state| {
        let found = file.engine.memory.find(&file.key, &file.cell(0));
        assert!(matches!((state.fetches.load(Relaxed), found), (0, None) | (1, Some(Slot::Ready(_)))));
        assert!(state.waiters.lock().iter().all(|pending| pending.arrival.clone().now_or_never().is_some()));
    });
}

#[test]
fn loans_stay_within_a_quarter_outlive_eviction_and_all_come_back() {
    let work = |file: &OpenFile, thread, kept: &Mutex<Vec<(u64, Bytes)>>| {
        for index in [0, thread + 1] {
            let Some(block) = read(file, index) else { continue };
            drop(block.lend(0..10));
            let loan = block.lend(0..10);
            kept.lock().extend(loan.map(|loan| (index, loan)));
        }
        file.engine.memory.remove(&file.key);
    };
    explore(8, work, |file, kept| {
        let mut borrowed = Vec::from_iter(kept.lock().iter().map(|(_, loan)| loan.as_ptr()));
        borrowed.sort_unstable();
        borrowed.dedup();
        assert!((1..=2).contains(&borrowed.len()));
        assert!(kept.lock().drain(..).all(|(index, loan)| loan == [index as u8; 10][..]));
        let again = [14, 15].map(|index| read(file, index).unwrap().lend(0..10));
        assert!(again.iter().all(Option::is_some));
    });
}
