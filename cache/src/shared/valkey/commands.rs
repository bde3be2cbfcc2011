//! The tier's requests as commands.
//!
//! Blocks go through plain commands, since a script would copy them. Only leases need scripts.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use redis::{Cmd, FromRedisValue, Pipeline, RedisError, RedisResult, Value, cmd};

use super::Fleet;
use crate::shared::store::{Bid, Fault, Name, Reply, Status, Store};

/// A lease holds its holder, and a `+` once another node has asked for it. One that would never run out is
/// none of ours, and is replaced.
const ACQUIRE: &str = "
if redis.call('EXISTS', KEYS[1]) == 1 then return 2 end
if redis.call('PTTL', KEYS[2]) < 0 then
  redis.call('SET', KEYS[2], ARGV[1], 'PX', ARGV[2])
  return 0
end
if redis.pcall('STRLEN', KEYS[2]) == #ARGV[1] then redis.pcall('APPEND', KEYS[2], '+') end
return 1";

const RENEW: &str = "
local lease = redis.pcall('GET', KEYS[2])
if lease ~= ARGV[1] and lease ~= ARGV[1] .. '+' then return 0 end
redis.call('PEXPIRE', KEYS[2], ARGV[2])
return #lease - #ARGV[1]";

pub(super) enum Wire {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

pub(super) struct Commands {
    pub(super) wire: Wire,
    pub(super) fleet: Arc<Fleet>,
}

impl Commands {
    /// Fails unless we may read blocks and run scripts. It writes nothing.
    pub(super) async fn check_access(&self) -> RedisResult<()> {
        self.send::<Value>(cmd("GETRANGE").arg(block_key(Name(0))).arg(0).arg(0)).await?;
        self.script(RENEW, Name(0), 0, Duration::ZERO).await.map(drop)
    }

    async fn send<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        match &self.wire {
            Wire::Single(server) => command.query_async(&mut server.clone()).await,
            Wire::Cluster(cluster) => command.query_async(&mut cluster.clone()).await,
        }
    }

    async fn send_all<T: FromRedisValue>(&self, commands: &Pipeline) -> RedisResult<T> {
        match &self.wire {
            Wire::Single(server) => commands.query_async(&mut server.clone()).await,
            Wire::Cluster(cluster) => commands.query_async(&mut cluster.clone()).await,
        }
    }

    /// The scripts are short, so they are sent whole, and a server that restarts has nothing to forget.
    async fn script(&self, script: &str, name: Name, holder: u64, life: Duration) -> RedisResult<i64> {
        let mut command = cmd("EVAL");
        command.arg(script).arg(2).arg(block_key(name)).arg(lease_key(name));
        self.send(command.arg(format!("{holder:016x}")).arg(life.as_millis() as u64)).await
    }

    /// The memory section of each primary's `INFO`. A user who may not ask gets none.
    async fn memory(&self) -> RedisResult<Vec<String>> {
        match self.send(cmd("INFO").arg("memory")).await {
            Ok(Value::Map(servers)) => servers.into_iter().map(|(_, info)| text(info)).collect(),
            Ok(info) => Ok(vec![text(info)?]),
            Err(error) if has_code(&error, &["NOPERM", "ERR"]) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    fn reply<'a, T>(&'a self, request: impl Future<Output = RedisResult<T>> + Send + 'a) -> Reply<'a, T> {
        let fault = |error| match has_code(&error, &["OOM", "READONLY", "MISCONF", "NOREPLICAS"]) {
            true => Fault::Refused,
            false => Fault::Failed(self.fleet.explain(&error)),
        };
        request.map(move |reply| reply.map_err(fault)).boxed()
    }
}

impl Store for Commands {
    fn status(&self) -> Reply<'_, Status> {
        self.reply(async { Ok(status(&self.memory().await?, matches!(self.wire, Wire::Cluster(_)))) })
    }

    fn get(&self, name: Name, limit: usize, life: Duration) -> Reply<'_, Option<Vec<u8>>> {
        self.reply(async move {
            let key = block_key(name);
            let (mut read, mut touch) = (cmd("GETRANGE"), cmd("EXPIRE"));
            let (bytes, exists) = futures::join!(
                self.send::<Value>(read.arg(&key).arg(0).arg(limit - 1)),
                self.send::<bool>(touch.arg(&key).arg(life.as_secs())),
            );
            match bytes {
                Ok(Value::BulkString(bytes)) if !bytes.is_empty() => Ok(Some(bytes)),
                // `GETRANGE` does not tell an empty value from none, and a block may have arrived since.
                Ok(_) if exists.unwrap_or(false) => {
                    Ok((self.send::<u64>(cmd("STRLEN").arg(&key)).await? == 0).then(Vec::new))
                }
                Ok(_) => Ok(None),
                Err(error) if has_code(&error, &["WRONGTYPE"]) => Ok(Some(Vec::new())),
                Err(error) => Err(error),
            }
        })
    }

    fn put<'a>(&'a self, name: Name, parts: [&'a [u8]; 2], life: Duration) -> Reply<'a, ()> {
        self.reply(async move {
            let mut commands = redis::pipe();
            commands.cmd("SET").arg(block_key(name)).arg(parts.concat()).arg("EX").arg(life.as_secs());
            self.send_all(commands.cmd("DEL").arg(lease_key(name))).await
        })
    }

    fn remove(&self, name: Name) -> Reply<'_, ()> {
        self.reply(async move { self.send(cmd("DEL").arg(block_key(name))).await })
    }

    fn acquire(&self, name: Name, holder: u64, life: Duration) -> Reply<'_, Bid> {
        self.reply(async move {
            Ok(match self.script(ACQUIRE, name, holder, life).await? {
                0 => Bid::Granted,
                1 => Bid::Held,
                _ => Bid::Stored,
            })
        })
    }

    fn renew(&self, name: Name, holder: u64, life: Duration) -> Reply<'_, bool> {
        self.reply(async move { Ok(self.script(RENEW, name, holder, life).await? == 1) })
    }
}

/// The braces put a block and its lease on one server of a cluster.
fn block_key(name: Name) -> String {
    format!("weir:b:{{{:032x}}}", name.0)
}

fn lease_key(name: Name) -> String {
    format!("weir:l:{{{:032x}}}", name.0)
}

/// Also where the error is that of a pipeline's command, or one that an older server's script passed on.
fn has_code(error: &RedisError, codes: &[&str]) -> bool {
    let errors = error.clone().into_server_errors().unwrap_or_default();
    codes.iter().any(|&code| {
        let passed_on = format!("-{code} ");
        error.code() == Some(code)
            || errors.iter().any(|(_, error)| error.code() == code)
            || error.detail().is_some_and(|detail| detail.contains(&passed_on))
    })
}

fn text(value: Value) -> RedisResult<String> {
    Ok(String::from_redis_value(value)?)
}

fn status(servers: &[String], is_cluster: bool) -> Status {
    let (mut status, mut is_limited) = (Status { is_cluster, ..Status::default() }, true);
    for info in servers {
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
        let (used, capacity) = (field("used_memory:").unwrap_or(0), field("maxmemory:").unwrap_or(0));
        status.used = status.used.saturating_add(used);
        status.capacity = status.capacity.saturating_add(capacity);
        is_limited &= capacity > 0;
        if capacity > 0 {
            status.fullness = status.fullness.max(used as f64 / capacity as f64);
        }
    }
    Status { capacity: if is_limited { status.capacity } else { 0 }, ..status }
}
