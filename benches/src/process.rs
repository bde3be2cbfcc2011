//! Contenders run in processes of their own, so that each has its own heap and its own peak of memory.

use std::fs;
use std::io::{self, BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::measure::{Contender, Score, afresh};

/// A child that is killed when it is dropped.
pub(crate) struct Process(Option<Child>);

impl Process {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let child = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Self(Some(child)))
    }

    /// Starts a child whose output is ours to read.
    pub(crate) fn piped(command: &mut Command) -> Result<(Self, ChildStdout)> {
        let mut process = Self::start(command.stdout(Stdio::piped()))?;
        let output = process.0.as_mut().and_then(|child| child.stdout.take()).context("no pipe")?;
        Ok((process, output))
    }

    pub(crate) fn id(&self) -> Result<u32> {
        Ok(self.0.as_ref().context("the process has ended")?.id())
    }

    /// The peaks of resident memory so far, summed over the process and its children.
    pub(crate) fn peak_bytes(&self) -> Result<u64> {
        self.family()?.into_iter().map(peak_bytes).sum()
    }

    /// Time so far in user and kernel mode, summed over the process and its children.
    pub(crate) fn cpu_seconds(&self) -> Result<f64> {
        self.family()?.into_iter().map(cpu_seconds).sum()
    }

    fn family(&self) -> Result<Vec<u32>> {
        let id = self.id()?;
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children"))?;
        Ok(children.split_whitespace().map(str::parse).chain([Ok(id)]).collect::<Result<_, _>>()?)
    }

    /// Sends SIGTERM, and waits for the end.
    pub(crate) fn terminate(&mut self) {
        if let Some(mut child) = self.0.take() {
            // SAFETY: nothing has waited for this child, so the id is still its own.
            unsafe { libc::kill(child.id().cast_signed(), libc::SIGTERM) };
            let _ = child.wait();
        }
    }

    /// Waits for a successful end, and returns the peak of resident memory in bytes.
    ///
    /// Linux starts that count at the parent's peak, so the harness itself has to stay small.
    pub(crate) fn finish(mut self) -> Result<u64> {
        let id = self.0.take().context("the process has ended")?.id().try_into()?;
        let mut status = 0;
        // SAFETY: `rusage` is plain integers, so zeros are a valid value.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are to live locals, and nothing else waits for this child.
        let waited = unsafe { libc::wait4(id, &mut status, 0, &mut usage) };
        ensure!(waited == id, io::Error::last_os_error());
        ensure!(status == 0, "a measured process failed (wait status {status})");
        Ok(u64::try_from(usage.ru_maxrss)? << 10)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// This is known until the process has been waited for.
pub(crate) fn cpu_seconds(id: u32) -> Result<f64> {
    /// Linux counts in hundredths of a second here, whatever its own tick.
    const TICKS: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.skip(11).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / TICKS)).sum()
}

/// The most that a running process has had resident.
pub(crate) fn peak_bytes(id: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the process died")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}

/// Waits for a server that is starting.
pub(crate) fn wait_until(what: &str, is_ready: impl Fn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !is_ready() {
        ensure!(started.elapsed() < Duration::from_secs(30), "{what} did not start");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// This program again, doing one job of a suite. It sets up once, then answers each line with a rate.
pub(crate) struct Worker {
    process: Process,
    orders: ChildStdin,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    /// Returns once the worker is set up.
    pub(crate) fn start(suite: &str, job: &impl Serialize) -> Result<Box<dyn Contender>> {
        let mut command = Command::new(std::env::current_exe()?);
        let (worker, _) = Self::spawn(command.args([suite, "--job", &serde_json::to_string(job)?]))?;
        Ok(Box::new(worker))
    }

    /// Any program as a worker, with the line by which it says that it is set up.
    pub(crate) fn spawn(command: &mut Command) -> Result<(Self, String)> {
        let (mut process, output) = Process::piped(command.stdin(Stdio::piped()))?;
        let orders = process.0.as_mut().and_then(|child| child.stdin.take()).context("no pipe")?;
        let mut worker = Self { process, orders, replies: BufReader::new(output).lines() };
        let greeting = worker.reply()?;
        Ok((worker, greeting))
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    /// Sends a line, and returns the rate that comes back.
    pub(crate) fn ask(&mut self, order: &str) -> Result<f64> {
        writeln!(self.orders, "{order}")?;
        Ok(self.reply()?.parse()?)
    }

    /// A new worker for each round.
    pub(crate) fn afresh(suite: &'static str, job: impl Serialize + 'static) -> Box<dyn Contender> {
        afresh(move || {
            let mut worker = Self::start(suite, &job)?;
            Ok(Score { rate: worker.round()?, peak_bytes: worker.finish()? })
        })
    }

    fn reply(&mut self) -> Result<String> {
        Ok(self.replies.next().context("a worker ended early")??)
    }
}

impl Contender for Worker {
    fn round(&mut self) -> Result<f64> {
        self.ask("")
    }

    fn finish(self: Box<Self>) -> Result<u64> {
        drop(self.orders);
        self.process.finish()
    }
}

/// The worker's side, to be called once it is set up.
pub(crate) fn serve(mut round: impl FnMut() -> Result<f64>) -> Result<()> {
    println!("ready");
    for order in io::stdin().lines() {
        order?;
        println!("{}", round()?);
    }
    Ok(())
}
