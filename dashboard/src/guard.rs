//! Who may ask for what, and the headers that confine the pages. Every request passes through here.

use std::fmt;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;
use tensorweir_listener::{AllowedHosts, Peer, is_cross_origin};

use crate::api::Failure;

/// The one path that needs no token, since probes have none.
pub(crate) const HEALTH_PATH: &str = "/healthz";
/// Without a token, every user may ask for these. They hold no data and no file's name.
const PUBLIC_PATHS: [&str; 2] = [HEALTH_PATH, "/metrics"];
pub(crate) const API_PATH: &str = "/api/v1";

/// Trusted types make the browser refuse `innerHTML` and its like, so a file name cannot become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

const REPLY_HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// A secret that `Debug` does not show.
#[derive(Clone)]
pub(crate) struct Token(String);

impl Token {
    pub(crate) fn new(secret: &str) -> Self {
        Self(trimmed(secret).to_owned())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn is_in(&self, headers: &HeaderMap) -> bool {
        offered_secret(headers)
            .is_some_and(|secret| trimmed(&secret).as_bytes().ct_eq(self.0.as_bytes()).into())
    }
}

/// A secret without what its file may have added. A header could not carry white space at the ends anyway.
fn trimmed(secret: &str) -> &str {
    secret.trim_start_matches('\u{feff}').trim_ascii()
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

pub(crate) struct Guard {
    pub(crate) hosts: AllowedHosts,
    pub(crate) token: Option<Token>,
    /// Whether to answer only this process's user and root.
    pub(crate) is_private: bool,
}

impl Guard {
    fn refusal(&self, request: &Request) -> Option<Response> {
        let forbid = |reason| Some(Failure::new(StatusCode::FORBIDDEN, reason).into_response());
        if !self.hosts.admits(request) {
            return forbid("this Host name is not allowed; admit a proxy's with --allow-host");
        }
        let path = request.uri().path();
        if path != HEALTH_PATH && self.token.as_ref().is_some_and(|token| !token.is_in(request.headers())) {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Tensorweir", charset="UTF-8""#)];
            let reason = "send the token as a bearer token, or as the password with any user name";
            return Some((challenge, Failure::new(StatusCode::UNAUTHORIZED, reason)).into_response());
        }
        if self.is_private
            && !PUBLIC_PATHS.contains(&path)
            && !request.extensions().get().is_some_and(Peer::is_owner)
        {
            let peer = request.extensions().get::<Peer>();
            return forbid(match peer.and_then(|peer| peer.uid) {
                Some(_) => {
                    "this dashboard answers only the user who started it, and root; to admit others, start it \
                     with WEIR_TOKEN or --no-auth"
                }
                None => {
                    "this system does not tell which user you are; start the dashboard with WEIR_TOKEN, or with \
                     --no-auth to answer every user"
                }
            });
        }
        // Another site may link to the pages, which hold no data until they ask the API.
        if (!request.method().is_safe() || path.starts_with(API_PATH)) && is_cross_origin(request.headers()) {
            return forbid("requests from pages of other origins are refused");
        }
        None
    }
}

pub(crate) async fn enforce(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.refusal(&request) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    for (name, value) in REPLY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Programs send a bearer token. Browsers cannot, but they ask their user for a password.
fn offered_secret(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) =
        str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        Some(value.trim_start().into())
    } else if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(value.trim_start()).ok()?;
        Some(str::from_utf8(&pair).ok()?.split_once(':')?.1.into())
    } else {
        None
    }
}
