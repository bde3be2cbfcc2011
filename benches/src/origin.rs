//! A read-only S3 endpoint on loopback, with a latency and a speed cap for each connection.
//!
//! Its files are cut from one small pattern and its listings are computed, so it costs little but the
//! kernel's copy. It holds [`LARGE`], [`MEDIUM`], and [`SMALL_FILES`] files named by [`small_key`].

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub(crate) const ACCESS_KEY: &str = "benchkey";
pub(crate) const SECRET_KEY: &str = "benchsecret";
pub(crate) const BUCKET: &str = "bucket";
pub(crate) const LARGE: &str = "large";
pub(crate) const LARGE_SIZE: u64 = 1 << 30;
pub(crate) const MEDIUM: &str = "medium";
/// Well above the processor's caches.
pub(crate) const MEDIUM_SIZE: u64 = 256 << 20;
pub(crate) const SMALL_FILES: usize = 100_000;
pub(crate) const SMALL_SIZE: u64 = 1 << 10;

const LATENCY: Duration = Duration::from_millis(30);
const BYTES_PER_SECOND: f64 = 50e6;
const ETAG: &str = "\"0123456789abcdef0123456789abcdef\"";
/// A prime, so that no two blocks of a file are alike.
const PERIOD: u64 = 262_139;

/// The bytes that any file has at the start of `range`, up to a period of them.
pub(crate) fn content(range: Range<u64>) -> &'static [u8] {
    static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut period = vec![0; PERIOD as usize];
        fastrand::Rng::with_seed(1).fill(&mut period);
        period.repeat(2)
    });
    &PATTERN[(range.start % PERIOD) as usize..][..PERIOD.min(range.end - range.start) as usize]
}

/// All the bytes of `range`, piece by piece.
pub(crate) fn pieces(range: Range<u64>) -> impl Iterator<Item = &'static [u8]> {
    range.clone().step_by(PERIOD as usize).map(move |start| content(start..range.end))
}

pub(crate) fn small_key(index: usize) -> String {
    format!("small/{index:06}")
}

/// Serves until the program ends.
pub(crate) struct Origin {
    pub(crate) endpoint: String,
    is_slow: Arc<AtomicBool>,
}

impl Origin {
    pub(crate) fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let origin = Self { endpoint: format!("http://{}", listener.local_addr()?), is_slow: Arc::default() };
        let is_slow = Arc::clone(&origin.is_slow);
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let is_slow = Arc::clone(&is_slow);
                // Clients hang up when they like, and report for themselves what went wrong.
                thread::spawn(move || converse(&connection, &is_slow).ok());
            }
        });
        Ok(origin)
    }

    /// Turns the latency and the cap on or off. They start off, so that caches can be filled quickly.
    pub(crate) fn set_slow(&self, is_slow: bool) {
        self.is_slow.store(is_slow, Relaxed);
    }
}

fn converse(mut connection: &TcpStream, is_slow: &AtomicBool) -> Result<()> {
    connection.set_nodelay(true)?;
    let mut lines = BufReader::new(connection).lines().map_while(Result::ok);
    while let Some(first) = lines.next() {
        let headers: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let (method, rest) = first.split_once(" /").context("no method")?;
        let target = rest.trim_end_matches(" HTTP/1.1");
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let key = path.trim_start_matches(BUCKET).trim_start_matches('/');
        let is_slow = is_slow.load(Relaxed);
        if is_slow {
            thread::sleep(LATENCY);
        }
        if key.is_empty() {
            let page = listing(&url::form_urlencoded::parse(query.as_bytes()).into_owned().collect())?;
            let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{page}", page.len());
            connection.write_all(reply.as_bytes())?;
            continue;
        }
        let (head, range) =
            file_reply(key, headers.iter().find_map(|line| line.strip_prefix("range: bytes=")))?;
        connection.write_all(head.as_bytes())?;
        let (mut due, body) = (Instant::now(), if method == "HEAD" { 0..0 } else { range });
        for piece in pieces(body) {
            if is_slow {
                due += Duration::from_secs_f64(piece.len() as f64 / BYTES_PER_SECOND);
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            connection.write_all(piece)?;
        }
    }
    Ok(())
}

/// The head of the reply, and which bytes follow it.
fn file_reply(key: &str, range: Option<&str>) -> Result<(String, Range<u64>)> {
    let size = match key {
        LARGE => LARGE_SIZE,
        MEDIUM => MEDIUM_SIZE,
        _ => SMALL_SIZE,
    };
    let (status, range) = match range.and_then(|range| range.split_once('-')) {
        Some((first, last)) => {
            let range = first.parse()?..last.parse().map_or(size, |last: u64| size.min(last + 1));
            (format!("206 OK\r\nContent-Range: bytes {first}-{}/{size}", range.end - 1), range)
        }
        None => ("200 OK".to_owned(), 0..size),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nETag: {ETAG}\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
         Content-Length: {}\r\n\r\n",
        range.end.checked_sub(range.start).context("the range starts past the end")?
    );
    Ok((head, range))
}

/// A page of the small files.
fn listing(query: &HashMap<String, String>) -> Result<String> {
    static KEYS: LazyLock<Vec<String>> = LazyLock::new(|| (0..SMALL_FILES).map(small_key).collect());
    let prefix = query.get("prefix").map_or("", String::as_str);
    let after = query.get("continuation-token").or(query.get("start-after")).map_or("", String::as_str);
    let limit = query.get("max-keys").map_or(Ok(1000), |text| text.parse())?.min(1000);
    let first = KEYS.partition_point(|key| key.as_str() < prefix || key.as_str() <= after);
    let mut keys = KEYS[first..].iter().take_while(|key| key.starts_with(prefix));
    let (mut page, mut last) = (String::from("<ListBucketResult>"), "");
    for key in keys.by_ref().take(limit) {
        last = key;
        page += &format!(
            "<Contents><Key>{key}</Key><LastModified>2026-01-01T00:00:00.000Z</LastModified>\
             <ETag>{ETAG}</ETag><Size>{SMALL_SIZE}</Size></Contents>"
        );
    }
    if keys.next().is_some() {
        page +=
            &format!("<IsTruncated>true</IsTruncated><NextContinuationToken>{last}</NextContinuationToken>");
    }
    Ok(page + "</ListBucketResult>")
}
