//! Whether a listing is likely to pay: what is being asked for, and what listings have really saved.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::versions::Table;

/// How many HEADs a listing must save. S3 charges 12.5 times as much for it, but each HEAD also stalls a reader.
const PRICE: f64 = 5.0;
/// What each HEAD adds to the balance, so that listings which did not pay are tried again now and then.
const TRIAL_SHARE: f64 = 1.0 / 100.0;
const RECENT: usize = 32;
/// How many files one listing returns.
pub(super) const PAGE: usize = 1000;
const SURVEY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Demand {
    /// The last different keys that needed a check or were spared one, oldest first.
    recent: VecDeque<(String, Instant)>,
    /// After which name each group of up to a page of files starts, in order. Groups can be listed side by side.
    pub(super) starts: Vec<String>,
    /// When the groups were formed, and how many files the table had.
    surveyed: Option<(Instant, usize)>,
    wanted_files: usize,
    /// The HEADs that listings saved, less their price.
    balance: f64,
}

impl Demand {
    pub(super) fn note(&mut self, key: &str) {
        if self.recent.iter().all(|(known, _)| known != key) {
            let oldest = if self.recent.len() == RECENT { self.recent.pop_front() } else { None };
            let mut text = oldest.map(|(text, _)| text).unwrap_or_default();
            key.clone_into(&mut text);
            self.recent.push_back((text, Instant::now()));
        }
    }

    /// How many checks to expect within `time`. A handful of files gives no grounds to expect any.
    pub(super) fn expected(&self, time: Duration) -> f64 {
        let oldest = self.recent.front().filter(|_| self.recent.len() == RECENT);
        oldest
            .map_or(0.0, |(_, at)| RECENT as f64 * time.as_secs_f64() / at.elapsed().as_secs_f64().max(1e-6))
    }

    /// Whether that many checks are worth listing that many groups.
    pub(super) fn pays(expected: f64, groups: usize) -> bool {
        expected >= PRICE * groups.max(1) as f64
    }

    /// Divides the wanted files into groups, unless the table is much as it was the last time.
    pub(super) fn survey(&mut self, table: &Table) {
        let files = table.files();
        if self
            .surveyed
            .is_some_and(|(at, then)| at.elapsed() < SURVEY_INTERVAL && files.abs_diff(then) <= then / 4)
        {
            return;
        }
        (self.surveyed, self.wanted_files) = (Some((Instant::now(), files)), 0);
        self.starts.clear();
        let mut room = 0;
        table.survey(|stretch| {
            if stretch.files > room && stretch.wanted > 0 {
                self.starts.push(just_before(stretch.first_key));
                room = PAGE;
            }
            room = room.saturating_sub(stretch.files);
            self.wanted_files += stretch.wanted;
        });
    }

    /// The group that `key` lies in, unless it sorts before all.
    pub(super) fn group_of(&self, key: &str) -> Option<usize> {
        self.starts.partition_point(|start| start.as_str() < key).checked_sub(1)
    }

    /// The groups that readers are likely to ask for, in order.
    pub(super) fn groups(&self, folder: &str) -> Vec<usize> {
        let keys = self.recent.iter().filter(|(key, _)| key.starts_with(folder));
        let mut seen: Vec<_> = keys.filter_map(|(key, _)| self.group_of(key)).collect();
        seen.sort_unstable();
        seen.dedup();
        match seen[..] {
            // Few keys share a group, so they are a sample of all that lies between, and of a little more.
            [first, _, .., last] if seen.len() > RECENT * 3 / 4 || seen.len() * 2 > last - first => {
                let margin = (last - first) / 8;
                (first.saturating_sub(margin)..self.starts.len().min(last + margin + 1)).collect()
            }
            _ => seen,
        }
    }

    /// The deepest folder that holds the recent keys. Credentials may allow listing no other.
    pub(super) fn folder(&self) -> &str {
        let keys = || self.recent.iter().map(|(key, _)| key.as_str());
        // A mount looks up each folder on the way to a file, which is no reason to list the whole bucket.
        let leads_to =
            |folder: &str, key: &str| key.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'));
        let leaves = || keys().filter(|name| !keys().any(|key| leads_to(name, key)));
        let first = leaves().next().unwrap_or_default();
        let common = |other: &str| first.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
        let shared = &first.as_bytes()[..leaves().map(common).min().unwrap_or(0)];
        &first[..shared.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1)]
    }

    /// A shuffled reader gains little until most groups are listed, so two rounds of them may be owed.
    fn credit(&self) -> f64 {
        PRICE * (2 * self.wanted_files / PAGE + 2) as f64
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

/// A name that sorts before `key` with hardly anything between, since a listing starts after a name.
pub(super) fn just_before(key: &str) -> String {
    let mut name = key.to_owned();
    if let Some(last @ '"'..='~') = name.pop() {
        name.extend([char::from(last as u8 - 1), '~']);
    }
    name
}
