//! The life of one filesystem: random steps, and then a crash or an orderly end.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tensorweir_filesystem::{ErrorKind, FileSystem};
use tensorweir_monitoring::Registry;
use tokio::task::{JoinError, JoinSet, yield_now};
use tokio::time::{sleep, timeout};

use super::client::{Client, Outcome};
use super::disk::{CACHE_DIR, Drive, Health};
use super::origin::Origin;
use super::world::{IDLE_TIMEOUT, World, url_of};

/// On the paused clock, and far beyond all stalls and retries.
const HANG: Duration = Duration::from_secs(3600);

pub(super) struct Process {
    client: Client,
    world: Arc<World>,
    drive: Arc<Drive>,
    calls: JoinSet<()>,
    /// Readers that stall, which do not count among the settings' readers.
    stalled: JoinSet<()>,
}

impl Process {
    pub(super) fn start(world: &Arc<World>, drive: &Arc<Drive>) -> Self {
        world.state().files.iter_mut().for_each(|history| history.restart());
        let (settings, origin) = (&world.settings, Origin(world.clone()));
        let mut builder = FileSystem::builder()
            .registry(Registry::new())
            .block_size(settings.block_size)
            .cache_memory(settings.memory)
            .eviction(settings.eviction)
            .stat_ttl(settings.ttl)
            .max_attempts(settings.attempts)
            .idle_timeout(IDLE_TIMEOUT)
            .scheme("model", move |_| Ok(Arc::new(origin.clone())));
        if let Some(budget) = settings.disk {
            builder = builder.cache_dir(CACHE_DIR).cache_disk(budget).disk(drive.mount());
        }
        let client = Client::new(builder.build().unwrap(), world.clone());
        Self {
            client,
            world: world.clone(),
            drive: drive.clone(),
            calls: JoinSet::new(),
            stalled: JoinSet::new(),
        }
    }

    pub(super) async fn step(&mut self) {
        let (world, client) = (self.world.clone(), self.client.clone());
        match world.pick(0..=99) {
            0..8 => self.call("open", client.open()),
            8..30 => self.call("read", client.read()),
            30..42 => self.call("stream", client.stream(None)),
            42..50 => self.call("read in pieces", client.read_in_pieces()),
            50..52 => {
                let pause = Duration::from_millis(world.pick(0..=20_000));
                self.stalled.spawn(watch(world.clone(), "stalled stream", client.stream(Some(pause))));
            }
            52..54 => self.call("stat", client.stat()),
            54..56 => self.call("revalidate", client.revalidate()),
            56 if world.one_in(2) => self.call("list", client.list()),
            56 => self.call("sweep", client.sweep()),
            57..59 => self.call("prefetch", client.prefetch()),
            59..61 => self.call("warm", client.warm()),
            61..65 => self.call("own write", client.change(false)),
            65 => self.call("own deletion", client.change(true)),
            _ => world.count("event", self.event().await),
        }
        while self.calls.len() >= world.settings.readers {
            self.calls.join_next().await.into_iter().for_each(rethrow);
        }
        if world.one_in(2) {
            yield_now().await;
        }
        std::iter::from_fn(|| self.calls.try_join_next().or_else(|| self.stalled.try_join_next()))
            .for_each(rethrow);
        self.check_budgets();
    }

    fn call(&mut self, name: &'static str, call: impl Future<Output = Outcome> + Send + 'static) {
        self.calls.spawn(watch(self.world.clone(), name, call));
    }

