//! Finding a server or a cluster that lets us in.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use redis::cluster::ClusterClient;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    RedisConnectionInfo, RedisError, RedisResult, TlsCertificates,
};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio::time::{sleep, timeout};

use super::commands::{Commands, Hosts, Wire};
use super::settings::{Host, SharedCache, Target};
use crate::error::{Error, ErrorKind, Result};
use crate::shared::link::CONNECT_TIMEOUT;
use crate::shared::store::{Connector, Fault, Reply, Servers, Store};

/// How long one host may take to let us in.
const HOST_TIMEOUT: Duration = Duration::from_secs(1);

/// Enough to follow a slot that moves. A cluster that has lost a server is connected to anew.
const CLUSTER_RETRIES: u32 = 3;
const RETRY_WAIT_MILLIS: u64 = 50;

/// The pause between looks for a primary, while a replica is in use.
const SEARCH_PAUSE: Duration = Duration::from_secs(4);

/// The most members of a cluster that are remembered as ways into it.
const MEMBERS: usize = 8;

impl SharedCache {
    pub(crate) fn servers(&self) -> Result<Servers> {
        let target = self.resolve()?;
        // The client panics unless rustls has exactly one provider, or the program has chosen one.
        if target.is_tls && CryptoProvider::get_default().is_none() {
            let _ = aws_lc_rs::default_provider().install_default();
        }
        let fleet = Fleet { target, members: Mutex::default() };
        for host in &fleet.target.hosts {
            let unusable = |error| format!("the shared cache's settings: {}", fleet.explain(&error));
            fleet.client(host).map_err(|error| Error::new(ErrorKind::Invalid, unusable(error)))?;
        }
        Ok(Servers {
            address: fleet.target.address.clone(),
            connector: Arc::new(Arc::new(fleet)),
            has_thread: true,
        })
    }
}

/// All that is known of the servers.
struct Fleet {
    target: Target,
    /// What a cluster last said of itself, for when the hosts of the URL are gone.
    members: Mutex<Vec<Host>>,
}

impl Connector for Arc<Fleet> {
    fn connect(&self) -> Reply<'_, Arc<dyn Store>> {
        async move {
            let (Entered::Primary(commands) | Entered::Replica(commands)) = self.choose().await?;
            Ok(Arc::new(commands) as Arc<dyn Store>)
        }
        .boxed()
    }
}

enum Entered {
    /// Or a whole cluster.
    Primary(Commands),
    Replica(Commands),
}

impl Fleet {
    /// The first primary that answers, or else the first replica.
    async fn choose(self: &Arc<Self>) -> Result<Entered, Fault> {
        let mut hosts = self.target.hosts.clone();
        hosts.extend(self.members.lock().iter().filter(|host| !self.target.hosts.contains(host)).cloned());
        let (mut first_replica, mut first_error) = (None, None);
        for host in &hosts {
            match self.enter(host).await {
                Ok(primary @ Entered::Primary(_)) => return Ok(primary),
                Ok(replica) => first_replica = first_replica.or(Some(replica)),
                Err(error) => first_error = first_error.or(Some(self.explain(&error))),
            }
        }
        first_replica.ok_or_else(|| Fault::Failed(first_error.unwrap_or_default()))
    }

    /// It asks again and again, since a name may lead to the new primary only some time after a failover.
    async fn enter(self: &Arc<Self>, host: &Host) -> RedisResult<Entered> {
        // The link limits the time of requests.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(HOST_TIMEOUT))
            .set_response_timeout(None);
        let mut server = self.client(host)?.get_multiplexed_async_connection_with_config(&config).await?;
        let slots = redis::cmd("CLUSTER").arg("SLOTS").take();
        let wire = match timeout(HOST_TIMEOUT, slots.query_async::<redis::Value>(&mut server)).await {
            Ok(Ok(slots)) => {
                *self.members.lock() = members(&slots);
                Wire::Cluster(self.cluster(host)?.get_async_connection().await?)
            }
            // A server that is no cluster says so with an error.
            Ok(Err(error)) if error.code().is_some() => Wire::Single(server),
            Ok(Err(error)) => return Err(error),
            Err(late) => return Err(std::io::Error::from(late).into()),
        };
        let commands = Commands::new(wire, self.clone());
        commands.check_access().await?;
        Ok(if commands.is_replica().await? { Entered::Replica(commands) } else { Entered::Primary(commands) })
    }

