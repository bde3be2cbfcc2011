//! The open accounts, and which of them a client's reads belong to.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use crate::account::{Account, Probe, Probes};
use crate::identity::{Declaration, Identity};
use crate::process::{self, Process, Program, Status};
use crate::record::{End, Record};
use crate::timeline::now_ms;

/// Beyond this many, new clients count under the process's own account.
const MAX_ACCOUNTS: usize = 256;
const MAX_PROCESSES: usize = 256;
const MAX_CLIENTS: usize = 16_384;
const MAX_ANCESTORS: usize = 16;
/// The numbers of threads and sockets are used again, so what was found out about them is forgotten this often.
const CLIENT_LIFE_MS: u64 = 30_000;
/// An account whose process cannot be watched is closed after this much silence.
const SILENCE_MS: u64 = 60_000;
/// A tool that is run again within this time, as in a shell's loop, is the same job.
const REPEAT_MS: u64 = 2000;
/// Longer access keys are a cloud's, which a client had lying about, and are not shown whole.
const MAX_PLAIN_KEY: usize = 15;

/// What a door knows of a client that has not said who it is.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Client {
    /// A thread of this machine.
    Thread(u32),
    /// Whoever on this machine has the socket with this inode.
    Socket(u64),
    /// A client elsewhere, with the access key that it signs with.
    Remote(IpAddr, Option<String>),
}

/// The accounts of one node or program.
#[derive(Debug)]
pub struct Accounts {
    own: RwLock<Account>,
    probes: Probes,
    entries: Mutex<Vec<Entry>>,
    /// What has been found out, and since when.
    clients: RwLock<(HashMap<Client, Account>, u64)>,
    /// The processor time of this process at the last sample.
    own_cpu_seconds: Mutex<Option<f64>>,
    key_prefix: Option<String>,
}

#[derive(Debug)]
struct Entry {
    account: Account,
    owner: Owner,
    /// The live processes that have read for it, each with its processor time so far.
    processes: HashMap<Process, f64>,
    /// The parent of the first of them.
    parent: Option<u32>,
    /// Where its steps come from, if that is another machine.
    address: Option<IpAddr>,
    is_named: bool,
    heard_ms: u64,
}

/// What keeps an account open.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Owner {
    Process(Process),
    /// Any of the processes of one program that the same parent starts.
    Tool {
        parent: u32,
        name: String,
        rank: Option<u32>,
    },
    /// A process that cannot be watched, or an access key. It is taken to have ended once it falls silent.
    Unseen(String),
    /// This program, until it ends the account.
    Program(String),
}

impl Default for Accounts {
    fn default() -> Self {
        let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let probes = Probes::default();
        Self {
            own: RwLock::new(Account::new(Identity::named(&name).bounded(), 0, 0, Some(Arc::clone(&probes)))),
            probes,
            entries: Mutex::default(),
            clients: RwLock::default(),
            own_cpu_seconds: Mutex::new(process::status(std::process::id()).map(|own| own.cpu_seconds)),
            key_prefix: process::key_prefix(),
        }
    }
}

impl Accounts {
    /// The account of this process, which also takes the reads of no known job.
    pub fn own(&self) -> Account {
        self.own.read().clone()
    }

    /// Renames this process's account, which is called after its program by default.
    pub fn name_own(&self, name: &str) {
        self.own().describe(Identity::named(name), None);
    }

    /// Ends this process's account and begins another, for a program that runs one job after another. Caches that
    /// are built from now on count under it.
    pub fn restart_own(&self, name: &str) {
        let next = Account::new(Identity::named(name), 0, 0, Some(Arc::clone(&self.probes)));
        let ended = std::mem::replace(&mut *self.own.write(), next);
        ended.end(End::Finished);
        self.entries.lock().push(Entry::new(ended, Owner::Program(String::new())));
    }

    /// Has `probe` add to this process's account for as long as it lives.
    pub fn add_probe(&self, probe: Weak<dyn Probe>) {
        let mut probes = self.probes.lock();
        probes.retain(|probe| probe.strong_count() > 0);
        probes.push(probe);
    }

    /// The account of one of several jobs that this program runs. It stays open until it is [ended](Account::end).
    pub fn named(&self, name: &str) -> Account {
        self.enter(Owner::Program(name.to_owned()), Identity::named(name), |_| {})
    }

