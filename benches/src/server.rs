//! The caches that answer HTTP in front of the origin, and a client for them.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::origin::{self, BUCKET};
use crate::process::{Process, wait_until};

/// Serves each file of the origin at `/bucket/KEY`, until it is dropped.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) process: Process,
}

impl Server {
    pub(crate) fn weir(endpoint: &str, flags: &[&str]) -> Result<Self> {
        let mut command = origin::weir(endpoint)?;
        command.args(["serve", &origin::url(""), "--listen=127.0.0.1:0"]).args(flags).stderr(Stdio::null());
        let address = free_address()?;
        Self::start("weir", command.arg(format!("--s3-listen={address}")), address)
    }

    /// Keeps up to `disk` bytes in `home/cache`. `extra` is added to the settings of `nginx.conf`.
    pub(crate) fn nginx(endpoint: &str, home: &Path, disk: u64, extra: &str) -> Result<Self> {
        let (address, path) = (free_address()?, home.join("nginx.conf"));
        let settings = include_str!("nginx.conf")
            .replace("@ORIGIN@", endpoint.trim_start_matches("http://"))
            .replace("@ADDRESS@", &address.to_string())
            .replace("@DISK@", &disk.to_string())
            .replace("@EXTRA@", extra);
        fs::write(&path, settings)?;
        // Under root, its workers are another user.
        fs::set_permissions(home, Permissions::from_mode(0o755))?;
        let mut command = Command::new("nginx");
        Self::start("nginx", command.args(["-e", "stderr", "-p"]).arg(home).arg("-c").arg(path), address)
    }

    /// Keeps about `disk` bytes in `home/cache`.
    pub(crate) fn rclone(endpoint: &str, home: &Path, disk: u64) -> Result<Self> {
        let (address, mut command) = (free_address()?, origin::rclone(endpoint, &["serve", "http"]));
        command.args([format!("--addr={address}"), format!("--baseurl=/{BUCKET}")]);
        command.args([&format!("--vfs-cache-max-size={disk}B"), "--vfs-cache-poll-interval=1s"]);
        command.arg("--cache-dir").arg(home.join("cache")).env("HOME", home);
        Self::start("rclone", &mut command, address)
    }

    fn start(name: &str, command: &mut Command, address: SocketAddr) -> Result<Self> {
        let server = Self { address, process: Process::start(command)? };
        wait_until(name, || TcpStream::connect(address).is_ok())?;
        Ok(server)
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        let stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(Connection(BufReader::new(stream)))
    }
}

impl Drop for Server {
    /// Killed outright, nginx would leave its workers behind.
    fn drop(&mut self) {
        self.process.terminate();
    }
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

pub(crate) struct Connection(BufReader<TcpStream>);

impl Connection {
    /// The body of a file, or of a range of it. It has to be read before the next is asked for.
    pub(crate) fn get(&mut self, key: &str, range: Option<Range<u64>>) -> Result<impl Read + '_> {
        let (header, status) = match range {
            Some(range) => (format!("Range: bytes={}-{}\r\n", range.start, range.end - 1), "HTTP/1.1 206"),
            None => (String::new(), "HTTP/1.1 200"),
        };
        let request = format!("GET /{BUCKET}/{key} HTTP/1.1\r\nHost: 127.0.0.1\r\n{header}\r\n");
        self.0.get_mut().write_all(request.as_bytes())?;
        let lines = (&mut self.0).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        ensure!(head.first().is_some_and(|line| line.starts_with(status)), "{key} was refused: {head:?}");
        let mut fields = head.iter().filter_map(|line| line.split_once(": "));
        let length = fields.find(|(name, _)| name.eq_ignore_ascii_case("content-length"));
        Ok((&mut self.0).take(length.context("a reply has no length")?.1.parse()?))
    }
}
