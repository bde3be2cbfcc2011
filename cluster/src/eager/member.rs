//! One context on one worker, from its creation to its close.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tensorweir_runtime_core::device::DeviceName;
use tensorweir_runtime_core::device::remote::Worker;
use tensorweir_runtime_core::{Error, ErrorKind, Result};
use tokio::task::JoinHandle;

use super::driver::Driver;
use super::link::Link;
use super::proto::{self, ContextRequest, CreateContextRequest, CreateContextResponse, Empty};
use super::settings::Settings;
use super::worker::EagerWorker;
use crate::ServerDef;
use crate::rpc::{self, Io, Limits, Peer};
use crate::spec::Task;

/// A worker collects a context that it was not told to close, so this is not worth a long wait.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Member {
    driver: Driver,
    running: JoinHandle<()>,
    worker: Arc<EagerWorker>,
    devices: Vec<DeviceName>,
}

impl Member {
    pub(super) async fn create(
        io: &Io,
        peer: Peer,
        def: &ServerDef,
        task: &Task,
        settings: Settings,
    ) -> Result<Self> {
        let job = def.jobs.iter().filter(|(_, tasks)| !tasks.is_empty()).map(|(name, tasks)| {
            let bare = |address: &String| rpc::host_and_port(address).unwrap_or(address).to_owned();
            let tasks = tasks.iter().map(|(&index, address)| (index, bare(address))).collect();
            proto::JobDef { name: name.clone(), tasks }
        });
        let mut request = CreateContextRequest {
            server_def: Some(proto::ServerDef {
                cluster: Some(proto::ClusterDef { job: job.collect() }),
                job_name: task.job.clone(),
                task_index: task.index,
                protocol: "grpc".into(),
            }),
            keep_alive_secs: settings.keep_alive.as_secs().min(i32::MAX as u64) as i64,
            context_id: 0,
        };
        // Each attempt has its own id, as one that timed out may yet succeed, and a worker refuses an id twice.
        let attempt = || {
            // Not from `fastrand`, which two clients may have seeded alike.
            request.context_id = RandomState::new().hash_one(std::process::id()).max(1);
            rpc::encode(&request)
        };
        let limits = Limits { retries: settings.retries, ..Settings::once(settings.timeout) };
        let reply: CreateContextResponse = peer.call_with(proto::CREATE_CONTEXT, attempt, limits).await?;

        let metrics = peer.metrics().clone();
        let link = Arc::new(Link::new(task.clone(), request.context_id, settings.max_reply_bytes, metrics));
        let worker = Arc::new(EagerWorker(link.clone()));
        let driver = Driver { link, peer, settings };
        let mut member =
            Self { running: io.spawn(driver.clone().run()), driver, worker, devices: Vec::new() };
        match read_devices(&reply, task) {
            Ok(devices) => member.devices = devices,
            Err(error) => {
                member.close().await;
                return Err(error);
            }
        }
        Ok(member)
    }

    pub(super) fn peer(&self) -> &Peer {
        &self.driver.peer
    }

    pub(super) fn worker(&self) -> Arc<dyn Worker> {
        self.worker.clone()
    }

    pub(super) fn devices(&self) -> impl Iterator<Item = (DeviceName, Arc<dyn Worker>)> {
        self.devices.iter().map(|name| (name.clone(), self.worker()))
    }

    /// Whether the worker answers, with all its values.
    pub(super) async fn is_alive(&self) -> bool {
        let is_lost = || self.driver.link.inspect(|queue| queue.lost().is_some());
        !is_lost() && self.driver.keep_alive(self.driver.settings.timeout).await.is_ok() && !is_lost()
    }

    pub(super) async fn close(mut self) {
        self.running.abort();
        // Once it has ended, it sets no more metrics.
        let _ = (&mut self.running).await;
        let Driver { link, peer, settings } = &self.driver;
        let closed =
            Error::new(ErrorKind::Unavailable, format!("the context on {} has been closed", link.task));
        link.change(|queue| queue.lose(closed));
        let request = ContextRequest { context_id: link.context_id };
        let limits = Settings::once(settings.timeout.min(CLOSE_TIMEOUT));
        if let Err(error) = peer.call::<Empty>(proto::CLOSE_CONTEXT, &request, limits).await {
            tracing::debug!("{}: {error}", link.task);
        }
    }
}

fn read_devices(reply: &CreateContextResponse, task: &Task) -> Result<Vec<DeviceName>> {
    let own: DeviceName = task.to_string().parse()?;
    let mut devices = Vec::new();
    for device in &reply.device_attributes {
        let name = device.name.parse::<DeviceName>().ok().filter(DeviceName::is_full);
        let name = name.ok_or_else(|| rpc::malformed("it lists a device without a full name"))?;
        if !own.matches(&name) {
            let message =
                format!("the server at this task's address is another task: it has the device {name}");
            return Err(Error::new(ErrorKind::FailedPrecondition, message));
        }
        devices.push(name);
    }
    if devices.is_empty() {
        return Err(rpc::malformed("it lists no device"));
    }
    Ok(devices)
}