    /// The account of a client that says who it is. `worker` is the process that speaks, and `address` its machine,
    /// if that is another. This may block.
    pub fn declare(&self, said: &Declaration, worker: Option<u32>, address: Option<IpAddr>) -> Account {
        let pid = self.key_prefix.as_ref().and_then(|prefix| said.process.strip_prefix(prefix)?.parse().ok());
        let status = pid.and_then(process::status);
        let worker = worker.filter(|_| status.is_some()).and_then(process::status);
        let identity = said.identity.clone().bounded();

        let mut entries = self.entries.lock();
        // A process may end between its last words and their arrival.
        let seen = || {
            entries.iter().find(|entry| matches!(entry.owner, Owner::Process(its) if Some(its.pid) == pid))
        };
        let owner = match &status {
            Some(status) => Owner::Process(status.process),
            None => {
                seen().map_or_else(|| Owner::Unseen(hash(&said.process).to_string()), |it| it.owner.clone())
            }
        };
        let of_owner = |entry: &Entry| entry.owner == owner && !entry.account.has_ended();
        let is_it = |entry: &Entry| match said.is_named {
            true => !entry.is_named || entry.account.name() == identity.name,
            false => entry.account.is_current(),
        };
        let known = entries.iter().position(|entry| of_owner(entry) && is_it(entry));
        let Some(index) = known.or_else(|| open(&mut entries, &owner, &identity)) else { return self.own() };
        // Only a loop's word moves the process's reads to another of its jobs. A worker's may be out of date.
        if known.is_none() || worker.is_none() {
            let others = entries.iter().enumerate().filter(|(_, entry)| of_owner(entry));
            others.for_each(|(other, entry)| entry.account.set_current(other == index));
        }
        let is_current = |entry: &Entry| of_owner(entry) && entry.account.is_current();
        let index = entries.iter().position(is_current).unwrap_or(index);

        let entry = &mut entries[index];
        let name = if entry.is_named { entry.account.name() } else { identity.name.clone() };
        // A worker that was spawned does not know a rank that was set in code.
        let place = if identity.rank.is_some() { identity } else { entry.account.identity() };
        entry.account.describe(Identity { name, ..place }, said.cores);
        entry.is_named |= said.is_named;
        entry.address = address.or(entry.address);
        entry.heard_ms = now_ms();
        status.iter().chain(&worker).for_each(|status| entry.watch(status));
        entry.account.clone()
    }

    /// What [`identify`](Self::identify) has said of `client`, if that still holds. This never blocks.
    pub fn known(&self, client: &Client) -> Option<Account> {
        self.clients.read().0.get(client).filter(|account| account.is_current()).cloned()
    }

    /// The account of `client`, or else this process's own. This may block.
    pub fn identify(&self, client: &Client) -> Account {
        let account = match client {
            Client::Remote(address, key) => self.of_remote(*address, key.as_deref()),
            local => self.pid_of(local).and_then(|pid| self.of_process(pid)),
        };
        let account = account.unwrap_or_else(|| self.own());
        let (clients, _) = &mut *self.clients.write();
        if clients.len() == MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(client.clone(), account.clone());
        account
    }

    /// The account for steps that `client` sends without saying whose they are. This may block.
    pub fn identify_loop(&self, client: &Client) -> Account {
        // A script may read with one tool and send its steps with another.
        let parent = self.pid_of(client).and_then(process::status).map(|status| status.parent);
        let is_sibling = |entry: &&Entry| {
            matches!(entry.owner, Owner::Tool { .. }) && entry.parent == parent && entry.is_open()
        };
        let sibling = self.entries.lock().iter().find(is_sibling).map(|entry| entry.account.clone());
        let is_python = || self.pid_of(client).and_then(process::program).is_some_and(|it| it.is_python());
        sibling.filter(|_| !is_python()).unwrap_or_else(|| self.identify(client))
    }

    /// Adds a point to each timeline, and closes the accounts of jobs that have gone. Returns the last records of
    /// all that were closed since the last call. This may block.
    pub fn sample(&self) -> Vec<Record> {
        let (own, time_ms) = (self.own(), now_ms());
        let used = process::status(std::process::id()).map(|own| own.cpu_seconds);
        if let Some((now, before)) = used.zip(std::mem::replace(&mut *self.own_cpu_seconds.lock(), used)) {
            own.count(|totals| totals.cpu_seconds += now - before);
        }
        own.sample();

        // Looked at without the lock, which the doors need.
        let watched: Vec<_> =
            self.entries.lock().iter().flat_map(|it| it.processes.keys().copied()).collect();
        let used: HashMap<_, _> =
            watched.into_iter().map(|it| (it, it.status().map(|it| it.cpu_seconds))).collect();
        let mut entries = self.entries.lock();
        entries.iter_mut().for_each(|entry| entry.sample(&used, time_ms));
        let closed =
            entries.extract_if(.., |entry| entry.account.has_ended()).map(|entry| entry.account.record());
        let closed = closed.filter(|record| !record.is_blank()).collect();
        drop(entries);

        let (clients, since_ms) = &mut *self.clients.write();
        if time_ms >= *since_ms + CLIENT_LIFE_MS {
            (*clients, *since_ms) = (HashMap::new(), time_ms);
        }
        closed
    }

