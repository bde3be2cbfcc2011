//! Work that no reader waits for, such as opening an announced file.

tokio::task_local! {
    static BACKGROUND: ();
}

/// Runs `work` without counting its waits as a reader's, or its files as read.
pub(crate) async fn unawaited<T>(work: impl Future<Output = T>) -> T {
    BACKGROUND.scope((), work).await
}

/// Whether the caller runs on behalf of a reader.
pub(crate) fn is_awaited() -> bool {
    BACKGROUND.try_with(|()| ()).is_err()
}
