//! A web server on loopback that answers with a function.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

/// The head of a request.
#[derive(Debug, Clone)]
pub(crate) struct Head(Vec<String>);

impl Head {
    pub(crate) fn method(&self) -> &str {
        self.0[0].split(' ').next().unwrap()
    }

    pub(crate) fn target(&self) -> &str {
        self.0[0].split(' ').nth(1).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// An honest server's answer for a file that holds `data`.
    pub(crate) fn file(&self, headers: &str, data: &[u8]) -> Vec<u8> {
        let Some(range) = self.header("range") else { return reply(200, headers, data) };
        let (first, last) = range["bytes=".len()..].split_once('-').unwrap();
        let (first, size) = (first.parse::<usize>().unwrap(), data.len());
        if first >= size {
            return reply(416, &format!("Content-Range: bytes */{size}\r\n"), b"");
        }
        let last = last.parse::<usize>().unwrap().min(size - 1);
        reply(206, &format!("{headers}Content-Range: bytes {first}-{last}/{size}\r\n"), &data[first..=last])
    }
}

pub(crate) fn reply(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    reply_without_length(status, &format!("{headers}Content-Length: {}\r\n", body.len()), body)
}

pub(crate) fn reply_without_length(status: u16, headers: &str, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}\r\n").as_bytes(), body].concat()
}

pub(crate) struct Mock {
    pub(crate) url: String,
    heads: Arc<Mutex<Vec<Head>>>,
}

impl Mock {
    pub(crate) fn start(answer: impl Fn(&Head) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), heads: Arc::default() };
        let heads = Arc::clone(&mock.heads);
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let mut request = BufReader::new(&socket);
                let lines = request.by_ref().lines().map_while(Result::ok);
                let head = Head(lines.take_while(|line| !line.is_empty()).collect());
                let length = head.header("content-length").map_or(0, |length| length.parse().unwrap());
                if !head.0.is_empty() && request.read_exact(&mut vec![0; length]).is_ok() {
                    heads.lock().unwrap().push(head.clone());
                    socket.write_all(&answer(&head)).ok();
                }
            }
        });
        mock
    }

    pub(crate) fn heads(&self) -> Vec<Head> {
        self.heads.lock().unwrap().clone()
    }
}
