//! The tier's requests as commands.
//!
//! Blocks go through plain commands, since a script would copy them. Only leases need scripts.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::cluster_async::ClusterConnection;
use redis::{Cmd, FromRedisValue, Pipeline, RedisError, RedisResult, Value, cmd};
use tokio::sync::Notify;

use crate::shared::store::{Bid, Fault, Name, Reply, Status, Store};

/// An entry is a hash of two fields. As one value, a block of a power of two and its head would spill into the
/// next size class of the server's allocator, which is a quarter larger.
const FIELDS: [&str; 2] = ["front", "back"];

/// How much shorter than the block the front is, which leaves room for the server's own head of a string.
const SLACK: usize = 64;

/// -1 if there is no entry. A replica refuses to prolong one, and a key of another type has no fields.
const LENGTH: &str = "
if redis.call('EXISTS', KEYS[1]) == 0 then return -1 end
redis.pcall('PEXPIRE', KEYS[1], ARGV[1])
local front = redis.pcall('HSTRLEN', KEYS[1], ARGV[2])
if type(front) ~= 'number' then return 0 end
return front + redis.call('HSTRLEN', KEYS[1], ARGV[3])";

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
local lease = redis.pcall('GET', KEYS[1])
if lease ~= ARGV[1] and lease ~= ARGV[1] .. '+' then return 0 end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return #lease - #ARGV[1]";

/// A server that answers so still gives what it has.
const NO_WRITES: [&str; 4] = ["OOM", "READONLY", "MISCONF", "NOREPLICAS"];

/// What is left when a cluster's client gives up on a slot that is moving. Until it has moved, neither server
/// runs a command that names a block and its lease unless it has both.
const SLOT_MOVES: [&str; 3] = ["TRYAGAIN", "ASK", "MOVED"];

pub(super) enum Wire {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// What a connection needs to know of the hosts that it was chosen from.
pub(super) trait Hosts: Send + Sync {
    /// What went wrong and what to do, on one line and without the password, which a server may echo.
    fn explain(&self, error: &RedisError) -> String;

    /// Ends once any host is a primary.
    fn until_primary(self: Arc<Self>) -> BoxFuture<'static, ()>;
}

pub(super) struct Commands {
    wire: Wire,
    hosts: Arc<dyn Hosts>,
    /// Told when a single server refuses a write for being a replica.
    met_replica: Notify,
}

impl Commands {
    pub(super) fn new(wire: Wire, hosts: Arc<dyn Hosts>) -> Self {
        Self { wire, hosts, met_replica: Notify::new() }
    }

    /// Found out with a write that changes nothing, since `ROLE` would need a permission of its own.
    pub(super) async fn is_replica(&self) -> RedisResult<bool> {
        if self.is_cluster() {
            return Ok(false);
        }
        match self.send::<Value>(cmd("DEL").arg(lease_key(Name(0)))).await {
            Err(error) if error.code().is_none() => Err(error),
            reply => Ok(reply.is_err_and(|error| has_code(&error, &["READONLY"]))),
        }
    }

    fn is_cluster(&self) -> bool {
        matches!(self.wire, Wire::Cluster(_))
    }

    /// Fails unless we may read blocks and run scripts. It writes nothing.
    pub(super) async fn check_access(&self) -> RedisResult<()> {
        self.send::<Value>(cmd("HSTRLEN").arg(block_key(Name(0))).arg(FIELDS[0])).await?;
        self.send::<Value>(cmd("HMGET").arg(block_key(Name(0))).arg(&FIELDS)).await?;
        self.script(RENEW, &[lease_key(Name(0))], 0, Duration::ZERO).await.map(drop)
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
    async fn script(&self, script: &str, keys: &[String], holder: u64, life: Duration) -> RedisResult<i64> {
        let mut command = cmd("EVAL");
        command.arg(script).arg(keys.len()).arg(keys);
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
        request.map(|reply| reply.map_err(|error| self.fault(&error))).boxed()
    }

    fn fault(&self, error: &RedisError) -> Fault {
        if !self.is_cluster() && has_code(error, &["READONLY"]) {
            self.met_replica.notify_one();
        }
        if has_code(error, &NO_WRITES) || (self.is_cluster() && has_code(error, &SLOT_MOVES)) {
            Fault::Refused
        } else {
            Fault::Failed(self.hosts.explain(error))
        }
    }
}

impl Store for Commands {
    fn status(&self) -> Reply<'_, Status> {
        self.reply(async { Ok(status(&self.memory().await?, self.is_cluster())) })
    }

