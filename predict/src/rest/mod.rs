//! The REST API: `/v1/models/NAME[/versions/N]`, followed by nothing, `/metadata`, `:predict`, `:classify` or
//! `:regress`.

mod describe;
pub(crate) mod examples;
pub(crate) mod predict;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use hyper::{Method, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use tensorweir_listener::Guard;

use crate::call::{Call, Shared, admit};
use crate::catalog::Wanted;
use crate::error::{Failure, Result};

pub(crate) async fn answer(
    shared: Arc<Shared>,
    guard: Arc<Guard>,
    request: Request<Incoming>,
) -> std::result::Result<Response<Full<Bytes>>, Infallible> {
    let (status, body) = match dispatch(&shared, &guard, request).await {
        Ok(body) => (StatusCode::OK, body),
        Err(failure) => {
            (failure.http_status(), serde_json::json!({ "error": failure.message }).to_string().into())
        }
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="Tensorweir""#));
    }
    Ok(response)
}

async fn dispatch(shared: &Arc<Shared>, guard: &Guard, request: Request<Incoming>) -> Result<Vec<u8>> {
    admit(guard, &request)?;
    let (head, body) = request.into_parts();
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
    let malformed = || {
        Failure::invalid(
            "expected GET /v1/models/NAME[/versions/N][/metadata], or POST /v1/models/NAME[/versions/N]:predict, \
             :classify or :regress",
        )
    };
    let (wanted, action) = route(&path).ok_or_else(malformed)?;
    let is_zipped =
        head.headers.get(CONTENT_ENCODING).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"gzip"));
    match (head.method, action) {
        (Method::GET | Method::HEAD, "") => describe::status(&shared.catalog, wanted),
        (Method::GET | Method::HEAD, "metadata") => describe::metadata(&shared.catalog, wanted),
        (Method::POST, "predict" | "classify" | "regress") => {
            let work = async move |call: &mut Call| {
                let mut body = call.read(body).await?;
                if is_zipped {
                    body = call.inflate(&body).await?;
                }
                match action {
                    "predict" => predict::answer(call, wanted, &body).await,
                    "classify" => examples::classify(call, wanted, &body).await,
                    _ => examples::regress(call, wanted, &body).await,
                }
            };
            Call::new(shared).within_deadline(work).await
        }
        _ => Err(malformed()),
    }
}

/// What a path names, and what it asks of that.
fn route(path: &str) -> Option<(Wanted<'_>, &str)> {
    let path = path.strip_prefix("/v1/models/")?.trim_end_matches('/');
    let with_metadata = || path.strip_suffix("/metadata").map(|path| (path, "metadata"));
    let (path, action) = path.rsplit_once(':').or_else(with_metadata).unwrap_or((path, ""));
    let wanted = match *path.splitn(3, '/').collect::<Vec<_>>() {
        [model] => Wanted { model, version: None, label: None },
        [model, "versions", number] => Wanted { model, version: Some(number.parse().ok()?), label: None },
        [model, "labels", label] => Wanted { model, version: None, label: Some(label) },
        _ => return None,
    };
    Some((wanted, action))
}

/// The text of each of the members `names` that a body has. The signature may be named after the values whose types
/// it gives, so those are only skipped here.
fn members<'a, const N: usize>(body: &'a [u8], names: [&str; N]) -> Result<(String, [Option<&'a [u8]>; N])> {
    let (mut json, mut signature, mut found) = (crate::json::parser(body), String::new(), [None; N]);
    let outcome = crate::json::each_member(&mut json, |key, json| {
        if key == "signature_name" {
            signature =
                json.next_str().map_err(|error| Failure::from(error).context("`signature_name`"))?.to_owned();
            return Ok(());
        }
        let start = json.current_index();
        json.next_skip()?;
        if let Some(index) = names.iter().position(|name| *name == key) {
            found[index] = Some(json.slice_to_current(start));
        }
        Ok(())
    });
    let outcome = outcome.and_then(|()| Ok(json.finish()?));
    outcome
        .map_err(|failure| failure.context(format_args!("the body, after {}", json.current_position())))?;
    Ok((signature, found))
}
