//! The `/metrics` listener.

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;
use tensorweir_listener::{AllowedHosts, Listener, Server, TowerToHyperService};
use tensorweir_monitoring::http::metrics_router;
use tensorweir_monitoring::{ProcessMetrics, Registry};

use crate::status::{Status, contain, create};
use crate::text::Text;

/// `TW_MetricsAccess`.
#[repr(C)]
struct Access<'a> {
    token: Text<'a>,
    allow_hosts: Text<'a>,
    no_auth: bool,
}

struct Gate {
    hosts: AllowedHosts,
    token: Option<Vec<u8>>,
}

impl Gate {
    fn new(address: SocketAddr, access: Option<&Access<'_>>) -> Result<Self, Status> {
        let token = access
            .filter(|access| !access.token.is_null())
            .map(|access| access.token.bytes().trim_ascii_end().to_vec());
        if token.as_ref().is_some_and(|token| token.is_empty() || !token.iter().all(u8::is_ascii_graphic)) {
            return Err(Status::invalid("a token is one or more printable ASCII characters, without spaces"));
        }
        let no_auth = access.is_some_and(|access| access.no_auth);
        if token.is_none() && !no_auth && !address.ip().to_canonical().is_loopback() {
            return Err(Status::invalid(&format!("{address} is not loopback: set a token, or no_auth")));
        }
        let names = access.map(|access| access.allow_hosts.lossy()).unwrap_or_default();
        let names = names.split(',').map(str::trim).filter(|name| !name.is_empty());
        let hosts = AllowedHosts::new(address.ip(), token.is_some());
        Ok(Self { hosts: names.fold(hosts, AllowedHosts::allow), token })
    }

    fn authorizes(&self, request: &Request) -> bool {
        let Some(token) = &self.token else { return true };
        let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        header.and_then(|header| header.split_once(' ')).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("Bearer") && given.trim().as_bytes().ct_eq(token).into()
        })
    }
}

async fn admit(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    if !gate.hosts.admits(&request) {
        return (StatusCode::FORBIDDEN, "this Host is not among allow_hosts\n").into_response();
    }
    if !gate.authorizes(&request) {
        return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], "send the token\n")
            .into_response();
    }
    next.run(request).await
}

fn parse(address: Text<'_>) -> Result<SocketAddr, Status> {
    let text = if address.is_null() { "0".into() } else { address.lossy() };
    let on_loopback = |_| text.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    text.parse().or_else(on_loopback).map_err(|_| {
        Status::invalid(&format!("{text:?} is neither a port nor an address such as 127.0.0.1:9464"))
    })
}

/// Threads that `spawn` starts inherit a mask that blocks `SIGPIPE`. Unlike a Rust program, a C one
/// does not ignore that signal, so a scraper that hung up early could end it.
#[cfg(unix)]
fn without_sigpipe<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: zeroes are a valid `sigset_t`, and the calls touch only these sets and this thread's mask.
    let previous = unsafe {
        let (mut pipe, mut previous) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigemptyset(&mut pipe);
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut previous);
        previous
    };
    let spawned = spawn();
    // SAFETY: `previous` is the mask that was read above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut()) };
    spawned
}

#[cfg(not(unix))]
fn without_sigpipe<T>(spawn: impl FnOnce() -> T) -> T {
    spawn()
}

#[unsafe(no_mangle)]
extern "C" fn TW_StartMetricsServer(
    address: Text<'_>,
    access: Option<&Access<'_>>,
    status: Option<&mut Status>,
) -> Option<Box<Server>> {
    create(status, || {
        let address = parse(address)?;
        let gate = Arc::new(Gate::new(address, access)?);
        let router = metrics_router(Registry::global()).layer(from_fn_with_state(gate, admit));
        let listener = Listener::bind(address)?;
        Registry::global().component::<ProcessMetrics>()?;
        Ok(without_sigpipe(|| listener.spawn(TowerToHyperService::new(router)))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn TW_MetricsServerPort(server: Option<&Server>) -> c_int {
    server.map_or(0, |server| server.address().port().into())
}

#[unsafe(no_mangle)]
extern "C" fn TW_StopMetricsServer(server: Option<Box<Server>>) {
    contain(|| drop(server));
}
