//! An HTTP client that sends exactly the headers it is given, `Host` included.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// A whole reply.
#[derive(Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The body, as text.
    pub body: String,
    head: String,
}

impl Reply {
    /// The value of the header whose lower-case name is `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The body, as JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The sum of a metric's series, in a reply from `/metrics`.
    pub fn metric(&self, name: &str) -> f64 {
        let series = self.body.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }
}

/// A plain GET.
pub fn get(address: SocketAddr, path: &str) -> Reply {
    request(address, &format!("GET {path}"), &[], "")
}

/// Sends `line`, such as `POST /path`, with `headers`, such as `Host: localhost`, and `body`.
pub fn request(address: SocketAddr, line: &str, headers: &[&str], body: &str) -> Reply {
    // HTTP/1.0 rules out chunked replies, and closes the connection after one.
    let mut text = format!("{line} HTTP/1.0\r\nContent-Length: {}\r\n", body.len());
    if !headers.iter().any(|header| header.starts_with("Host:")) {
        text += &format!("Host: {address}\r\n");
    }
    text.extend(headers.iter().flat_map(|header| [header, "\r\n"]).chain(["\r\n", body]));

    let mut stream = TcpStream::connect(address).expect("the server listens");
    stream.set_read_timeout(Some(Duration::from_secs(60))).expect("the timeout is valid");
    // A server may refuse a request, and hang up, before it has taken all of it.
    let _ = stream.write_all(text.as_bytes());
    let mut reply = String::new();
    let _ = stream.read_to_string(&mut reply);

    let (head, body) = reply.split_once("\r\n\r\n").expect("the server replies");
    let status = head.split(' ').nth(1).and_then(|code| code.parse().ok()).expect("a reply has a status");
    Reply { status, body: body.into(), head: head.into() }
}