    /// A primary that is demoted keeps its connections open.
    fn superseded(&self) -> BoxFuture<'_, String> {
        Box::pin(async {
            self.met_replica.notified().await;
            Arc::clone(&self.hosts).until_primary().await;
            "the server has been a replica, and now a primary answers".into()
        })
    }

    fn length(&self, name: Name, life: Duration) -> Reply<'_, Option<u64>> {
        self.reply(async move {
            let mut command = cmd("EVAL");
            command.arg(LENGTH).arg(1).arg(block_key(name)).arg(life.as_millis() as u64).arg(&FIELDS);
            Ok(u64::try_from(self.send::<i64>(&command).await?).ok())
        })
    }

    fn get(&self, name: Name) -> Reply<'_, Option<Vec<u8>>> {
        self.reply(async move {
            match self.send(cmd("HMGET").arg(block_key(name)).arg(&FIELDS)).await {
                Ok(fields) => Ok(join(fields)),
                Err(error) if has_code(&error, &["WRONGTYPE"]) => Ok(Some(Vec::new())),
                Err(error) => Err(error),
            }
        })
    }

    fn put<'a>(&'a self, name: Name, parts: [&'a [u8]; 2], life: Duration) -> Reply<'a, ()> {
        self.reply(async move {
            // One transaction, so that no entry is ever without an end of life.
            let mut commands = redis::pipe();
            commands.atomic().cmd("DEL").arg(block_key(name)).arg(lease_key(name));
            commands.add_command(store(name, parts));
            self.send_all(commands.cmd("PEXPIRE").arg(block_key(name)).arg(life.as_millis() as u64)).await
        })
    }

    fn remove(&self, name: Name) -> Reply<'_, ()> {
        self.reply(async move { self.send(cmd("DEL").arg(block_key(name))).await })
    }

    fn acquire(&self, name: Name, holder: u64, life: Duration) -> Reply<'_, Bid> {
        self.reply(async move {
            Ok(match self.script(ACQUIRE, &[block_key(name), lease_key(name)], holder, life).await? {
                0 => Bid::Granted,
                1 => Bid::Held,
                _ => Bid::Stored,
            })
        })
    }

    fn renew(&self, name: Name, holder: u64, life: Duration) -> Reply<'_, bool> {
        self.reply(async move { Ok(self.script(RENEW, &[lease_key(name)], holder, life).await? == 1) })
    }
}

fn store(name: Name, [head, bytes]: [&[u8]; 2]) -> Cmd {
    let entry = [head, bytes].concat();
    let (front, back) = entry.split_at(bytes.len().saturating_sub(SLACK));
    cmd("HSET").arg(block_key(name)).arg(FIELDS[0]).arg(front).arg(FIELDS[1]).arg(back).take()
}

/// The entry in the values of [`FIELDS`], unless both are missing.
fn join(fields: Value) -> Option<Vec<u8>> {
    let Value::Array(fields) = fields else { return None };
    let parts = fields.into_iter().filter_map(|field| match field {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    });
    parts.reduce(|mut entry, part| {
        entry.reserve_exact(part.len());
        entry.extend(part);
        entry
    })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::shared::format as fixture;

    #[test]
    fn the_first_format_has_its_key_and_fields() {
        let [front, back] = fixture::FIELDS;
        let entry = join(Value::Array(fixture::FIELDS.map(|field| Value::BulkString(field.into())).into()));
        let entry = entry.unwrap();
        assert_eq!(entry, [front, back].concat());
        let written = store(fixture::name(), entry.split_at(entry.len() - fixture::data().len()).into());
        let expected = cmd("HSET").arg(fixture::KEY).arg("front").arg(front).arg("back").arg(back).take();
        assert_eq!(written.get_packed_command(), expected.get_packed_command());
        assert_eq!(join(Value::Array(vec![Value::Nil, Value::Nil])), None);
    }
}
