//! Who may ask for what, and the headers that confine the pages. Every request passes through here.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tensorweir_listener::{Audience, Denial, Guard, is_cross_origin};

use crate::api::Failure;

/// The one path that needs no token, since probes have none.
pub(crate) const HEALTH_PATH: &str = "/healthz";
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

fn refusal(guard: &Guard, request: &Request) -> Option<Response> {
    let path = request.uri().path();
    let audience = match path {
        HEALTH_PATH => Audience::Anyone,
        "/metrics" => Audience::AnyUser,
        _ => Audience::Trusted,
    };
    if let Err(Denial { status, reason }) = guard.check(request, audience) {
        let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Tensorweir", charset="UTF-8""#)];
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some(challenge);
        return Some((challenge, Failure::new(status, reason)).into_response());
    }
    // Another site may link to the pages, which hold no data until they ask the API.
    if (!request.method().is_safe() || path.starts_with(API_PATH)) && is_cross_origin(request.headers()) {
        let reason = "requests from pages of other origins are refused";
        return Some(Failure::new(StatusCode::FORBIDDEN, reason).into_response());
    }
    None
}

pub(crate) async fn enforce(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&guard, &request) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    for (name, value) in REPLY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
