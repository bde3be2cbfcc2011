//! Remote devices, on TensorFlow's `EagerService`.
//!
//! A [`Cluster`] has a `Member` for each worker. The job's threads put `Step`s into the member's `Queue`
//! through its `Link`; its `Driver` sends them in `Batch`es on one stream, and hands the replies back.

mod batch;
mod driver;
mod link;
mod member;
mod proto;
mod queue;
pub(crate) mod reply;
mod settings;
mod step;
#[cfg(test)]
mod tests;
mod worker;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::{mem, thread};

use futures::future::join_all;
use parking_lot::Mutex;
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::{Context, Result};

use self::member::Member;
pub use self::settings::ClusterBuilder;
use self::settings::Settings;
use crate::ServerDef;
use crate::metrics::{PeerMetrics, Service};
use crate::rpc::{Io, Peer};
use crate::spec::Task;

const MAX_IO_THREADS: usize = 16;

/// Gives a [`Context`] the devices of stock TensorFlow workers, for as long as it lives.
///
/// All calls block, and are safe inside any async runtime. A context has one cluster at a time.
#[derive(Debug)]
#[must_use = "dropping a cluster closes it"]
pub struct Cluster {
    context: Context,
    settings: Settings,
    registry: Registry,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    members: BTreeMap<Task, Member>,
    /// Runtimes of one thread each, so that a request never hops between I/O threads. Workers share them.
    threads: Vec<Io>,
}

impl Cluster {
    /// Starts from the default settings.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::default()
    }

    fn new(context: Context, settings: Settings, registry: Registry) -> Self {
        Self { context, settings, registry, state: Mutex::default() }
    }

    /// Moves to another definition, or to the same one after a worker was lost.
    ///
    /// A task that has kept its address and its context keeps its values. Any other task of `def` gets a new,
    /// empty context, with the timeout and the retries of the first connection. A task that was dropped or
    /// replaced loses its values and its unfinished ops.
    ///
    /// If this fails, nothing has changed.
    pub fn update(&self, def: &ServerDef) -> Result<()> {
        let wanted = def.workers()?;
        let State { members, threads } = &mut *self.state.lock();
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        while threads.len() < wanted.len().clamp(1, cores.min(MAX_IO_THREADS)) {
            threads.push(Io::start(1)?);
        }
        let reach = wanted.iter().zip(threads.iter().cycle()).map(|((task, address), io)| {
            let old = members.get(task).filter(|member| member.peer().address() == *address);
            self.reach(io, def, task, address, old)
        });
        let (mut fresh, mut outcome) = (BTreeMap::new(), Ok(()));
        for (task, reached) in wanted.keys().zip(threads[0].block_on(join_all(reach))) {
            match reached {
                Ok(member) => fresh.extend(member.map(|member| (task.clone(), member))),
                Err(error) => outcome = outcome.and(Err(error.context(task))),
            }
        }
        let outcome = outcome.and_then(|()| {
            let chosen = wanted.keys().filter_map(|task| fresh.get(task).or_else(|| members.get(task)));
            self.context.set_remote_devices(chosen.flat_map(Member::devices).collect())
        });

        let mut leaving = fresh;
        if outcome.is_ok() {
            let is_gone = |task: &Task| leaving.contains_key(task) || !wanted.contains_key(task);
            let gone = members.extract_if(.., |task, _| is_gone(task)).collect();
            members.extend(mem::replace(&mut leaving, gone));
        }
        let tasks: Vec<_> = leaving.keys().chain(wanted.keys()).cloned().collect();
        threads[0].block_on(join_all(leaving.into_values().map(Member::close)));
        for task in tasks {
            match members.get(&task) {
                // The context that was closed shared this series.
                Some(member) if outcome.is_ok() => member.peer().metrics().set_up(true),
                Some(_) => {}
                None => self.metrics(&task)?.retire(),
            }
        }
        outcome
    }

    /// Waits for the ops that were submitted, closes each worker's context, which frees its values, and takes
    /// the devices away. The error is that of an op whose failure nobody has seen.
    ///
    /// Dropping the cluster closes it without waiting for ops.
    pub fn close(self) -> Result<()> {
        let workers: Vec<_> = self.state.lock().members.values().map(Member::worker).collect();
        let outcomes: Vec<_> = workers.iter().map(|worker| worker.wait()).collect();
        outcomes.into_iter().collect()
    }

    /// A new context on `task`, or `None` if `old` is still good.
    async fn reach(
        &self,
        io: &Io,
        def: &ServerDef,
        task: &Task,
        address: &str,
        old: Option<&Member>,
    ) -> Result<Option<Member>> {
        let is_good = async || match old {
            Some(old) => old.is_alive().await,
            None => false,
        };
        if is_good().await {
            return Ok(None);
        }
        let peer = Peer::new(io.handle(), address, self.metrics(task)?)?;
        let fresh = Member::create(io, peer, def, task, self.settings).await?;
        // The worker may only have been out of reach.
        if is_good().await {
            fresh.close().await;
            return Ok(None);
        }
        Ok(Some(fresh))
    }

    fn metrics(&self, task: &Task) -> Result<PeerMetrics> {
        PeerMetrics::new(&self.registry, Service::Eager, &task.to_string())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // One that never connected must leave the context's devices alone.
        if !self.state.get_mut().members.is_empty()
            && let Err(error) = self.update(&ServerDef::new())
        {
            tracing::warn!("cannot close the cluster: {error}");
            let State { members, threads } = self.state.get_mut();
            threads[0].block_on(join_all(mem::take(members).into_values().map(Member::close)));
        }
    }
}
