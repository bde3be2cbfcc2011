use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::service::Service;
use hyper::{Request, Response};
use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use super::capacity::{Capacity, refuse};
use super::peer::{Peer, SocketTable};
use super::protocol::{BoxError, Http1, Http2, Protocol};
use super::stall::StallGuard;

/// The standard library's 128 drops connections when a job's workers all start at once.
const BACKLOG: i32 = 4096;
/// hyper adds the head timeout to the present time, which must not overflow.
const MAX_HEAD_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// What a [`Listener`] grants its clients. Change the fields of `Limits::default()` to raise them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// Size of a request's head; a larger one gets 431. 64 KiB by default, and never under 8 KiB.
    pub head_bytes: usize,
    /// Time to send a head, which is also how long an idle connection is kept. 30 s by default.
    pub head_timeout: Duration,
    /// Open connections; one more gets 503. 4,096 by default, and at most two fifths of the process's limit
    /// on open files.
    pub connections: usize,
    /// How long a client may take none of a reply, or send none of an upload to the S3 endpoint, before it
    /// is cut off. 60 s by default.
    pub stall_timeout: Duration,
    /// How long requests in progress may go on after shutdown begins. 10 s by default.
    pub drain_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            head_bytes: 64 << 10,
            head_timeout: Duration::from_secs(30),
            connections: 4096,
            stall_timeout: Duration::from_secs(60),
            drain_timeout: Duration::from_secs(10),
        }
    }
}

impl Limits {
    pub(super) fn head_time(&self) -> Duration {
        self.head_timeout.min(MAX_HEAD_TIMEOUT)
    }
}

/// A bound socket that serves a hyper service within [`Limits`].
///
/// Wrap an axum `Router` in [`TowerToHyperService`](super::TowerToHyperService). Any other service is
/// called as it is. Each request has the connection's [`Peer`] in its extensions.
#[derive(Debug)]
pub struct Listener {
    socket: std::net::TcpListener,
    settings: Settings,
}

#[derive(Debug)]
struct Settings {
    address: SocketAddr,
    limits: Limits,
    tls: Option<Arc<ServerConfig>>,
    sockets: Option<SocketTable>,
    open: watch::Sender<usize>,
}

impl Listener {
    /// Binds `address`; port 0 picks a free one. Needs no runtime. Clients may connect from now on.
    ///
    /// # Errors
    /// If the address is taken or not this machine's. The message names it.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = listen(address)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))?;
        let address = socket.local_addr()?;
        let (sockets, open) = (SocketTable::open(address), watch::Sender::new(0));
        Ok(Self {
            socket,
            settings: Settings { address, limits: Limits::default(), tls: None, sockets, open },
        })
    }

    /// Replaces the default limits.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// With a configuration, speaks TLS and nothing else. A handshake may take [`Limits::head_timeout`].
    #[must_use]
    pub fn tls(mut self, tls: Option<Arc<ServerConfig>>) -> Self {
        self.settings.tls = tls;
        self
    }

    /// The bound address.
    pub fn address(&self) -> SocketAddr {
        self.settings.address
    }

    /// Whether this system tells which user a local client is. If not, no [`Peer`] has a `uid`.
    pub fn knows_users(&self) -> bool {
        self.settings.sockets.is_some()
    }

    /// Follows the number of open connections.
    pub fn connections(&self) -> watch::Receiver<usize> {
        self.settings.open.subscribe()
    }

    /// Serves on the current tokio runtime until `shutdown` completes, then closes the socket and idle
    /// connections and gives the others [`Limits::drain_timeout`]. Dropping the future cuts all off at once.
    ///
    /// # Errors
    /// If the runtime cannot take the socket over. A failure of one connection is never an error.
    pub async fn serve<S, B>(self, service: S, shutdown: impl Future<Output = ()>) -> io::Result<()>
    where
        S: Service<Request<Incoming>, Response = Response<B>, Future: Send, Error: Into<BoxError>>,
        S: Clone + Send + 'static,
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let protocol = Http1::new(service, &self.settings.limits);
        run(TcpListener::from_std(self.socket)?, self.settings, protocol, shutdown).await;
        Ok(())
    }

    /// As [`serve`](Self::serve), but in HTTP/2 alone, as gRPC needs.
    ///
    /// # Errors
    /// If the runtime cannot take the socket over.
    pub async fn serve_http2<S, B>(mut self, service: S, shutdown: impl Future<Output = ()>) -> io::Result<()>
    where
        S: Service<Request<Incoming>, Response = Response<B>, Future: Send + 'static, Error: Into<BoxError>>,
        S: Clone + Send + 'static,
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        if let Some(tls) = &mut self.settings.tls {
            Arc::make_mut(tls).alpn_protocols = vec![b"h2".to_vec()];
        }
        let protocol = Http2::new(service, &self.settings.limits);
        run(TcpListener::from_std(self.socket)?, self.settings, protocol, shutdown).await;
        Ok(())
    }

    /// Serves on a thread of its own until the [`Server`] is dropped. Works with or without a runtime.
    ///
    /// # Errors
    /// If the thread or its runtime cannot be started.
    pub fn spawn<S, B>(self, service: S) -> io::Result<Server>
    where
        S: Service<Request<Incoming>, Response = Response<B>, Future: Send, Error: Into<BoxError>>,
        S: Clone + Send + 'static,
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        let (address, Self { socket, settings }) = (self.address(), self);
        let (stop, stopped) = oneshot::channel::<()>();
        let (report, started) = std::sync::mpsc::sync_channel(1);
        // The runtime lives wholly on the new thread: dropping one inside the caller's would panic.
        let thread = thread::Builder::new().name("weir-http".into()).spawn(move || {
            let start = || {
                let mut builder = tokio::runtime::Builder::new_current_thread();
                let runtime = builder.enable_all().max_blocking_threads(4).build()?;
                let socket = runtime.block_on(async { TcpListener::from_std(socket) })?;
                io::Result::Ok((runtime, socket))
            };
            match start() {
                Ok((runtime, socket)) => {
                    let _ = report.send(Ok(()));
                    let shutdown = async { _ = stopped.await };
                    let protocol = Http1::new(service, &settings.limits);
                    runtime.block_on(run(socket, settings, protocol, shutdown));
                    runtime.shutdown_background();
                }
                Err(error) => _ = report.send(Err(error)),
            }
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Server { address, running: Some((stop, thread)) })
    }
}

