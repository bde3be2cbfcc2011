//! Telling the requests of web pages from those of programs.

use hyper::HeaderMap;
use hyper::header::{HOST, ORIGIN};

/// Whether a browser sent these headers on behalf of a page of another origin.
///
/// The browser runs as its user, so checking the [`Peer`](super::Peer) does not keep such a page out.
pub fn is_cross_origin(headers: &HeaderMap) -> bool {
    // `Sec-Fetch-Site` survives a proxy that rewrites `Host`, but browsers only send it to secure origins.
    if let Some(site) = headers.get("sec-fetch-site") {
        // `none` is an address that the user typed.
        return site != "same-origin" && site != "none";
    }
    headers.get(ORIGIN).is_some_and(|origin| {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        authority.zip(headers.get(HOST)).is_none_or(|((_, authority), host)| host != authority)
    })
}
