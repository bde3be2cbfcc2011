//! A read-only S3 endpoint on loopback, with a latency and a speed cap for each connection.
//!
//! Its [`files`] are computed, so it costs little but the kernel's copy.

mod files;

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::{Bound, Range};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub(crate) use files::*;

pub(crate) const ACCESS_KEY: &str = "benchkey";
pub(crate) const SECRET_KEY: &str = "benchsecret";
pub(crate) const BUCKET: &str = "bucket";
pub(crate) const REGION: &str = "us-east-1";

const LATENCY: Duration = Duration::from_millis(30);
const BYTES_PER_SECOND: f64 = 50e6;

pub(crate) fn url(key: &str) -> String {
    format!("s3://{BUCKET}/{key}")
}

/// The real command, which knows of no origin but `endpoint`.
pub(crate) fn weir(endpoint: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("weir"));
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.envs([("AWS_ENDPOINT_URL", endpoint), ("AWS_REGION", REGION)]);
    command.envs([("AWS_ACCESS_KEY_ID", ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)]);
    Ok(command)
}

/// One of rclone's commands on the bucket at `endpoint`, with its cache on.
pub(crate) fn rclone(endpoint: &str, words: &[&str]) -> Command {
    let mut command = Command::new("rclone");
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(words).args(["--config=", "--log-level=ERROR", "--read-only", "--vfs-cache-mode=full"]);
    // Without these it sends a HEAD for each file, to look for a time in the file's metadata.
    command.args(["--use-server-modtime", "--vfs-fast-fingerprint"]);
    command.args(["--s3-provider=Other", "--s3-list-version=2", "--s3-endpoint", endpoint]);
    command.args(["--s3-access-key-id", ACCESS_KEY, "--s3-secret-access-key", SECRET_KEY]);
    command.args(["--s3-region", REGION, &format!(":s3:{BUCKET}")]);
    command
}

/// Serves until the program ends.
pub(crate) struct Origin {
    pub(crate) endpoint: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    objects: RwLock<BTreeMap<String, Object>>,
    is_slow: AtomicBool,
    requests: AtomicU64,
    bytes: AtomicU64,
}

#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub(crate) requests: u64,
    /// The bytes of files that were sent, without heads and listings.
    pub(crate) bytes: u64,
}

impl Origin {
    pub(crate) fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let state = Arc::new(State { objects: RwLock::new(files::all()), ..State::default() });
        let origin = Self { endpoint: format!("http://{}", listener.local_addr()?), state: state.clone() };
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                // Clients hang up when they like, and report for themselves what went wrong.
                thread::spawn(move || converse(&connection, &state).ok());
            }
        });
        Ok(origin)
    }

    /// Turns the latency and the cap on or off. They start off, so that caches can be filled quickly.
    pub(crate) fn set_slow(&self, is_slow: bool) {
        self.state.is_slow.store(is_slow, Relaxed);
    }

    /// As on S3, replies that have begun go on with the version that they have.
    pub(crate) fn put(&self, key: &str, object: Object) {
        self.state.objects.write().unwrap_or_else(PoisonError::into_inner).insert(key.to_owned(), object);
    }

    /// What was served since the last call.
    pub(crate) fn take_traffic(&self) -> Traffic {
        Traffic { requests: self.state.requests.swap(0, Relaxed), bytes: self.state.bytes.swap(0, Relaxed) }
    }
}

