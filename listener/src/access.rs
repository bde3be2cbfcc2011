//! Who is answered: whoever has the token or, if there is none, this process's user and root.

use std::fmt;
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, Request, StatusCode};
use subtle::ConstantTimeEq;

use super::{AllowedHosts, Peer};

/// The rules of access that a user chose. By default only this process's user and root are answered, on loopback.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Access {
    token: Option<Token>,
    no_auth: bool,
    hosts: Vec<String>,
}

impl Access {
    /// Asks for `token`, as a bearer token or the password of basic authentication.
    pub fn token(self, token: &str) -> Self {
        Self { token: Some(Token(trimmed(token).to_owned())), ..self }
    }

    /// Without a token, answers all who can reach the address, which may then be beyond loopback.
    pub fn no_auth(self, no_auth: bool) -> Self {
        Self { no_auth, ..self }
    }

    /// Also answers to the `Host` name `host`, such as a proxy's.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.hosts.push(host.into());
        self
    }

    /// The guard of a listener on `address`. Messages call the server `server`, such as "dashboard".
    ///
    /// # Errors
    /// If the token is empty, or if other machines could reach an address that asks for none.
    pub fn guard(&self, server: &'static str, address: SocketAddr) -> std::io::Result<Guard> {
        let reason = match &self.token {
            Some(token) if token.0.is_empty() => format!("the {server}'s token is empty"),
            None if !self.no_auth && !address.ip().to_canonical().is_loopback() => {
                format!("a {server} on {address} can be reached from other machines, so it needs a token")
            }
            token => {
                let hosts = AllowedHosts::new(address.ip(), token.is_some());
                let hosts = self.hosts.iter().fold(hosts, |all, host| all.allow(host));
                let is_private = token.is_none() && !self.no_auth;
                return Ok(Guard { server, hosts, token: token.clone(), is_private });
            }
        };
        Err(std::io::Error::new(std::io::ErrorKind::InvalidInput, reason))
    }
}

/// How much of the rules holds for a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// All of them.
    Trusted,
    /// It holds no data and no names, so any user may ask. A token that is set is still asked for.
    AnyUser,
    /// Probes have no token.
    Anyone,
}

/// [`Access`], applied to one listener.
#[derive(Debug)]
pub struct Guard {
    server: &'static str,
    hosts: AllowedHosts,
    token: Option<Token>,
    is_private: bool,
}

/// Why a request is not answered.
#[derive(Debug)]
pub struct Denial {
    /// 401 or 403.
    pub status: StatusCode,
    /// What to do about it.
    pub reason: String,
}

impl Guard {
    /// Admits or denies a request that came through a [`Listener`](super::Listener).
    ///
    /// # Errors
    /// If its `Host`, its token or its user is not admitted.
    pub fn check<B>(&self, request: &Request<B>, audience: Audience) -> Result<(), Denial> {
        let forbid = |reason| Err(Denial { status: StatusCode::FORBIDDEN, reason });
        if !self.hosts.admits(request) {
            return forbid("this Host name is not allowed; admit a proxy's with --allow-host".into());
        }
        if audience != Audience::Anyone
            && self.token.as_ref().is_some_and(|token| !token.is_in(request.headers()))
        {
            let reason = "send the token as a bearer token, or as the password with any user name".into();
            return Err(Denial { status: StatusCode::UNAUTHORIZED, reason });
        }
        let (server, peer) = (self.server, request.extensions().get::<Peer>());
        if !self.is_private || audience != Audience::Trusted || peer.is_some_and(Peer::is_owner) {
            return Ok(());
        }
        forbid(match peer.and_then(|peer| peer.uid) {
            Some(_) => format!(
                "this {server} answers only the user who started it, and root; to admit others, start it \
                 with WEIR_TOKEN or --no-auth"
            ),
            None => format!(
                "this system does not tell which user you are; start the {server} with WEIR_TOKEN, or with \
                 --no-auth to answer every user"
            ),
        })
    }
}

/// A secret that `Debug` does not show.
#[derive(Clone)]
struct Token(String);

impl Token {
    fn is_in(&self, headers: &HeaderMap) -> bool {
        offered_secret(headers)
            .is_some_and(|secret| trimmed(&secret).as_bytes().ct_eq(self.0.as_bytes()).into())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// A secret without what its file may have added. A header could not carry white space at the ends anyway.
fn trimmed(secret: &str) -> &str {
    secret.trim_start_matches('\u{feff}').trim_ascii()
}

/// Programs send a bearer token. Browsers cannot, but they ask their user for a password.
fn offered_secret(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        Some(value.trim_start().into())
    } else if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim_start()).ok()?;
        Some(str::from_utf8(&pair).ok()?.split_once(':')?.1.into())
    } else {
        None
    }
}
