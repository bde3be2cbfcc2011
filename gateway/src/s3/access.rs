//! Who is answered, before any signature is checked.

use http::Request;
use http::header::ORIGIN;
use tensorweir_listener::{AllowedHosts, Peer, is_cross_origin};

use super::denied;
use super::error::Fault;

/// Whose requests an endpoint takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Audience {
    /// Whoever signs with the keys.
    Signed,
    /// The programs of the node's own user and of root.
    Owner,
    /// Every program that can reach the address.
    Anyone,
}

pub(super) fn check<B>(hosts: &AllowedHosts, audience: Audience, request: &Request<B>) -> Result<(), Fault> {
    if !hosts.admits(request) {
        return Err(denied(
            "this Host is not served; admit it, or the DOMAIN of BUCKET.DOMAIN, with --allow-host",
        ));
    }
    // A page has no signature unless it was given a presigned URL.
    if audience == Audience::Signed {
        return Ok(());
    }
    if audience == Audience::Owner && !request.extensions().get().is_some_and(Peer::is_owner) {
        return Err(denied(
            "this endpoint answers only the user who started it, and root; to admit others, start it with \
             WEIR_ACCESS_KEY and WEIR_SECRET_KEY, or with --no-auth",
        ));
    }
    // The endpoint has no pages of its own, so even an `Origin` that matches is another site's, whose name
    // has been pointed at this address.
    if request.headers().contains_key(ORIGIN) || is_cross_origin(request.headers()) {
        return Err(denied(
            "web pages may use this endpoint only through presigned URLs, which need WEIR_ACCESS_KEY and \
             WEIR_SECRET_KEY",
        ));
    }
    Ok(())
}
