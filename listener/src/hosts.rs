use std::net::IpAddr;

use hyper::Request;
use hyper::header::{ACCEPT_LANGUAGE, HOST, USER_AGENT};

/// The `Host` names that a listener answers to.
///
/// A web page that points its own domain at a listener which needs no credentials could read from it. The browser
/// still sends that domain as `Host`, which gives such requests away.
#[derive(Clone, Debug)]
pub struct AllowedHosts {
    rule: Rule,
    names: Vec<String>,
}

/// What is admitted beside the names that were allowed.
#[derive(Clone, Copy, Debug)]
enum Rule {
    Loopback,
    /// From a browser, only what no page can have as its domain. Programs may use any name.
    NoForeignPages,
    Any,
}

impl AllowedHosts {
    /// The rule for a listener on `address`. On loopback it admits only `localhost` and loopback addresses.
    /// Elsewhere it admits any name if the listener `asks_for_credentials`, which a page does not have.
    pub fn new(address: IpAddr, asks_for_credentials: bool) -> Self {
        let rule = match address.to_canonical().is_loopback() {
            true => Rule::Loopback,
            false if asks_for_credentials => Rule::Any,
            false => Rule::NoForeignPages,
        };
        Self { rule, names: Vec::new() }
    }

    /// Also admits `host`, such as a proxy's name. Case and ports are ignored.
    #[must_use]
    pub fn allow(mut self, host: &str) -> Self {
        self.names.push(without_port(host).unwrap_or(host).to_owned());
        self
    }

    /// Whether `request` names an admitted host. Allocates nothing.
    pub fn admits<B>(&self, request: &Request<B>) -> bool {
        let is_safe: fn(&str) -> bool = match self.rule {
            Rule::Loopback => |host| {
                host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
                    || host.eq_ignore_ascii_case("localhost")
            },
            Rule::NoForeignPages if is_from_browser(request) => {
                |host| host.parse::<IpAddr>().is_ok() || !host.contains('.')
            }
            Rule::NoForeignPages | Rule::Any => return true,
        };
        // A target in absolute form overrides the header (RFC 9112, section 3.2.2).
        let authority = match request.uri().authority() {
            Some(authority) => Some(authority.as_str()),
            None => request.headers().get(HOST).and_then(|value| value.to_str().ok()),
        };
        authority.and_then(without_port).is_some_and(|host| {
            is_safe(host) || self.names.iter().any(|name| host.eq_ignore_ascii_case(name))
        })
    }
}

/// A page may change the values of these headers, but cannot keep its browser from sending the second.
fn is_from_browser<B>(request: &Request<B>) -> bool {
    let headers = request.headers();
    headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"))
        || headers.contains_key(ACCEPT_LANGUAGE)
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
        let hosts = AllowedHosts::new([127, 0, 0, 1].into(), false).allow("proxy.example:443");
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
    fn an_open_listener_refuses_a_browser_that_names_a_foreign_domain() {
        let [open, guarded] = [false, true].map(|asks| AllowedHosts::new([0, 0, 0, 0].into(), asks));
        let open = open.allow("weir.example");
        let page = |host| Request::get("/").header(HOST, host).header(ACCEPT_LANGUAGE, "").body(()).unwrap();
        for host in ["10.0.0.7:7420", "[fd00::7]", "trainer-3:7420", "weir.example"] {
            assert!(open.admits(&page(host)), "{host}");
        }
        assert!(!open.admits(&page("rebound.example")) && guarded.admits(&page("rebound.example")));
        assert!(admits(&open, "/", "trainer.example"), "a program");
    }
}
