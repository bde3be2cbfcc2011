//! One machine of the fleet: a `weir serve`, and a job that reads through it.

use anyhow::Result;

use crate::origin::Object;
use crate::server::Server;

pub(super) struct Node(Server);

impl Node {
    pub(super) fn start(endpoint: &str, shared_cache: &str) -> Result<Self> {
        Server::weir(endpoint, &["--shared-cache", shared_cache]).map(Self)
    }

    /// Gets each file in turn over one connection, and checks it.
    pub(super) fn read(&self, mut files: impl Iterator<Item = (String, Object)>) -> Result<()> {
        let (mut connection, mut buffer) = (self.0.connect()?, vec![0; 1 << 20]);
        files.try_for_each(|(key, object)| object.read_from(&mut connection.get(&key, None)?, &mut buffer))
    }
}
