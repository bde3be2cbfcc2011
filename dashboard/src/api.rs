//! The JSON API under `/api/v1`. Handlers parse, call a source and render.

use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tensorweir_inspect::{self as inspect, Command, Refusal, Source};
use tensorweir_listener::Peer;
use tensorweir_monitoring::Job;
use tensorweir_monitoring::reported::{Report, Reported};

use crate::steps::Steps;
use crate::{Archive, Recording, metrics};

type Reply = Result<Response, Failure>;

pub(crate) fn router(recording: Recording, max_json_size: usize) -> Router {
    Router::new()
        .route("/diagnosis", get(diagnosis))
        .route("/jobs", get(jobs))
        .route("/jobs/saved", get(saved_jobs))
        .route("/snapshots", get(snapshots))
        .route("/history", get(history))
        .route("/metrics", get(metrics).post(report_metrics))
        .route("/steps", post(steps))
        .route("/sources/{name}/query", get(query))
        .route("/sources/{name}/command", post(command))
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "the API has no such path"))
        .method_not_allowed_fallback(async || {
            Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method")
        })
        .layer(DefaultBodyLimit::max(max_json_size))
        .layer(map_response(move |reply| async move { name_limit(reply, max_json_size) }))
        .with_state(recording)
}

/// axum's own refusal says neither what the limit is nor how to raise it.
fn name_limit(reply: Response, limit: usize) -> Response {
    if reply.status() != StatusCode::PAYLOAD_TOO_LARGE {
        return reply;
    }
    let message = format!("the body is over the length limit of {limit} bytes (--max-json-size raises it)");
    Failure::new(reply.status(), message).into_response()
}

async fn diagnosis(State(recording): State<Recording>) -> Reply {
    off_thread(move || Ok(Json(recording.diagnosis()))).await
}

async fn jobs(State(recording): State<Recording>) -> Reply {
    off_thread(move || Ok(Json(json!({"jobs": recording.jobs()})))).await
}

async fn saved_jobs(State(recording): State<Recording>) -> Reply {
    let load = move || recording.timeline().jobs.archive().map(Archive::load).unwrap_or_default();
    off_thread(move || Ok(Json(json!({"jobs": load()})))).await
}

async fn snapshots(State(recording): State<Recording>) -> Reply {
    off_thread(move || Ok(Json(recording.snapshots()))).await
}

#[derive(Deserialize)]
struct Selection {
    #[serde(default)]
    after_ms: u64,
    /// Names with commas between them.
    metrics: Option<String>,
}

async fn history(
    State(recording): State<Recording>,
    selection: Result<Query<Selection>, QueryRejection>,
) -> Reply {
    let Query(Selection { after_ms, metrics }) = selection?;
    let wanted =
        move |name: &str| metrics.as_ref().is_none_or(|names| names.split(',').any(|one| one == name));
    off_thread(move || Ok(Json(recording.timeline().sampled(after_ms, wanted)))).await
}

async fn metrics(
    State(recording): State<Recording>,
    query: Result<Query<inspect::Query>, QueryRejection>,
) -> Reply {
    let Query(query) = query?;
    off_thread(move || Ok(Json(metrics::Page::new(&recording.registry().gather(), &query)))).await
}

async fn report_metrics(
    State(recording): State<Recording>,
    report: Result<Json<Report>, JsonRejection>,
) -> Reply {
    let Json(report) = report?;
    off_thread(move || {
        let reported = recording.registry().component::<Reported>();
        let reported =
            reported.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
        reported.apply(report).map_err(|error| Failure::new(StatusCode::BAD_REQUEST, error.to_string()))?;
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}

async fn steps(
    State(recording): State<Recording>,
    Extension(peer): Extension<Peer>,
    steps: Result<Json<Steps>, JsonRejection>,
) -> Reply {
    let Json(steps) = steps?;
    off_thread(move || {
        let job = Job::foreign(recording.registry());
        let job = job.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
        steps.check().map_err(|reason| Failure::new(StatusCode::BAD_REQUEST, reason))?;
        steps.export(&job);
        steps.enter(&recording.registry().accounts(), &peer);
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}

async fn query(
    State(recording): State<Recording>,
    name: Result<Path<String>, PathRejection>,
    query: Result<Query<inspect::Query>, QueryRejection>,
) -> Reply {
    let (source, Query(query)) = (source(&recording, &name?)?, query?);
    off_thread(move || Ok(Json(source.query(&query)?))).await
}

async fn command(
    State(recording): State<Recording>,
    name: Result<Path<String>, PathRejection>,
    command: Result<Json<Command>, JsonRejection>,
) -> Reply {
    let (source, Json(command)) = (source(&recording, &name?)?, command?);
    off_thread(move || Ok(source.command(&command).map(|()| StatusCode::NO_CONTENT)?)).await
}

fn source(recording: &Recording, name: &str) -> Result<Arc<dyn Source>, Failure> {
    let found = recording.registry().sources().into_iter().find(|(other, _)| other == name);
    let missing = || Failure::new(StatusCode::NOT_FOUND, format!("no source is named {name:?}"));
    found.map(|(_, source)| source).ok_or_else(missing)
}

/// Sources take locks and replies can be large; neither may hold up the thread that answers `/healthz`.
async fn off_thread<T: IntoResponse>(work: impl FnOnce() -> Result<T, Failure> + Send + 'static) -> Reply {
    let reply = tokio::task::spawn_blocking(|| work().map(T::into_response)).await;
    reply.map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "a source failed"))?
}

/// A reply of the form `{"error": "..."}`.
#[derive(Debug, Serialize)]
pub(crate) struct Failure {
    #[serde(skip)]
    status: StatusCode,
    error: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, error: reason.into() }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(StatusCode::BAD_REQUEST, refusal.to_string())
    }
}

macro_rules! failure_from_rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Failure {
            fn from(rejection: $rejection) -> Self {
                Self::new(rejection.status(), rejection.body_text())
            }
        }
    )*};
}

failure_from_rejections!(JsonRejection, PathRejection, QueryRejection);
