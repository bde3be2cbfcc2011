use std::net::IpAddr;

use hyper::Request;
use hyper::header::HOST;

/// The `Host` names that a listener answers to.
///
/// A loopback listener needs no credentials, so a web page that points its own domain at 127.0.0.1 could
/// read from it. The browser still sends that domain as `Host`, which gives such requests away.
#[derive(Clone, Debug)]
pub struct AllowedHosts {
    /// Names admitted beside the loopback ones; `None` admits all.
    names: Option<Vec<String>>,
}

impl AllowedHosts {
    /// The rule for a listener on `address`: on loopback, only `localhost` and loopback addresses;
    /// elsewhere any name, as credentials guard such a listener.
    pub fn for_address(address: IpAddr) -> Self {
        Self { names: address.to_canonical().is_loopback().then(Vec::new) }
    }

    /// Also admits `host`, such as a proxy's name. Case and ports are ignored.
    #[must_use]
    pub fn allow(mut self, host: &str) -> Self {
        if let Some(names) = &mut self.names {
            names.push(without_port(host).unwrap_or(host).to_owned());
        }
        self
    }

    /// Whether `request` names an admitted host. Allocates nothing.
    pub fn admits<B>(&self, request: &Request<B>) -> bool {
        let Some(names) = &self.names else { return true };
        // A target in absolute form overrides the header (RFC 9112, section 3.2.2).
        let authority = match request.uri().authority() {
            Some(authority) => Some(authority.as_str()),
            None => request.headers().get(HOST).and_then(|value| value.to_str().ok()),
        };
        authority.and_then(without_port).is_some_and(|host| {
            host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
                || host.eq_ignore_ascii_case("localhost")
                || names.iter().any(|name| host.eq_ignore_ascii_case(name))
        })
    }
}

/// The host of `host`, `host:port` or `[address]:port`; `None` if the port is not a number.
fn without_port(authority: &str) -> Option<&str> {
    let (host, port) = match authority.strip_prefix('[') {
        Some(rest) => {
            let (host, rest) = rest.split_once(']')?;
            (host, if rest.is_empty() { rest } else { rest.strip_prefix(':')? })
        }
        None => authority.split_once(':').unwrap_or((authority, "")),
    };
    port.bytes().all(|byte| byte.is_ascii_digit()).then_some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(hosts: &AllowedHosts, target: &str, host: &str) -> bool {
        hosts.admits(&Request::get(target).header(HOST, host).body(()).unwrap())
    }

    #[test]
    fn loopback_admits_its_own_names_and_those_allowed() {
        let hosts = AllowedHosts::for_address([127, 0, 0, 1].into()).allow("proxy.example:443");
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:7420", "[::1]:7420", "[::1]", "Proxy.Example"] {
            assert!(admits(&hosts, "/", host), "{host}");
        }
        for host in ["", "other.example", "localhost.example", "localhost:1@other.example", "[::1].example"] {
            assert!(!admits(&hosts, "/", host), "{host}");
        }
        assert!(!admits(&hosts, "http://other.example/", "localhost"));
        assert!(!hosts.admits(&Request::new(())));
    }

    #[test]
    fn other_addresses_admit_any_name() {
        assert!(admits(&AllowedHosts::for_address([0, 0, 0, 0].into()), "/", "trainer.example"));
    }
}