    fn client(&self, host: &Host) -> RedisResult<Client> {
        match self.certificates() {
            Some(certificates) => Client::build_with_tls(self.info(host)?, certificates),
            None => Client::open(self.info(host)?),
        }
    }

    fn cluster(&self, host: &Host) -> RedisResult<ClusterClient> {
        let mut builder = ClusterClient::builder([self.info(host)?])
            .tcp_settings(tcp())
            .connection_timeout(HOST_TIMEOUT)
            .max_connection_attempts(NonZeroUsize::MIN)
            .retries(CLUSTER_RETRIES)
            .min_retry_wait(RETRY_WAIT_MILLIS / 2)
            .max_retry_wait(RETRY_WAIT_MILLIS);
        if let Some(certificates) = self.certificates() {
            builder = builder.certs(certificates);
        }
        builder.build()
    }

    fn info(&self, host: &Host) -> RedisResult<ConnectionInfo> {
        let (host, port) = host.clone();
        let address = match self.target.is_tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        let mut login = RedisConnectionInfo::default().set_db(self.target.db.into());
        if let Some(user) = &self.target.user {
            login = login.set_username(user);
        }
        if let Some(password) = &self.target.password {
            login = login.set_password(password);
        }
        Ok(address.into_connection_info()?.set_redis_settings(login).set_tcp_settings(tcp()))
    }

    fn certificates(&self) -> Option<TlsCertificates> {
        let client_tls = self
            .target
            .client
            .clone()
            .map(|[client_cert, client_key]| ClientTlsConfig { client_cert, client_key });
        let root_cert = self.target.ca.clone();
        (client_tls.is_some() || root_cert.is_some()).then_some(TlsCertificates { client_tls, root_cert })
    }
}

impl Hosts for Fleet {
    fn until_primary(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            while !matches!(timeout(CONNECT_TIMEOUT, self.choose()).await, Ok(Ok(Entered::Primary(_)))) {
                sleep(SEARCH_PAUSE).await;
            }
        })
    }

    fn explain(&self, error: &RedisError) -> String {
        let mut text = error.to_string();
        let advice = match error.code() {
            Some("NOAUTH") => return "the server wants a password".into(),
            // The client takes any error in reply to `AUTH` for a wrong password.
            _ if text.contains("without any password configured") || text.contains("no password is set") => {
                return "a password is given, but the server has none".into();
            }
            _ if error.kind() == redis::ErrorKind::AuthenticationFailed
                || error.code() == Some("WRONGPASS") =>
            {
                return "authentication failed: the server refused the user or password".into();
            }
            Some("MOVED") => " (the server is part of a cluster, so the user needs +cluster|slots)",
            Some("NOPERM") => " (the user lacks a permission)",
            _ if text.contains("certificate") => " (check the host's name, and the CA that is trusted)",
            _ if error.kind() == redis::ErrorKind::ClusterConnectionNotFound => " (a primary is down)",
            _ if error.is_connection_refusal() => "",
            None if self.target.is_tls => " (is the server up, and does this port speak TLS?)",
            None => " (is the server up, and does this port speak plain text? TLS needs rediss://)",
            Some(_) => "",
        };
        if let Some(password) = &self.target.password {
            text = text.replace(password, "***");
        }
        text.chars().take(200).map(|c| if c.is_control() { ' ' } else { c }).chain(advice.chars()).collect()
    }
}

fn tcp() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

/// The hosts in a reply to `CLUSTER SLOTS`: for each range its two ends, then its primary and replicas.
fn members(slots: &redis::Value) -> Vec<Host> {
    let ranges = slots.as_sequence().unwrap_or_default().iter().filter_map(redis::Value::as_sequence);
    let mut hosts = Vec::new();
    for node in ranges.flat_map(|range| range.iter().skip(2)) {
        if let Some([redis::Value::BulkString(name), redis::Value::Int(port), ..]) = node.as_sequence()
            && let (Ok(name), Ok(port)) = (String::from_utf8(name.clone()), u16::try_from(*port))
            // Neither is an address: one stands for the host that was asked, and one for an unknown host.
            && !matches!(name.as_str(), "" | "?")
            && hosts.len() < MEMBERS
            && !hosts.contains(&(name.clone(), port))
        {
            hosts.push((name, port));
        }
    }
    hosts
}
