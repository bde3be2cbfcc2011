//! Where the servers are, and how to be let in.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::{Error, ErrorKind, Result};

const DEFAULT_PORT: u16 = 6379;

/// The Valkey or Redis servers that machines share as a tier. It is checked when the cache is built, and
/// never shows its password.
#[derive(Clone)]
#[must_use]
pub struct SharedCache {
    url: String,
    password: Option<String>,
    ca: Option<PathBuf>,
    /// The files of the certificate and of its key.
    client: Option<[PathBuf; 2]>,
}

impl SharedCache {
    /// The servers at `redis://[user:password@]host[:port][,host[:port]...][/db]`, or `rediss://` for TLS.
    /// `valkey://` and `valkeys://` mean the same. Whether they are a cluster is found out.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), password: None, ca: None, client: None }
    }

    /// The password, unless the URL has one.
    pub fn password(self, password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), ..self }
    }

    /// Trusts the certificates in this PEM file, in place of the system's.
    pub fn ca(self, file: impl Into<PathBuf>) -> Self {
        Self { ca: Some(file.into()), ..self }
    }

    /// Shows the servers this certificate. Both files are PEM, and may be the same.
    pub fn client_certificate(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { client: Some([certificate.into(), key.into()]), ..self }
    }

    pub(super) fn resolve(&self) -> Result<Target> {
        let mut target = Target::parse(&self.url).map_err(|flaw| {
            // No part of the URL is repeated: in one that is malformed, any may be the password.
            invalid(format!("the shared cache's URL {flaw}; expected redis://[user:password@]host:port[/db]"))
        })?;
        target.password = target.password.or_else(|| self.password.clone()).filter(|text| !text.is_empty());
        if target.user.is_some() && target.password.is_none() {
            return Err(invalid("the shared cache's URL names a user, but there is no password".into()));
        }
        let is_tls = target.is_tls;
        let read = |what: &str, file: &PathBuf, label: &str| {
            let unusable =
                |why: &dyn fmt::Display| invalid(format!("the shared cache's {what} {file:?}: {why}"));
            if !is_tls {
                return Err(unusable(&"it needs a URL that begins with rediss://"));
            }
            let pem = std::fs::read_to_string(file).map_err(|error| unusable(&error))?;
            if !pem.contains(&format!("{}-----", label.to_uppercase())) {
                return Err(unusable(&format_args!("it holds no {label} in PEM format")));
            }
            // A byte-order mark hides what follows it.
            Ok(pem.replace('\u{feff}', "").into_bytes())
        };
        target.ca = self.ca.as_ref().map(|file| read("CA", file, "certificate")).transpose()?;
        if let Some([certificate, key]) = &self.client {
            target.client =
                Some([read("certificate", certificate, "certificate")?, read("key", key, "private key")?]);
        }
        Ok(target)
    }
}

impl fmt::Debug for SharedCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = Target::parse(&self.url).ok().map(|target| target.address);
        f.debug_struct("SharedCache").field("address", &address).field("ca", &self.ca).finish_non_exhaustive()
    }
}

pub(super) type Host = (String, u16);

/// Settings that have been checked.
pub(super) struct Target {
    /// The URL without user and password.
    pub(super) address: String,
    pub(super) hosts: Vec<Host>,
    pub(super) is_tls: bool,
    pub(super) db: u16,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) ca: Option<Vec<u8>>,
    pub(super) client: Option<[Vec<u8>; 2]>,
}

impl Target {
    /// By hand, since several hosts make no URL that a parser of those would take.
    fn parse(url: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = url.split_once("://").ok_or("has no scheme")?;
        let is_tls = match scheme.to_ascii_lowercase().as_str() {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err("has an unknown scheme"),
        };
        let (credentials, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let decode = |text| match percent_decode_str(text).decode_utf8() {
            Ok(text) => Ok(Some(text.into_owned()).filter(|text| !text.is_empty())),
            Err(_) => Err("has a user or password that is not UTF-8"),
        };
        if place.contains('?') {
            return Err("takes no options after a `?`");
        }
        let (hosts, db) = place.split_once('/').unwrap_or((place, ""));
        Ok(Self {
            address: format!("{scheme}://{place}"),
            hosts: hosts.split(',').map(parse_host).collect::<Option<_>>().ok_or("has a bad host or port")?,
            is_tls,
            db: if db.is_empty() { 0 } else { db.parse().map_err(|_| "has a database that is no number")? },
            user: decode(user)?,
            password: decode(password)?,
            ca: None,
            client: None,
        })
    }
}

fn parse_host(text: &str) -> Option<Host> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok().filter(|&port| port > 0)?),
        _ => (text, DEFAULT_PORT),
    };
    if let Some(address) = host.strip_prefix('[') {
        return Some((address.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.to_string(), port));
    }
    let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    is_name.then(|| (host.into(), port))
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_hosts_credentials_and_a_database() {
        let settings = SharedCache::new("valkeys://me:p%40s/s@,@a.test,[::1]:7000/3").password("other");
        let target = settings.resolve().unwrap();
        assert_eq!(target.hosts, [("a.test".into(), 6379), ("::1".into(), 7000)]);
        assert_eq!((target.user.as_deref(), target.password.as_deref()), (Some("me"), Some("p@s/s@,")));
        assert_eq!((target.is_tls, target.db, &*target.address), (true, 3, "valkeys://a.test,[::1]:7000/3"));
    }

    #[test]
    fn the_options_of_other_clients_are_named_as_the_flaw() {
        for url in ["rediss://host:6380?ssl_cert_reqs=none", "redis://host/0?protocol=3"] {
            assert!(SharedCache::new(url).resolve().err().unwrap().to_string().contains("takes no options"));
        }
    }

    #[test]
    fn neither_errors_nor_debug_show_a_password() {
        for url in [
            "sesame",
            "http://:sesame@host",
            "redis://:sesame",
            "redis://me:sesame",
            "redis://sesame@host",
            "redis://:sesame@host:99999",
            "redis://:sesame@host,",
            "redis://host?password=sesame",
            "redis://host/0?password=sesame",
        ] {
            let settings = SharedCache::new(url);
            let shown = format!("{} {settings:?}", settings.resolve().err().unwrap());
            assert!(!shown.contains("sesame"), "{shown}");
        }
        assert!(
            !format!("{:?}", SharedCache::new("redis://:sesame@a").password("sesame")).contains("sesame")
        );
    }
}
