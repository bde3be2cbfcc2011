//! Finds loops among nodes that are each other's origins.
//!
//! A request that a node sends on names, in its `Via` header, the routes that it has come through. A route
//! that finds itself there is in a loop. A fetch is shared between clients and runs in a task of its own, so
//! no one request's header can travel with it. Instead a route sends the names from all requests that are
//! under way on it. That finds no false loop, since all requests of a route go on to the same place.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::{Error, ErrorKind, FileSystem, Result};

const NAME_PREFIX: &str = "weir-";
/// The most routes that one header names, and so the longest loop that is found.
const MAX_HOPS: usize = 32;

/// The routes that lead to one back end. A bucket has one; a web server has one for each path that is served.
#[derive(Debug, Default)]
pub struct Routes(Mutex<Vec<Weak<Route>>>);

impl Routes {
    fn get_or_insert(&self, target: String) -> Arc<Route> {
        let mut routes = self.0.lock();
        routes.retain(|route| route.strong_count() > 0);
        if let Some(route) = routes.iter().filter_map(Weak::upgrade).find(|route| route.target == target) {
            return route;
        }
        let (arrivals, loops) = Default::default();
        let route = Arc::new(Route { target, id: random_id(), arrivals, loops });
        routes.push(Arc::downgrade(&route));
        route
    }

    /// The route that a request for `url` is on.
    #[cfg(feature = "remote")]
    pub(crate) fn find(&self, url: &str) -> Option<Arc<Route>> {
        let leads_there = |route: &Arc<Route>| {
            let rest = url.strip_prefix(&route.target);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
        };
        let routes = self.0.lock();
        routes.iter().filter_map(Weak::upgrade).filter(leads_there).max_by_key(|route| route.target.len())
    }
}

/// The way from an endpoint's bucket to its origin.
#[derive(Debug)]
pub struct Route {
    /// What the URLs of the requests to the origin start with.
    target: String,
    id: u64,
    arrivals: Mutex<Arrivals>,
    /// How often the origin has answered that a request went round in a loop.
    loops: AtomicU64,
}

/// The routes that the requests under way have come through, in the order of their arrival.
#[derive(Debug, Default)]
struct Arrivals {
    next: u64,
    hops: BTreeMap<u64, Vec<u64>>,
}

impl FileSystem {
    /// The route for a bucket whose root is `url`. No request is made.
    #[doc(hidden)]
    pub fn route(&self, url: &str) -> Result<Arc<Route>> {
        let (target, object) = (self.server_url(url)?, self.shared.locate(url)?);
        // A back end that sends no HTTP requests closes no loop, and need not know its route.
        Ok(object.routes().unwrap_or(&Routes::default()).get_or_insert(target))
    }

    /// Where requests for what is under `url` go, such as `http://host:9000/bucket`. No request is made.
    #[doc(hidden)]
    pub fn server_url(&self, url: &str) -> Result<String> {
        let object = self.shared.locate(url)?;
        // A web server has no buckets, so it is the path that picks one if the server is a node.
        #[cfg(feature = "http")]
        if let Ok(url) = url::Url::parse(&object.url)
            && crate::location::is_http(url.scheme())
        {
            return Ok(url.as_str().trim_end_matches('/').to_owned());
        }
        Ok(object.namespace().to_owned())
    }
}

/// Seeded by the system. `fastrand` goes by the clock, on which nodes that start together could agree.
fn random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

impl Route {
    /// Notes a request with these `Via` headers for as long as the result lives.
    ///
    /// # Errors
    /// If the request has been here before.
    pub fn enter<'a>(&self, via: impl Iterator<Item = &'a str>) -> Result<Passage<'_>> {
        let names =
            via.flat_map(|list| list.split([',', ' '])).filter_map(|word| word.strip_prefix(NAME_PREFIX));
        let hops: Vec<_> = names.filter_map(|id| u64::from_str_radix(id, 16).ok()).take(MAX_HOPS).collect();
        if hops.contains(&self.id) {
            return Err(self.loop_error());
        }
        // A request that comes straight from a client takes no lock.
        let ticket = (!hops.is_empty()).then(|| {
            let mut arrivals = self.arrivals.lock();
            let ticket = arrivals.next;
            arrivals.next += 1;
            arrivals.hops.insert(ticket, hops);
            ticket
        });
        Ok(Passage { route: self, ticket, loops_before: self.loops.load(Relaxed) })
    }

    /// The `Via` header for a request to the origin. If there are too many names, those of the latest requests
    /// win: a loop's own request is among them.
    #[cfg(feature = "remote")]
    pub(crate) fn via(&self) -> String {
        let mut hops = vec![self.id];
        for &hop in self.arrivals.lock().hops.values().rev().take(MAX_HOPS).flatten() {
            if hops.len() < MAX_HOPS && !hops.contains(&hop) {
                hops.push(hop);
            }
        }
        // The header lists the nearest hop last.
        hops.iter().rev().map(|id| format!("1.1 {NAME_PREFIX}{id:016x}")).collect::<Vec<_>>().join(", ")
    }

    /// Notes that the origin has answered 508, and gives the error for that.
    #[cfg(feature = "remote")]
    pub(crate) fn note_loop(&self) -> Error {
        if self.loops.fetch_add(1, Relaxed) == 0 {
            tracing::warn!("{}", self.loop_error());
        }
        self.loop_error()
    }

    fn loop_error(&self) -> Error {
        let message = format!(
            "requests to {} go round in a loop of nodes; check each node's AWS_ENDPOINT_URL_S3, \
             AWS_ENDPOINT_URL and sources",
            self.target
        );
        Error::new(ErrorKind::Refused, message)
    }
}

/// A request that is under way on a [`Route`].
#[derive(Debug)]
pub struct Passage<'a> {
    route: &'a Route,
    ticket: Option<u64>,
    loops_before: u64,
}

impl Passage<'_> {
    /// The loop that the origin has reported since the request began, if any.
    pub fn found_loop(&self) -> Option<Error> {
        (self.route.loops.load(Relaxed) != self.loops_before).then(|| self.route.loop_error())
    }
}

impl Drop for Passage<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            self.route.arrivals.lock().hops.remove(&ticket);
        }
    }
}
