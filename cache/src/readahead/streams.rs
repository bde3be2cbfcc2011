//! Recognizing a sequential reader across its separate requests.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::window::Window;
use crate::key::FileKey;

const SETS: usize = 256;
const WAYS: usize = 32;

/// A request is sequential when it is the third in a row. Random reads of a small file often make two.
const STREAK: u8 = 3;

/// How many places of one file are watched for a streak, which bounds the chance of a false one.
const CANDIDATES: usize = 4;

/// A stream has ended once its set has seen this many requests that belong to none.
const MAX_GAP: u64 = 128;

#[derive(Debug)]
pub(crate) struct Streams(Box<[Mutex<Set>]>);

#[derive(Debug, Default)]
struct Set {
    strays: u64,
    /// The most recent last.
    streams: Vec<Stream>,
}

#[derive(Debug)]
struct Stream {
    file: u64,
    next: u64,
    streak: u8,
    /// Where its first request began.
    start: u64,
    /// The set's `strays` at the stream's last request.
    strays: u64,
    window: Option<Arc<Mutex<Window>>>,
}

impl Default for Streams {
    fn default() -> Self {
        Self((0..SETS).map(|_| Mutex::default()).collect())
    }
}

impl Streams {
    /// Notes a request, and returns the window of the sequential reader that it continues.
    pub(crate) fn follow(
        &self,
        file: &FileKey,
        range: &Range<u64>,
        block_size: u64,
    ) -> Option<Arc<Mutex<Window>>> {
        let (length, is_last) = (range.end - range.start, range.end == file.size());
        if length == 0 || length == file.size() {
            return None;
        }
        let id = file.fingerprint();
        let mut set = self.0[id as usize % SETS].lock();
        let Set { strays, streams } = &mut *set;
        streams.retain(|stream| *strays - stream.strays <= MAX_GAP);

        let continued = streams.iter().position(|stream| stream.file == id && stream.is_continued_by(range));
        let (streak, start, mut window) = continued
            .map(|at| streams.remove(at))
            .map_or((1, range.start, None), |old| (old.streak.saturating_add(1), old.start, old.window));
        match &window {
            Some(window) => window.lock().note_requests(1, length),
            None if streak >= STREAK => {
                let mut new = Window::for_stream(2 * length.max(block_size));
                new.note_requests(streak.into(), range.end - start);
                window = Some(Arc::new(Mutex::new(new)));
            }
            None => {}
        }
        *strays += u64::from(window.is_none());
        if !is_last {
            let candidates =
                || (0..streams.len()).filter(|&at| streams[at].file == id && streams[at].window.is_none());
            // Not the oldest, or more readers than candidates, taking turns, would all push each other out.
            let any = (strays.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize % CANDIDATES;
            let crowded =
                candidates().nth(any).filter(|_| window.is_none() && candidates().count() >= CANDIDATES);
            if let Some(at) = crowded.or((streams.len() >= WAYS).then_some(0)) {
                streams.remove(at);
            }
            streams.push(Stream {
                file: id,
                next: range.end,
                streak,
                start,
                strays: *strays,
                window: window.clone(),
            });
        }
        window
    }
}

impl Stream {
    /// Once it is known to be sequential, a reader may skip or repeat a little, as parallel requests do.
    fn is_continued_by(&self, range: &Range<u64>) -> bool {
        let slack = if self.window.is_some() { range.end - range.start } else { 0 };
        range.end > self.next && range.start.abs_diff(self.next) <= slack
    }
}
