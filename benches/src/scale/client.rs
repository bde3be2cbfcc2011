//! The least of an HTTP client, so that a million requests cost little beside their answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::rig::file;
use crate::origin::BUCKET;

pub(super) struct Connection(BufReader<TcpStream>);

impl Connection {
    pub(super) fn open(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub(super) fn text(&mut self, target: &str) -> Result<String> {
        self.ask(target)?;
        let mut body = vec![0; self.read_head()?.try_into()?];
        self.0.read_exact(&mut body)?;
        Ok(String::from_utf8(body)?)
    }

    fn ask(&mut self, target: &str) -> Result<()> {
        let request = format!("GET /{BUCKET}/{target} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n");
        Ok(self.0.get_mut().write_all(request.as_bytes())?)
    }

    /// The length of the body.
    fn read_head(&mut self) -> Result<u64> {
        let (mut lines, mut length) = ((&mut self.0).lines(), None);
        let status = lines.next().context("the connection was closed")??;
        ensure!(status.starts_with("HTTP/1.1 200"), "the reply was {status}");
        for line in lines {
            match line?.split_once(": ") {
                Some((name, value)) if name.eq_ignore_ascii_case("content-length") => {
                    length = Some(value.parse()?);
                }
                Some(_) => {}
                None => break,
            }
        }
        length.context("the reply has no length")
    }
}

/// Reads and checks the files at `indices`, with a request under way on each of `connections`.
pub(super) fn read_files(
    address: &str,
    connections: u64,
    (prefix, size): (&str, u64),
    mut indices: impl Iterator<Item = u64>,
) -> Result<()> {
    let mut connections: Vec<_> =
        (0..connections).map(|_| Connection::open(address)).collect::<Result<_>>()?;
    let mut buffer = vec![0; 256 << 10];
    loop {
        let round: Vec<_> = indices.by_ref().take(connections.len()).map(|index| file(index, size)).collect();
        if round.is_empty() {
            return Ok(());
        }
        for (connection, (name, _)) in connections.iter_mut().zip(&round) {
            connection.ask(&[prefix, name].concat())?;
        }
        for (connection, (name, object)) in connections.iter_mut().zip(&round) {
            ensure!(connection.read_head()? == size, "{name} has the wrong size");
            object.read_from(&mut connection.0, &mut buffer)?;
        }
    }
}
