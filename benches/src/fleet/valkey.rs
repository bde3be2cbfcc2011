//! A Valkey on loopback, and what it says of its own work.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::process::{Process, wait_until};

pub(super) struct Valkey {
    address: SocketAddr,
    _process: Process,
}

/// Totals since the server started.
pub(super) struct Usage {
    pub(super) cpu_seconds: f64,
    /// Those that scripts run are included.
    pub(super) commands: f64,
    /// What counts against `maxmemory`.
    pub(super) memory: f64,
}

impl Valkey {
    /// Starts empty, with no limit on its memory.
    pub(super) fn start() -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new("valkey-server");
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        let process =
            Process::start(command.stdout(Stdio::null())).context("scripts/install-tools provides Valkey")?;
        wait_until("Valkey", || TcpStream::connect(address).is_ok())?;
        Ok(Self { address, _process: process })
    }

    pub(super) fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub(super) fn usage(&self) -> Result<Usage> {
        let mut connection = TcpStream::connect(self.address)?;
        connection.write_all(b"INFO\r\nQUIT\r\n")?;
        let lines: Vec<_> = BufReader::new(connection).lines().collect::<Result<_, _>>()?;
        let field = |name: &str| -> Result<f64> {
            let value = lines.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            Ok(value.with_context(|| format!("Valkey does not report {name}"))?.parse()?)
        };
        Ok(Usage {
            cpu_seconds: field("used_cpu_user")? + field("used_cpu_sys")?,
            commands: field("total_commands_processed")?,
            memory: field("used_memory")?,
        })
    }
}