fn converse(mut connection: &TcpStream, state: &State) -> Result<()> {
    connection.set_nodelay(true)?;
    let mut lines = BufReader::new(connection).lines().map_while(Result::ok);
    while let Some(first) = lines.next() {
        let headers: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let header = |wanted: &str| {
            let mut fields = headers.iter().filter_map(|line| line.split_once(": "));
            fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
        };
        let (method, rest) = first.split_once(" /").context("no method")?;
        let target = rest.trim_end_matches(" HTTP/1.1");
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let key = path.trim_start_matches(BUCKET).trim_start_matches('/');
        if path == "traffic" {
            // For suites in Python, which cannot call `take_traffic`.
            let bytes = state.bytes.swap(0, Relaxed).to_string();
            connection.write_all(text_reply("200 OK", &bytes).as_bytes())?;
            continue;
        }
        state.requests.fetch_add(1, Relaxed);
        let is_slow = state.is_slow.load(Relaxed);
        if is_slow {
            thread::sleep(LATENCY);
        }
        let objects = state.objects.read().unwrap_or_else(PoisonError::into_inner);
        let (reply, body) = match objects.get(key) {
            Some(object) => file_reply(*object, header("range"), header("if-match"))?,
            None if key.is_empty() => {
                let query = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
                (text_reply("200 OK", &listing(&objects, &query)?), 0..0)
            }
            None => (text_reply("404 Not Found", ""), 0..0),
        };
        drop(objects);
        connection.write_all(reply.as_bytes())?;
        let mut due = Instant::now();
        for piece in pieces(if method == "HEAD" { 0..0 } else { body }) {
            if is_slow {
                due += Duration::from_secs_f64(piece.len() as f64 / BYTES_PER_SECOND);
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
            state.bytes.fetch_add(piece.len() as u64, Relaxed);
            connection.write_all(piece)?;
        }
    }
    Ok(())
}

fn text_reply(status: &str, text: &str) -> String {
    format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{text}", text.len())
}

/// The head of the reply, and which bytes of the pattern follow it.
fn file_reply(object: Object, range: Option<&str>, if_match: Option<&str>) -> Result<(String, Range<u64>)> {
    let (size, etag) = (object.size, object.etag());
    if if_match.is_some_and(|wanted| wanted.trim_matches('"') != etag.trim_matches('"')) {
        return Ok((text_reply("412 Precondition Failed", ""), 0..0));
    }
    let (status, range) = match range.and_then(|range| range.strip_prefix("bytes=")?.split_once('-')) {
        Some((first, last)) => {
            let range = first.parse()?..last.parse().map_or(size, |last: u64| size.min(last + 1));
            (format!("206 OK\r\nContent-Range: bytes {first}-{}/{size}", range.end - 1), range)
        }
        None => ("200 OK".to_owned(), 0..size),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nETag: {etag}\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
         Content-Length: {}\r\n\r\n",
        range.end.checked_sub(range.start).context("the range starts past the end")?
    );
    Ok((head, object.shift + range.start..object.shift + range.end))
}

/// A page of ListObjectsV2.
fn listing(objects: &BTreeMap<String, Object>, query: &HashMap<String, String>) -> Result<String> {
    let prefix = query.get("prefix").map_or("", String::as_str);
    let has_folders = query.get("delimiter").is_some_and(|delimiter| delimiter == "/");
    let limit = query.get("max-keys").map_or(Ok(1000), |text| text.parse())?.min(1000);
    let next = |after: &str| {
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        objects.range::<str, _>((start, Bound::Unbounded)).next().filter(|(key, _)| key.starts_with(prefix))
    };
    let mut after = query.get("continuation-token").or(query.get("start-after")).cloned().unwrap_or_default();
    let (mut files, mut folders) = (String::new(), String::new());
    for _ in 0..limit {
        let Some((key, object)) = next(&after) else { break };
        if let Some(slash) = key[prefix.len()..].find('/').filter(|_| has_folders) {
            let folder = &key[..=prefix.len() + slash];
            folders += &format!("<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>");
            // No key here has a character that sorts after the tilde.
            after = format!("{folder}~");
        } else {
            files += &format!(
                "<Contents><Key>{key}</Key><LastModified>2026-01-01T00:00:00.000Z</LastModified>\
                 <ETag>{}</ETag><Size>{}</Size></Contents>",
                object.etag(),
                object.size
            );
            after.clone_from(key);
        }
    }
    let more = match next(&after) {
        Some(_) => {
            format!("<IsTruncated>true</IsTruncated><NextContinuationToken>{after}</NextContinuationToken>")
        }
        None => "<IsTruncated>false</IsTruncated>".to_owned(),
    };
    Ok(format!("<ListBucketResult>{files}{folders}{more}</ListBucketResult>"))
}
