//! A MinIO on loopback.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::origin::{ACCESS_KEY, BUCKET, SECRET_KEY};
use crate::process::{Process, wait_until};

pub(crate) struct Minio {
    pub(crate) endpoint: String,
    _process: Process,
}

impl Minio {
    /// Starts with an empty bucket. For a moment it may still answer 503, which clients retry.
    pub(crate) fn start(folder: &Path) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        std::fs::create_dir_all(folder.join("data").join(BUCKET))?;
        let mut command = Command::new("minio");
        command.args(["server", "--quiet", "--address", &address.to_string()]).arg(folder.join("data"));
        command.env("HOME", folder).stdout(Stdio::null());
        command.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
        command.envs(["MINIO_BROWSER", "MINIO_CALLHOME_ENABLE", "MINIO_UPDATE"].map(|name| (name, "off")));
        let process = Process::start(&mut command).context("scripts/install-tools provides MinIO")?;
        wait_until("MinIO", || TcpStream::connect(address).is_ok())?;
        Ok(Self { endpoint: format!("http://{address}"), _process: process })
    }
}