    /// Whether [`sample`](Self::sample) would close an account because its job has just ended. This may block.
    pub fn has_any_gone(&self) -> bool {
        if self.entries.lock().iter().any(|entry| entry.account.has_ended()) {
            return true;
        }
        let owner = |entry: &Entry| if let Owner::Process(owner) = entry.owner { Some(owner) } else { None };
        let owners: Vec<_> = self.entries.lock().iter().filter_map(owner).collect();
        owners.into_iter().any(|owner| owner.status().is_none())
    }

    /// The records of all accounts that have anything to show, and that [`sample`](Self::sample) has not returned.
    pub fn records(&self) -> Vec<Record> {
        let mut accounts: Vec<_> = self.entries.lock().iter().map(|entry| entry.account.clone()).collect();
        accounts.push(self.own());
        accounts.iter().map(Account::record).filter(|record| !record.is_blank()).collect()
    }

    fn pid_of(&self, client: &Client) -> Option<u32> {
        let pid = match *client {
            Client::Thread(thread) => process::process_of_thread(thread),
            Client::Socket(inode) => {
                let entries = self.entries.lock();
                let readers =
                    entries.iter().flat_map(|entry| entry.processes.keys()).map(|it| it.pid).collect();
                drop(entries);
                process::owner_of_socket(inode, readers)
            }
            Client::Remote(..) => None,
        };
        pid.filter(|&pid| pid != std::process::id())
    }

    fn of_process(&self, pid: u32) -> Option<Account> {
        let status = process::status(pid)?;
        let (mut top, mut program) = (process::status(pid)?, process::program(pid)?);
        for _ in 0..MAX_ANCESTORS {
            if let Some(account) = self.adopt(top.process, &status) {
                return Some(account);
            }
            match process::program(top.parent).zip(process::status(top.parent)) {
                Some((parents, parent)) if program.works_for(&parents) => (top, program) = (parent, parents),
                _ => break,
            }
        }
        let owner = if program.is_python() { Owner::Process(top.process) } else { tool(&top, &program) };
        if let Owner::Tool { .. } = owner {
            // A tool that a job runs, such as `ffmpeg` or `tar`, reads for that job.
            let ancestors =
                std::iter::successors(process::status(top.parent), |it| process::status(it.parent));
            if let Some(account) =
                ancestors.take(MAX_ANCESTORS).find_map(|it| self.adopt_tool(it.process, &status))
            {
                return Some(account);
            }
        }
        Some(self.enter(owner, program.identity, |entry| {
            [&top, &status].into_iter().for_each(|it| entry.watch(it))
        }))
    }

    /// The account of `owner`, which now watches `worker` too.
    fn adopt(&self, owner: Process, worker: &Status) -> Option<Account> {
        let mut entries = self.entries.lock();
        let entry =
            entries.iter_mut().find(|entry| entry.owner == Owner::Process(owner) && entry.is_open())?;
        entry.watch(worker);
        Some(entry.account.clone())
    }

    /// Only a job that is in a loop adopts tools. Any other may be a launcher or a notebook, whose children are jobs.
    fn adopt_tool(&self, owner: Process, tool: &Status) -> Option<Account> {
        let is_looping = |it: &Entry| it.owner == Owner::Process(owner) && it.account.expects_step();
        let is_job = self.entries.lock().iter().any(is_looping);
        is_job.then(|| self.adopt(owner, tool)).flatten()
    }

    fn of_remote(&self, address: IpAddr, key: Option<&str>) -> Option<Account> {
        let entries = self.entries.lock();
        let there: Vec<_> = entries.iter().filter(|it| it.address == Some(address) && it.is_open()).collect();
        let named = there.iter().find(|entry| Some(&*entry.account.name()) == key);
        if let Some(entry) = named.or(there.first().filter(|_| there.len() == 1)) {
            return Some(entry.account.clone());
        }
        drop(entries);
        let key = key?;
        let name = match key.len() > MAX_PLAIN_KEY {
            true => format!("{}…", &key[..key.floor_char_boundary(8)]),
            false => key.to_owned(),
        };
        Some(self.enter(
            Owner::Unseen(format!("key {}", hash(key))),
            Identity::named(&name).bounded(),
            |_| {},
        ))
    }

    fn enter(&self, owner: Owner, identity: Identity, update: impl FnOnce(&mut Entry)) -> Account {
        let mut entries = self.entries.lock();
        let known = entries.iter().position(|entry| entry.owner == owner && entry.is_open());
        let Some(index) = known.or_else(|| open(&mut entries, &owner, &identity)) else { return self.own() };
        entries[index].heard_ms = now_ms();
        update(&mut entries[index]);
        entries[index].account.clone()
    }
}

