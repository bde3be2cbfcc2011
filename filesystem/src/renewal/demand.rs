//! Whether a listing is likely to pay: what is being asked for, and what listings have really saved.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// What a listing costs, in HEADs. This is the ratio of S3's prices.
pub(super) const PRICE: f64 = 12.5;
/// What each HEAD adds to the balance, so that listings which did not pay are tried again now and then.
const TRIAL_SHARE: f64 = 1.0 / 32.0;
const RECENT: usize = 32;
/// Fewer than a page, which leaves room for files that nobody has opened.
const GROUP: usize = 950;

#[derive(Default)]
pub(super) struct Demand {
    /// The last different keys that needed a check, oldest first.
    recent: VecDeque<(String, Instant)>,
    /// Where each group of known files starts, in order. These can be listed side by side.
    pub(super) starts: Vec<String>,
    /// The HEADs that listings saved, less their price.
    balance: f64,
}

impl Demand {
    pub(super) fn note(&mut self, key: &str) {
        if self.recent.iter().all(|(known, _)| known != key) {
            if self.recent.len() == RECENT {
                self.recent.pop_front();
            }
            self.recent.push_back((key.to_owned(), Instant::now()));
        }
    }

    /// How many checks to expect within `time`. A handful of files gives no grounds to expect any.
    pub(super) fn expected(&self, time: Duration) -> f64 {
        let oldest = self.recent.front().filter(|_| self.recent.len() == RECENT);
        oldest
            .map_or(0.0, |(_, at)| RECENT as f64 * time.as_secs_f64() / at.elapsed().as_secs_f64().max(1e-6))
    }

    /// How many groups the checks are spread over.
    pub(super) fn spread(&self) -> usize {
        let mut groups: Vec<_> = self.recent.iter().map(|(key, _)| self.groups_before(key)).collect();
        groups.sort_unstable();
        groups.dedup();
        match groups[..] {
            // Few keys share a group, so they are a sample of all that lies between.
            [first, .., last] if groups.len() > RECENT * 3 / 4 => last - first + 1,
            _ => groups.len().max(1),
        }
    }

    /// How many groups start before `key`.
    pub(super) fn groups_before(&self, key: &str) -> usize {
        self.starts.partition_point(|start| start.as_str() < key)
    }

    /// The deepest folder that holds `key` and the recent keys. Credentials may allow listing no other.
    pub(super) fn folder<'k>(&self, key: &'k str) -> &'k str {
        let common =
            |(other, _): &(String, _)| key.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
        let shared = &key.as_bytes()[..self.recent.iter().map(common).min().unwrap_or(0)];
        &key[..shared.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1)]
    }

    /// A shuffled reader gains little until most groups are listed, so that much may be owed.
    fn credit(&self) -> f64 {
        PRICE * (self.starts.len() + 2) as f64
    }

    /// Pays for one listing, unless earlier ones have saved too little.
    pub(super) fn pay(&mut self) -> bool {
        let affordable = self.balance - PRICE >= -self.credit();
        if affordable {
            self.balance -= PRICE;
        }
        affordable
    }

    pub(super) fn settle(&mut self, saved: bool) {
        self.balance = (self.balance + if saved { 1.0 } else { TRIAL_SHARE }).min(self.credit());
    }
}

/// The starts of the groups of the sorted `keys`.
pub(super) fn starts<'k>(keys: impl Iterator<Item = &'k str>) -> Vec<String> {
    keys.step_by(GROUP).map(just_before).collect()
}

/// A name that sorts before `key` with hardly anything between, since a listing starts after a name.
pub(super) fn just_before(key: &str) -> String {
    let mut name = key.to_owned();
    if let Some(last @ '"'..='~') = name.pop() {
        name.extend([char::from(last as u8 - 1), '~']);
    }
    name
}
