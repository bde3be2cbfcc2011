//! Ctrl-C, SIGTERM and SIGHUP, for commands that have something to do before they end.
//!
//! One thread watches for all of them. Until it is started, a signal kills the process as usual.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use futures::StreamExt;
use futures::stream::BoxStream;
use tensorweir::monitoring::jobs::End;
use tokio::sync::watch;

use crate::exit::{complain, write_records};
use crate::report;

const SIGHUP: i32 = 1;

/// A signal that comes again within this time is the same request: `timeout` sends one to its child, and then
/// one to the whole group.
const ECHO: Duration = Duration::from_millis(500);

/// How long a second signal waits for the last export of metrics.
const LAST_EXPORT: Duration = Duration::from_secs(1);

/// Becomes true at the first signal. `None` until the thread is started.
static STOP: Mutex<Option<watch::Sender<bool>>> = Mutex::new(None);

/// Takes the signals over now, and returns a future that completes at the first. The command then has to end
/// by itself. A second Ctrl-C or SIGTERM ends it at once.
pub(crate) fn stop_requested() -> io::Result<impl Future<Output = ()>> {
    let mut stop = watcher()?.subscribe();
    Ok(async move { _ = stop.wait_for(|&is_requested| is_requested).await })
}

/// Runs `work`, or drops it at a signal. Writes that are dropped clean up before their session ends.
pub(crate) async fn interruptible<T>(work: impl Future<Output = T>) -> anyhow::Result<T> {
    let stop = stop_requested()?;
    tokio::select! {
        outcome = work => Ok(outcome),
        () = stop => anyhow::bail!("interrupted"),
    }
}

/// From now on, a signal that no command waits for writes the report and the metrics, and ends the process.
pub(crate) fn exit_when_stopped() -> io::Result<()> {
    watcher().map(drop)
}

fn watcher() -> io::Result<watch::Sender<bool>> {
    let mut started = STOP.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(stop) = &*started {
        return Ok(stop.clone());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // On this thread, so that no signal is missed once the call has returned.
    let signals = {
        let _context = runtime.enter();
        listen()?
    };
    let stop = watch::Sender::new(false);
    let watching = react(signals, stop.clone());
    thread::Builder::new().name("weir-signals".into()).spawn(move || runtime.block_on(watching))?;
    Ok(started.insert(stop).clone())
}

async fn react(mut signals: BoxStream<'static, i32>, stop: watch::Sender<bool>) {
    let Some(first) = signals.next().await else { return };
    // Sending fails if no command is waiting.
    if stop.send(true).is_err() {
        quit(first);
    }
    let asked = Instant::now();
    while let Some(number) = signals.next().await {
        // A terminal that closes may send several hangups, and nobody there is insisting.
        if number != SIGHUP && asked.elapsed() > ECHO {
            complain("stopped at once; unfinished uploads or staging folders may remain");
            quit(number);
            // A receiver of metrics may not answer. The report is a local file, and is waited for.
            tokio::time::sleep(LAST_EXPORT).await;
            report::write(End::Interrupted).unwrap_or_else(complain);
            process::exit(128 + number);
        }
    }
}

/// Exits with the code that a shell gives a process that the signal killed. It does so on another thread, so
/// that this one can see a second signal while the last metrics are sent.
fn quit(number: i32) {
    let exit = move || {
        write_records(End::Interrupted);
        process::exit(128 + number)
    };
    if thread::Builder::new().name("weir-exit".into()).spawn(exit).is_err() {
        exit();
    }
}

/// The number of each signal that arrives.
#[cfg(unix)]
fn listen() -> io::Result<BoxStream<'static, i32>> {
    use futures::stream::{poll_fn, select_all};
    use tokio::signal::unix::{SignalKind, signal};

    let mut streams = Vec::new();
    for number in [libc::SIGINT, libc::SIGTERM, SIGHUP] {
        // `nohup` works by having the process start with the signal ignored.
        if number == SIGHUP && is_ignored(number) {
            continue;
        }
        let mut arrivals = signal(SignalKind::from_raw(number))?;
        streams.push(poll_fn(move |cx| arrivals.poll_recv(cx)).map(move |()| number));
    }
    Ok(select_all(streams).boxed())
}

#[cfg(unix)]
fn is_ignored(number: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// The number of each signal that arrives.
#[cfg(windows)]
fn listen() -> io::Result<BoxStream<'static, i32>> {
    const SIGINT: i32 = 2;
    let mut arrivals = tokio::signal::windows::ctrl_c()?;
    Ok(futures::stream::poll_fn(move |cx| arrivals.poll_recv(cx)).map(|()| SIGINT).boxed())
}
