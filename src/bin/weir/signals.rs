//! Ctrl-C and SIGTERM, for commands that have something to do before they end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, process, thread};

/// Whether the command ends by itself after a signal.
static IS_AWAITED: AtomicBool = AtomicBool::new(false);

/// Takes the signals over now, and returns a future that completes at the first. Needs a tokio runtime.
pub(crate) fn stop_requested() -> io::Result<impl Future<Output = ()>> {
    let signal = next_signal()?;
    IS_AWAITED.store(true, Ordering::SeqCst);
    Ok(async move { _ = signal.await })
}

/// At a signal, runs `last_act` and exits with the code that a shell gives a process that the signal killed.
/// It stands back for a command that has called [`stop_requested`].
pub(crate) fn before_being_stopped(last_act: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signal = runtime.block_on(async { next_signal() })?;
    let watch = move || {
        let number = runtime.block_on(signal);
        if !IS_AWAITED.load(Ordering::SeqCst) {
            last_act();
            process::exit(128 + number);
        }
    };
    thread::Builder::new().name("weir-signals".into()).spawn(watch).map(drop)
}

/// A future of the signal's number.
#[cfg(unix)]
fn next_signal() -> io::Result<impl Future<Output = i32>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt().as_raw_value(),
            _ = terminate.recv() => SignalKind::terminate().as_raw_value(),
        }
    })
}

/// A future of the signal's number.
#[cfg(windows)]
fn next_signal() -> io::Result<impl Future<Output = i32>> {
    const SIGINT: i32 = 2;
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
        SIGINT
    })
}
