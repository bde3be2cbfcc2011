//! The endpoint from outside, through a client that sends exactly what it is told.

mod access;
mod listings;
mod objects;
mod overwrites;

use std::net::SocketAddr;
use std::sync::Arc;

use tensorweir_filesystem::{FileSystem, FileSystemBuilder, MemoryBackend};
use tensorweir_monitoring::Registry;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{S3Endpoint, S3EndpointBuilder};

/// An endpoint whose bucket `data` is the folder `root/` of `origin`. It ends with the test's runtime.
pub(super) struct Served {
    pub(super) origin: Arc<MemoryBackend>,
    pub(super) fs: FileSystem,
    pub(super) address: SocketAddr,
}

impl Served {
    pub(super) fn new() -> Self {
        Self::with(|fs| fs, |endpoint| endpoint)
    }

    pub(super) fn with(
        filesystem: impl FnOnce(FileSystemBuilder) -> FileSystemBuilder,
        endpoint: impl FnOnce(S3EndpointBuilder) -> S3EndpointBuilder,
    ) -> Self {
        let origin = Arc::new(MemoryBackend::new());
        let backend = origin.clone();
        let fs = FileSystem::builder().registry(Registry::new()).scheme("mem", move |_| Ok(backend.clone()));
        let fs = filesystem(fs.stat_ttl(std::time::Duration::MAX)).build().unwrap();
        let endpoint = endpoint(S3Endpoint::builder(fs.clone()).bucket("data", "mem://origin/root"));
        let endpoint = endpoint.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = endpoint.address();
        tokio::spawn(endpoint.serve(std::future::pending()));
        Self { origin, fs, address }
    }

    /// Stores an object of the bucket `data` behind the endpoint's back.
    pub(super) fn put(&self, key: &str, bytes: impl Into<bytes::Bytes>) {
        self.origin.insert(format!("root/{key}"), bytes);
    }

    pub(super) async fn get(&self, target: &str, headers: &[&str]) -> Answer {
        self.send(&format!("GET {target}"), headers, b"").await
    }

    /// Sends `line`, such as `PUT /data/a`, and reads the whole reply.
    pub(super) async fn send(&self, line: &str, headers: &[&str], body: &[u8]) -> Answer {
        Answer::read(self.begin(line, headers, body).await).await
    }

    /// `Host` and `Content-Length` are added unless they, or a transfer encoding, are among `headers`.
    pub(super) async fn begin(&self, line: &str, headers: &[&str], body: &[u8]) -> TcpStream {
        let has = |name: &str| headers.iter().any(|header| header.to_lowercase().starts_with(name));
        let mut head = format!("{line} HTTP/1.1\r\nConnection: close\r\n");
        if !has("host:") {
            head += &format!("Host: {}\r\n", self.address);
        }
        if !has("content-length:") && !has("transfer-encoding:") {
            head += &format!("Content-Length: {}\r\n", body.len());
        }
        head.extend(headers.iter().flat_map(|header| [header, "\r\n"]).chain(["\r\n"]));
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        // The endpoint may refuse a request, and hang up, before it has taken all of it.
        let _ = stream.write_all(&[head.as_bytes(), body].concat()).await;
        stream
    }
}

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) body: Vec<u8>,
    head: String,
}

impl Answer {
    pub(super) async fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        let _ = stream.read_to_end(&mut bytes).await;
        let end = bytes.windows(4).position(|window| window == b"\r\n\r\n").expect("the endpoint replies");
        let head = String::from_utf8(bytes[..end].to_vec()).unwrap();
        Self { status: head[9..12].parse().unwrap(), body: bytes.split_off(end + 4), head }
    }

    /// The value of the header whose lower-case name is `name`.
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub(super) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// What stands, still escaped, between each `<tag>` and the next `<`.
    pub(super) fn all(&self, tag: &str) -> Vec<&str> {
        self.text().split(&format!("<{tag}>")).skip(1).map(|rest| rest.split('<').next().unwrap()).collect()
    }

    /// The status and S3's error code.
    pub(super) fn fault(&self) -> (u16, &str) {
        (self.status, self.all("Code").first().copied().unwrap_or(""))
    }
}
