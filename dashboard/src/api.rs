//! The JSON API under `/api/v1`. Handlers parse, call a source and render.

use std::sync::Arc;

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tensorweir_monitoring::Registry;
use tensorweir_monitoring::inspect::{self, Command, Refusal, Snapshot, Source};

use crate::recorder::Timeline;

const MAX_BODY_BYTES: usize = 1 << 20;

type Reply = Result<Response, Failure>;

#[derive(Clone)]
struct Api {
    registry: Registry,
    timeline: Arc<Timeline>,
}

impl Api {
    fn source(&self, name: &str) -> Result<Arc<dyn Source>, Failure> {
        let found = self.registry.sources().into_iter().find(|(other, _)| other == name);
        let missing = || Failure::new(StatusCode::NOT_FOUND, format!("no source is named {name:?}"));
        found.map(|(_, source)| source).ok_or_else(missing)
    }
}

pub(crate) fn router(registry: Registry, timeline: Arc<Timeline>) -> Router {
    Router::new()
        .route("/snapshots", get(snapshots))
        .route("/history", get(history))
        .route("/sources/{name}/query", get(query))
        .route("/sources/{name}/command", post(command))
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "the API has no such path"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Api { registry, timeline })
}

#[derive(Serialize)]
struct Snapshots {
    version: &'static str,
    started_ms: u64,
    time_ms: u64,
    sample_interval_ms: u128,
    sources: Vec<Named>,
}

#[derive(Serialize)]
struct Named {
    name: String,
    #[serde(flatten)]
    snapshot: Snapshot,
}

async fn snapshots(State(Api { registry, timeline }): State<Api>) -> Reply {
    off_thread(move || {
        let sources = registry.sources().into_iter();
        Ok(Json(Snapshots {
            version: env!("CARGO_PKG_VERSION"),
            started_ms: timeline.started_ms,
            time_ms: timeline.now_ms(),
            sample_interval_ms: timeline.interval.as_millis(),
            sources: sources.map(|(name, source)| Named { name, snapshot: source.snapshot() }).collect(),
        }))
    })
    .await
}

#[derive(Deserialize)]
struct Selection {
    #[serde(default)]
    after_ms: u64,
    /// Names with commas between them.
    metrics: Option<String>,
}

async fn history(State(api): State<Api>, selection: Result<Query<Selection>, QueryRejection>) -> Reply {
    let Query(Selection { after_ms, metrics }) = selection?;
    let wanted =
        move |name: &str| metrics.as_ref().is_none_or(|names| names.split(',').any(|one| one == name));
    off_thread(move || Ok(Json(api.timeline.history.read().select(after_ms, wanted)))).await
}

async fn query(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    query: Result<Query<inspect::Query>, QueryRejection>,
) -> Reply {
    let (source, Query(query)) = (api.source(&name?)?, query?);
    off_thread(move || Ok(Json(source.query(&query)?))).await
}

async fn command(
    State(api): State<Api>,
    name: Result<Path<String>, PathRejection>,
    command: Result<Json<Command>, JsonRejection>,
) -> Reply {
    let (source, Json(command)) = (api.source(&name?)?, command?);
    off_thread(move || Ok(source.command(&command).map(|()| StatusCode::NO_CONTENT)?)).await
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