fn tool(status: &Status, program: &Program) -> Owner {
    Owner::Tool { parent: status.parent, name: program.identity.name.clone(), rank: program.identity.rank }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

/// Opens an account if there is room, and returns its index.
fn open(entries: &mut Vec<Entry>, owner: &Owner, identity: &Identity) -> Option<usize> {
    let job_key = if identity.rank.is_some() { hash(&identity.run) } else { hash(owner) };
    (entries.len() < MAX_ACCOUNTS).then(|| {
        entries.push(Entry::new(Account::new(identity.clone(), hash(owner), job_key, None), owner.clone()));
        entries.len() - 1
    })
}

impl Entry {
    fn new(account: Account, owner: Owner) -> Self {
        let (processes, heard_ms) = (HashMap::new(), now_ms());
        Self { account, owner, processes, parent: None, address: None, is_named: false, heard_ms }
    }

    fn is_open(&self) -> bool {
        self.account.is_current()
    }

    fn watch(&mut self, status: &Status) {
        self.parent.get_or_insert(status.parent);
        if self.processes.len() < MAX_PROCESSES {
            self.processes.entry(status.process).or_insert(status.cpu_seconds);
        }
    }

    /// `used` has the processor time of each process that was looked at, or `None` if it has ended.
    fn sample(&mut self, used: &HashMap<Process, Option<f64>>, time_ms: u64) {
        let mut grown = 0.0;
        self.processes.retain(|process, before| match used.get(process) {
            Some(&Some(now)) => {
                grown += now - std::mem::replace(before, now);
                true
            }
            Some(None) => false,
            None => true,
        });
        self.account.count(|totals| totals.cpu_seconds += grown);

        let quiet_ms = time_ms.saturating_sub(self.account.sample().max(self.heard_ms));
        let has_gone = match &self.owner {
            Owner::Process(owner) => !self.processes.contains_key(owner),
            Owner::Tool { .. } => self.processes.is_empty() && quiet_ms >= REPEAT_MS,
            Owner::Unseen(_) => quiet_ms >= SILENCE_MS && !self.account.is_held(),
            Owner::Program(_) => false,
        };
        if has_gone {
            // A loop that ends in good order says so.
            self.account.end(if self.account.expects_step() { End::Interrupted } else { End::Finished });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    fn said(process: &str, name: &str, is_named: bool) -> Declaration {
        Declaration { identity: Identity::named(name), is_named, process: process.into(), cores: None }
    }

    #[test]
    fn a_first_name_renames_a_process_and_a_second_begins_another_job() {
        let accounts = Accounts::default();
        let declare = |name, is_named| accounts.declare(&said("p", name, is_named), None, None);
        let first = declare("train.py", false);
        assert_eq!((declare("a", true), declare("train.py", false).name()), (first.clone(), "a".into()));
        let second = declare("b", true);
        assert!(second != first && !first.is_current() && second.reader_key() == first.reader_key());
        assert_eq!(declare("train.py", false), second);
        assert_ne!(accounts.declare(&said("q", "b", true), None, None), second);
    }

    #[test]
    fn a_remote_reader_is_the_job_that_its_key_or_its_machine_names() {
        let (accounts, [here, there]) =
            (Accounts::default(), [1, 2].map(|host| IpAddr::from([10, 0, 0, host])));
        let reader = |address, key: &str| accounts.identify(&Client::Remote(address, Some(key.into())));
        let only = accounts.declare(&said("p", "a", true), None, Some(here));
        assert_eq!(reader(here, "lab"), only);
        let named = accounts.declare(&said("q", "b", true), None, Some(here));
        assert_eq!((reader(here, "b"), reader(here, "lab").name()), (named, "lab".into()));
        assert_eq!(reader(there, "AKIAIOSFODNN7EXAMPLE").name(), "AKIAIOSF…");
        assert_eq!(accounts.identify(&Client::Remote(there, None)), accounts.own());
    }

    #[test]
    fn accounts_are_bounded_and_an_ended_one_makes_room() {
        let accounts = Accounts::default();
        let all: Vec<_> = (0..=MAX_ACCOUNTS).map(|number| accounts.named(&number.to_string())).collect();
        assert_eq!(all[MAX_ACCOUNTS], accounts.own());
        all[0].count_read(Source::Memory, 7);
        all[0].end(End::Failed);
        let closed = accounts.sample();
        assert_eq!((closed[0].end, closed[0].timeline.growth().reads.bytes()), (Some(End::Failed), 7.0));
        assert_ne!(accounts.named("next"), accounts.own());
    }
}