/// A listener running on its own thread. Dropping it blocks until requests have drained.
#[derive(Debug)]
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// The bound address.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // Lets a restarted server take its port back at once. On Windows it would let others take it over.
    #[cfg(unix)]
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

async fn run(
    socket: TcpListener,
    Settings { address, limits, tls, mut sockets, open }: Settings,
    protocol: impl Protocol,
    shutdown: impl Future<Output = ()>,
) {
    let mut shutdown = pin!(shutdown);
    let mut capacity = Capacity::new(limits.connections);
    let mut connections = JoinSet::new();
    let mut refusals = JoinSet::new();
    // A channel each: a connection polls its own at every wake-up, and a shared one would take a lock.
    let mut drain_signals = HashMap::new();
    loop {
        open.send_replace(connections.len());
        let has_room = connections.len() < capacity.connections;
        let accepted = tokio::select! {
            biased;
            () = &mut shutdown => break,
            Some(ended) = connections.join_next_with_id() => {
                drain_signals.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                continue;
            }
            Some(_) = refusals.join_next() => continue,
            accepted = socket.accept(), if has_room || refusals.len() < capacity.refusals => accepted,
        };
        let (stream, client) = match accepted {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                capacity.warn_failed(address, &error);
                // Most likely out of file descriptors. Trying again at once would spin.
                sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        if !has_room {
            capacity.warn_full(address);
            refusals.spawn(refuse(stream));
            continue;
        }
        let peer = match identify(&stream, client, sockets.as_mut()) {
            Ok(peer) => peer,
            // Our failure, so the client is told to try again and not that it is a stranger.
            Err(error) => {
                capacity.warn_failed(address, &error);
                refusals.spawn(refuse(stream));
                continue;
            }
        };

        // Fails only if the peer has already gone, which the first read will show.
        let _ = tune(&stream);
        let stream = StallGuard::new(stream, limits.stall_timeout);
        let (signal, mut drain) = oneshot::channel::<()>();
        let (protocol, tls, handshake_time) = (protocol.clone(), tls.clone(), limits.head_time());
        let task = connections.spawn(async move {
            let Some(tls) = tls else { return protocol.converse(stream, peer, drain).await };
            let stream = tokio::select! {
                stream = timeout(handshake_time, TlsAcceptor::from(tls).accept(stream)) => stream,
                _ = &mut drain => return,
            };
            if let Ok(Ok(stream)) = stream {
                protocol.converse(stream, peer, drain).await;
            }
        });
        drain_signals.insert(task.id(), signal);
    }

    drop((socket, drain_signals));
    let _ = timeout(limits.drain_timeout, async { while connections.join_next().await.is_some() {} }).await;
    connections.shutdown().await;
}

fn identify(stream: &TcpStream, address: SocketAddr, sockets: Option<&mut SocketTable>) -> io::Result<Peer> {
    let server = stream.local_addr()?;
    let is_local = address.ip().to_canonical().is_loopback() || address.ip() == server.ip();
    let owner = match sockets {
        Some(sockets) if is_local => sockets.owner(address, server)?,
        _ => None,
    };
    // If the client has reset the connection, its port may be another user's by now. What it had sent can
    // still be read, and must not run in that user's name.
    let (uid, socket) = owner.filter(|_| stream.peer_addr().is_ok()).unzip();
    Ok(Peer { address, uid, socket })
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    // Linux would take 4 MiB for each client that has stopped reading. A few hundred of those use up the
    // machine's memory for TCP, and then every connection crawls.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_notsent_lowat(256 << 10)?;
    stream.set_nodelay(true)
}
