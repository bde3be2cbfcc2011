//! Entering one activity on two timesheets.

use std::time::Duration;

use futures::{StreamExt, stream};
use tensorweir_monitoring::jobs::{self, Account, Activity, Timesheet};

use crate::fetcher::ByteStream;

/// Counts time for a cache and for the job that spends it.
#[derive(Debug, Clone)]
pub struct Meter {
    cache: Timesheet,
    account: Account,
}

impl Meter {
    pub(crate) fn new(cache: Timesheet, account: Account) -> Self {
        Self { cache, account }
    }

    /// The same cache's meter for `job`, if that is another.
    #[must_use]
    pub fn of(&self, job: Option<&Account>) -> Self {
        Self::new(self.cache.clone(), job.unwrap_or(&self.account).clone())
    }

    /// The job's account.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Counts `activity` until the span is dropped.
    pub fn begin(&self, activity: Activity) -> Span {
        self.shift(None, Some(activity));
        Span { meter: self.clone(), activity }
    }

    /// Counts a reader's wait for the check of a known version.
    pub fn begin_check(&self) -> Check {
        Check(self.sheets().map(Timesheet::begin_check))
    }

    /// Counts a part of a request that turned out to be in vain as [`Activity::Retry`].
    pub fn add_failure(&self, time: Duration) {
        self.sheets().iter().for_each(|sheet| sheet.add_failure(time));
    }

    /// Counts the time for which the reader of `body` finds it empty as [`Activity::OriginWait`].
    pub fn awaited(self, mut body: ByteStream) -> ByteStream {
        let mut wait = None;
        let chunks = stream::poll_fn(move |cx| {
            let span = wait.take().unwrap_or_else(|| self.begin(Activity::OriginWait));
            let chunk = body.poll_next_unpin(cx);
            wait = chunk.is_pending().then_some(span);
            chunk
        });
        chunks.boxed()
    }

    pub(super) fn shift(&self, from: Option<Activity>, to: Option<Activity>) {
        if from != to {
            self.sheets().iter().for_each(|sheet| sheet.shift(from, to));
        }
    }

    fn sheets(&self) -> [&Timesheet; 2] {
        [&self.cache, self.account.timesheet()]
    }
}

/// An [`Activity`] that is under way.
#[derive(Debug)]
#[must_use]
pub struct Span {
    meter: Meter,
    activity: Activity,
}

impl Drop for Span {
    fn drop(&mut self) {
        self.meter.shift(Some(self.activity), None);
    }
}

/// A [`jobs::Check`] on both sheets.
#[derive(Debug)]
#[must_use]
pub struct Check([jobs::Check; 2]);

impl Check {
    /// Ends the wait with the news that the file is unchanged.
    pub fn confirm(self) {
        self.0.into_iter().for_each(jobs::Check::confirm);
    }
}
