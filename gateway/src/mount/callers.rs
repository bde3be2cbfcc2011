//! Letting go of a program that is killed while it waits for an origin.
//!
//! Once a request has reached us, not even SIGKILL ends its caller until we answer. The kernel reports any
//! signal as an interrupt, but programs do not expect `EINTR` from a file, so only the dying are given it.

use std::collections::HashMap;
use std::fs;
use std::pin::pin;
use std::task::Poll;

use fuser::{Errno, Request, RequestId};
use libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// The signals that do not end a program which has no handler for them.
const HARMLESS: [i32; 8] = [SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH];

#[derive(Debug, Clone, Copy)]
pub(super) struct Caller {
    request: RequestId,
    /// 0 for one outside this process's namespace, which is never found to be dying.
    pub(super) thread: u32,
}

impl Caller {
    pub(super) fn of(request: &Request) -> Self {
        Self { request: request.request_id(), thread: request.pid() }
    }
}

/// The requests that wait, each with its thread and a sender whose drop ends the wait.
#[derive(Default)]
pub(super) struct Callers(Mutex<HashMap<RequestId, (u32, oneshot::Sender<()>)>>);

impl Callers {
    /// Does `work`, unless the caller is killed first.
    pub(super) async fn serve<T>(
        &self,
        caller: Caller,
        work: impl Future<Output = Result<T, Errno>>,
    ) -> Result<T, Errno> {
        let mut work = pin!(work);
        if let Poll::Ready(outcome) = futures::poll!(&mut work) {
            return outcome;
        }
        let (alive, killed) = oneshot::channel();
        self.0.lock().insert(caller.request, (caller.thread, alive));
        let outcome = tokio::select! {
            outcome = work => outcome,
            _ = killed => Err(Errno::EINTR),
        };
        self.0.lock().remove(&caller.request);
        outcome
    }

    /// The kernel tells only of a request's first signal. `EAGAIN` has `fuser` ask again until it is answered.
    pub(super) fn interrupt(&self, request: RequestId) -> Result<(), Errno> {
        let thread = self.0.lock().get(&request).map(|&(thread, _)| thread);
        if !thread.is_some_and(is_dying) {
            return Err(Errno::EAGAIN);
        }
        self.0.lock().remove(&request);
        Ok(())
    }
}

/// Whether a signal waits that will end the thread once its call returns.
fn is_dying(thread: u32) -> bool {
    // Not read as text, since it holds the program's name.
    let status = fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let signals = |field: &str| {
        let mask = status.lines().find_map(|line| line.strip_prefix(field));
        mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
    };
    let harmless = HARMLESS.iter().fold(0, |mask, signal| mask | 1 << (signal - 1));
    let survived = harmless | signals("SigBlk:") | signals("SigIgn:") | signals("SigCgt:");
    (signals("SigPnd:") | signals("ShdPnd:")) & !survived != 0
}
