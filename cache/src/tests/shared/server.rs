//! A server in memory that does what [`Store`] asks of one, and fails on demand.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::shared::store::{Bid, Connector, Fault, Name, Reply, Status, Store};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Mood {
    #[default]
    Well,
    Slow,
    Hung,
    Dead,
    ReadOnly,
}

pub(super) struct Held {
    holder: u64,
    until: Instant,
    is_wanted: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) mood: Mood,
    pub(super) capacity: u64,
    pub(super) entries: HashMap<Name, Vec<u8>>,
    pub(super) leases: HashMap<Name, Held>,
}

#[derive(Clone, Default)]
pub(super) struct Server(pub(super) Arc<Mutex<State>>);

impl Server {
    fn answer<'a, T>(&'a self, act: impl FnOnce(&mut State) -> T + Send + 'a) -> Reply<'a, T> {
        async move {
            let mood = self.0.lock().mood;
            match mood {
                Mood::Well | Mood::ReadOnly => sleep(Duration::from_millis(1)).await,
                Mood::Slow => sleep(Duration::from_millis(400)).await,
                Mood::Hung => std::future::pending().await,
                Mood::Dead => return Err(Fault::Failed("connection refused".into())),
            }
            let mut state = self.0.lock();
            state.leases.retain(|_, lease| lease.until > Instant::now());
            Ok(act(&mut state))
        }
        .boxed()
    }

    fn write<'a, T: 'a>(&'a self, act: impl FnOnce(&mut State) -> T + Send + 'a) -> Reply<'a, T> {
        let unless_read_only = |state: &mut State| (state.mood != Mood::ReadOnly).then(|| act(state));
        self.answer(unless_read_only).map(|reply| reply?.ok_or(Fault::Refused)).boxed()
    }
}

impl Connector for Server {
    fn connect(&self) -> Reply<'_, Arc<dyn Store>> {
        self.answer(|_| Arc::new(self.clone()) as Arc<dyn Store>)
    }
}

impl Store for Server {
    fn status(&self) -> Reply<'_, Status> {
        self.answer(|&mut State { capacity, ref entries, .. }| {
            let used = entries.values().map(|entry| entry.len() as u64).sum();
            let fullness = if capacity == 0 { 0.0 } else { used as f64 / capacity as f64 };
            Status { is_cluster: false, used, capacity, fullness }
        })
    }

    fn length(&self, name: Name, _: Duration) -> Reply<'_, Option<u64>> {
        self.answer(move |state| state.entries.get(&name).map(|entry| entry.len() as u64))
    }

    fn get(&self, name: Name) -> Reply<'_, Option<Vec<u8>>> {
        self.answer(move |state| state.entries.get(&name).cloned())
    }

    fn put<'a>(&'a self, name: Name, parts: [&'a [u8]; 2], _: Duration) -> Reply<'a, ()> {
        self.write(move |state| {
            state.entries.insert(name, parts.concat());
            state.leases.remove(&name);
        })
    }

    fn remove(&self, name: Name) -> Reply<'_, ()> {
        self.write(move |state| drop(state.entries.remove(&name)))
    }

    fn acquire(&self, name: Name, holder: u64, life: Duration) -> Reply<'_, Bid> {
        self.write(move |state| match state.leases.get_mut(&name) {
            _ if state.entries.contains_key(&name) => Bid::Stored,
            Some(lease) => {
                lease.is_wanted = true;
                Bid::Held
            }
            None => {
                state.leases.insert(name, Held { holder, until: Instant::now() + life, is_wanted: false });
                Bid::Granted
            }
        })
    }

    fn renew(&self, name: Name, holder: u64, life: Duration) -> Reply<'_, bool> {
        self.write(move |state| {
            state.leases.get_mut(&name).filter(|lease| lease.holder == holder).is_some_and(|lease| {
                lease.until = Instant::now() + life;
                lease.is_wanted
            })
        })
    }
}
