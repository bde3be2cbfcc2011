//! Making do with what is known while an origin is down, if the user has allowed that.

use std::time::Duration;

use crate::origin::Origin;
use crate::{ErrorKind, Result};

/// How long an origin gets to answer where a stale answer is at hand. That is time for several attempts.
const WAIT: Duration = Duration::from_secs(2);

/// What `check` finds, or `stale` if the origin fails or is silent. A refusal is an answer, and stands.
pub(crate) async fn or_stale<T>(
    origin: &Origin,
    stale: Option<T>,
    check: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(stale) = stale else { return check.await };
    if !origin.health.is_worth_asking() {
        return Ok(stale);
    }
    match tokio::time::timeout(WAIT, check).await {
        Ok(Err(error)) if error.kind() != ErrorKind::Unavailable => Err(error),
        Ok(Ok(found)) => Ok(found),
        _ => {
            origin.health.mark_down();
            Ok(stale)
        }
    }
}