    /// A step that is no call to wait for.
    async fn event(&self) -> &'static str {
        let (world, file) = (&self.world, self.world.pick_file());
        match world.pick(0..=33) {
            0..6 => {
                let contents = world.new_contents(file);
                world.state().files[file].replace(Some(contents));
                "overwrite"
            }
            6 => {
                world.state().files[file].replace(None);
                "deletion"
            }
            7..11 => {
                self.client.fs.announce(&url_of(file));
                "announcement"
            }
            11..15 if world.settings.disk.is_some() => {
                self.drive.state().damage();
                "disk damage"
            }
            15 => {
                world.state().origin_faults = [0, 0, 0, 0, 2, 10, 10, 60][world.pick(0..=7) as usize];
                let health = [Health::Full, Health::ReadOnly, Health::Flaky].get(world.pick(0..=11) as usize);
                self.drive.state().health = health.copied().unwrap_or(Health::Sound);
                "change of weather"
            }
            16 => {
                // Otherwise bytes on disk could be read with no wait too.
                self.drive.state().has_page_cache = false;
                let found = self.client.bytes_in_memory();
                self.drive.state().has_page_cache = true;
                assert!(found <= world.settings.memory, "{found} bytes can be read from memory");
                "census of memory"
            }
            17..20 => {
                timeout(HANG, self.client.fs.flush_disk()).await.expect("flushing hangs");
                "flush"
            }
            _ => {
                let longest = if world.one_in(20) { 7000 } else { 30 };
                sleep(Duration::from_millis(world.pick(0..=longest))).await;
                "pause"
            }
        }
    }

    fn check_budgets(&self) {
        let (used, peak) = (self.client.fs.snapshot().memory.used_bytes, self.drive.state().peak);
        assert!(used <= self.world.settings.memory, "{used} bytes of memory are in use");
        assert!(peak <= self.world.settings.disk.unwrap_or(0), "{peak} bytes of disk were in use");
    }

    pub(super) fn crash(self) {
        self.drive.kill();
        self.count_metrics();
        self.world.count("end", "crash");
    }

    /// Once the origin has recovered, everything can be read, and then all memory comes back.
    pub(super) async fn finish(mut self) {
        self.world.state().origin_faults = 0;
        while let Some(ended) = self.calls.join_next().await {
            rethrow(ended);
        }
        while let Some(ended) = self.stalled.join_next().await {
            rethrow(ended);
        }
        sleep(HANG).await;
        for file in 0..self.world.settings.files.min(8) {
            // With no fault left to excuse it, only a file that is gone can fail.
            let _ = timeout(HANG, self.client.read_whole(file)).await.expect("a last read hangs");
        }
        sleep(HANG).await;
        timeout(HANG, self.client.fs.flush_disk()).await.expect("flushing hangs");
        self.check_budgets();
        self.count_metrics();

        let (registry, world) = (self.client.fs.registry().clone(), self.world.clone());
        drop(self);
        sleep(HANG).await;
        let used = total(&registry.encode_text(), "weir_cache_used_bytes", "memory");
        assert_eq!(used, Some(0), "memory has not come back");
        world.count("end", "orderly");
    }

    /// Shows which of the filesystem's paths were taken.
    fn count_metrics(&self) {
        let (metrics, tally) = (self.client.fs.registry().encode_text(), &mut self.world.state().tally);
        for (name, label) in [
            ("weir_read_bytes_total", "memory"),
            ("weir_read_bytes_total", "disk"),
            ("weir_read_bytes_total", "origin"),
            ("weir_cache_corrupt_blocks_total", ""),
            ("weir_revalidations_total", "listing"),
            ("weir_origin_hedges_total", ""),
        ] {
            tally.add(name, label, total(&metrics, name, label).unwrap_or(0));
        }
    }
}

/// The sum of a metric's series that mention `label`, if there are any.
fn total(metrics: &str, name: &str, label: &str) -> Option<u64> {
    let series = metrics.lines().filter(|line| line.starts_with(name) && line.contains(label));
    series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).reduce(|a, b| a + b)
}

/// Runs a call, cancels one in eight at some poll, and counts how it ended.
async fn watch(world: Arc<World>, name: &'static str, call: impl Future<Output = Outcome>) {
    let mut polls = if world.one_in(8) { world.pick(1..=5) } else { u64::MAX };
    let mut call = pin!(call);
    let cancellable = poll_fn(|cx| {
        if polls == 0 {
            return Poll::Ready(None);
        }
        polls -= 1;
        match call.as_mut().poll(cx) {
            // The others are cancelled when they are woken, so that the wake-up is lost with them.
            Poll::Pending if polls == 0 && world.one_in(2) => Poll::Ready(None),
            poll => poll.map(Some),
        }
    });
    let outcome = match timeout(HANG, cancellable).await.unwrap_or_else(|_| panic!("{name} hangs")) {
        None => "cancelled",
        Some(Ok(())) => "ok",
        Some(Err(ErrorKind::Changed)) => "changed",
        Some(Err(ErrorKind::NotFound)) => "not found",
        Some(Err(_)) => "origin failed",
    };
    world.count(name, outcome);
}

fn rethrow(ended: Result<(), JoinError>) {
    ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
}
