//! The caches that are compared, behind one interface.

use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Result, anyhow};
use serde_json::json;

use crate::origin::{self, ACCESS_KEY, BUCKET, Object, REGION, SECRET_KEY};
use crate::process::{Process, Worker};
use crate::server::Server;

const READERS: usize = 4;
const FSSPEC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/epochs/fsspec_reader.py");

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Weir,
    Nginx,
    Rclone,
    /// With the name of its protocol.
    Fsspec(&'static str),
}

pub(super) enum Cache {
    Server(Server),
    Library(Worker),
}

impl Kind {
    pub(super) fn name(self) -> String {
        match self {
            Self::Weir => "Ours".into(),
            Self::Nginx => "nginx".into(),
            Self::Rclone => "rclone".into(),
            Self::Fsspec(protocol) => format!("fsspec `{protocol}`"),
        }
    }

    pub(super) fn has_size_limit(self) -> bool {
        !matches!(self, Self::Fsspec(_))
    }

    /// Starts with whatever `home/cache` holds, and may keep `disk` bytes there.
    pub(super) fn start(self, endpoint: &str, home: &Path, disk: u64) -> Result<Cache> {
        let folder = home.join("cache");
        Ok(match self {
            Self::Weir => {
                let (folder, disk) =
                    (format!("--cache-dir={}", folder.display()), format!("--cache-disk={disk}"));
                Cache::Server(Server::weir(endpoint, &["--cache-memory=64MiB", &folder, &disk])?)
            }
            Self::Nginx => Cache::Server(Server::nginx(endpoint, home, disk, "")?),
            Self::Rclone => Cache::Server(Server::rclone(endpoint, home, disk)?),
            Self::Fsspec(protocol) => {
                let mut command = Command::new("python3");
                command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
                command.env("AWS_EC2_METADATA_DISABLED", "true");
                command.args([FSSPEC, protocol, endpoint, ACCESS_KEY, SECRET_KEY]).arg(folder);
                command.arg(READERS.to_string()).env("HOME", home).env("AWS_DEFAULT_REGION", REGION);
                Cache::Library(Worker::spawn(&mut command)?.0)
            }
        })
    }
}

impl Cache {
    pub(super) fn process(&self) -> &Process {
        match self {
            Self::Server(server) => &server.process,
            Self::Library(worker) => worker.process(),
        }
    }

    /// Has several readers go through `files`, and check them.
    pub(super) fn epoch(&mut self, files: &[(String, Object)]) -> Result<()> {
        match self {
            Self::Server(server) => {
                let read = |first| -> Result<()> {
                    let (mut connection, mut buffer) = (server.connect()?, vec![0; 1 << 20]);
                    let mut share = files.iter().skip(first).step_by(READERS);
                    share.try_for_each(|(key, object)| {
                        object.read_from(&mut connection.get(key, None)?, &mut buffer)
                    })
                };
                thread::scope(|scope| {
                    let readers: Vec<_> =
                        (0..READERS).map(|first| scope.spawn(move || read(first))).collect();
                    readers
                        .into_iter()
                        .try_for_each(|reader| reader.join().map_err(|_| anyhow!("a reader died"))?)
                })
            }
            Self::Library(worker) => {
                let files = files.iter().map(|(key, Object { size, shift })| {
                    let [head, tail] = [*shift, shift + size - 16].map(|at| origin::content(at..at + 16));
                    json!([format!("{BUCKET}/{key}"), head, tail, size])
                });
                worker.ask(&json!(["epoch", files.collect::<Vec<_>>()]).to_string()).map(drop)
            }
        }
    }

    /// The first `length` bytes of a file, unchecked.
    pub(super) fn read(&mut self, key: &str, length: u64) -> Result<Vec<u8>> {
        match self {
            Self::Server(server) => {
                let mut bytes = vec![0; length as usize];
                server.connect()?.get(key, Some(0..length))?.read_exact(&mut bytes)?;
                Ok(bytes)
            }
            Self::Library(worker) => {
                let copy = tempfile::NamedTempFile::new()?;
                worker.ask(&json!(["copy", format!("{BUCKET}/{key}"), length, copy.path()]).to_string())?;
                Ok(fs::read(copy)?)
            }
        }
    }
}
