//! One machine of the fleet: a `weir serve`, and a job that reads through it.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Stdio;

use anyhow::{Result, ensure};

use crate::origin::{self, BUCKET, Object};
use crate::process::{Process, wait_until};

pub(super) struct Node {
    address: SocketAddr,
    _process: Process,
}

impl Node {
    pub(super) fn start(endpoint: &str, shared_cache: &str) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = origin::weir(endpoint)?;
        command.args(["serve", &origin::url(""), "--listen=127.0.0.1:0", "--shared-cache", shared_cache]);
        let process = Process::start(command.arg(format!("--s3-listen={address}")).stderr(Stdio::null()))?;
        wait_until("a node", || TcpStream::connect(address).is_ok())?;
        Ok(Self { address, _process: process })
    }

    /// Gets each file in turn over one connection, and checks it.
    pub(super) fn read(&self, files: impl Iterator<Item = (String, Object)>) -> Result<()> {
        let (mut connection, mut buffer) =
            (BufReader::new(TcpStream::connect(self.address)?), vec![0; 1 << 20]);
        for (key, object) in files {
            let request = format!("GET /{BUCKET}/{key} HTTP/1.1\r\nHost: {}\r\n\r\n", self.address);
            connection.get_mut().write_all(request.as_bytes())?;
            let lines = (&mut connection).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            ensure!(head.first().is_some_and(|line| line.ends_with("200 OK")), "{key} was refused: {head:?}");
            object.read_from(&mut connection, &mut buffer)?;
        }
        Ok(())
    }
}
