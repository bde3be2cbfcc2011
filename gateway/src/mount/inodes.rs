//! The inodes that the kernel holds, each one version of a file or a folder.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant, UNIX_EPOCH};

use fuser::INodeNo;
use lru::LruCache;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tensorweir_filesystem::Metadata;
use tensorweir_monitoring::IntGaugeCell;

use super::folder_time::FolderTime;

/// How many inodes the kernel is told to forget before the table is looked at again.
const BATCH: usize = 1024;
/// Time for the kernel's answers to a batch to arrive.
const PAUSE: Duration = Duration::from_millis(1);
/// The wait after a batch that freed nothing, as when the files are open.
const LONG_PAUSE: Duration = Duration::from_millis(100);

/// What tells one version of a file from another.
#[derive(Debug, Clone, Default)]
pub(super) struct Version {
    pub(super) size: u64,
    /// In whole seconds, as a listing may be more exact than a header.
    pub(super) modified: Option<u64>,
    /// The strong ETag, without which a file is never cached.
    pub(super) etag: Option<Box<str>>,
}

impl Version {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Self {
            size: metadata.size,
            modified: modified.map(|time| time.as_secs()),
            etag: metadata.strong_etag().map(Into::into),
        }
    }

    pub(super) fn identity(&self) -> (u64, Option<&str>, Option<u64>) {
        (self.size, self.etag.as_deref(), self.modified.filter(|_| self.etag.is_none()))
    }
}

#[derive(Debug)]
pub(super) struct Node {
    pub(super) parent: INodeNo,
    pub(super) path: Box<str>,
    /// `None` for a folder.
    pub(super) version: Option<Version>,
    /// How many of its bytes the kernel has been given, and may still have.
    pub(super) delivered: AtomicU64,
    /// When the latest lookup of its name began. That of an open comes right before it.
    pub(super) looked_up: Mutex<Instant>,
    /// `None` for a file.
    pub(super) time: Option<Box<FolderTime>>,
}

impl Node {
    pub(super) fn child(&self, number: INodeNo, name: &str, version: Option<Version>) -> Self {
        let path = [&*self.path, name, if version.is_some() { "" } else { "/" }].concat();
        Self::new(number, path.into(), version)
    }

    fn new(parent: INodeNo, path: Box<str>, version: Option<Version>) -> Self {
        let time = version.is_none().then(|| Box::new(FolderTime::new()));
        Self { parent, path, version, delivered: 0.into(), looked_up: Mutex::new(Instant::now()), time }
    }

    fn name(&self) -> &str {
        self.path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    }

    fn identity(&self) -> impl Hash + Eq {
        (&self.path, self.version.as_ref().map(Version::identity))
    }
}

pub(super) struct Inodes {
    root: Arc<Node>,
    limit: usize,
    table: Mutex<Table>,
    overfull: Condvar,
    count: IntGaugeCell,
}

struct Table {
    /// With the number of times that the kernel was given each.
    nodes: LruCache<INodeNo, (Arc<Node>, u64)>,
    folders: usize,
    is_closed: bool,
}

impl Table {
    /// A hash, so that an unchanged file has the same number after the kernel has forgotten it.
    fn number(&self, node: &Node) -> INodeNo {
        let mut hasher = DefaultHasher::new();
        node.identity().hash(&mut hasher);
        let mut number = INodeNo(hasher.finish());
        let is_taken =
            |number| self.nodes.peek(&number).is_some_and(|(old, _)| old.identity() != node.identity());
        while number.0 <= INodeNo::ROOT.0 || is_taken(number) {
            number.0 = number.0.wrapping_add(1);
        }
        number
    }
}

impl Inodes {
    pub(super) fn new(limit: usize, count: IntGaugeCell) -> Self {
        Self {
            root: Arc::new(Node::new(INodeNo::ROOT, "".into(), None)),
            limit,
            table: Mutex::new(Table { nodes: LruCache::unbounded(), folders: 0, is_closed: false }),
            overfull: Condvar::new(),
            count,
        }
    }

    pub(super) fn get(&self, number: INodeNo) -> Option<Arc<Node>> {
        if number == INodeNo::ROOT {
            return Some(Arc::clone(&self.root));
        }
        self.table.lock().nodes.get(&number).map(|(node, _)| Arc::clone(node))
    }

    /// The number that `node` has or would get.
    pub(super) fn number(&self, node: &Node) -> INodeNo {
        self.table.lock().number(node)
    }

    /// Notes that the kernel is given `node` once more.
    pub(super) fn remember(&self, node: Node) -> (INodeNo, Arc<Node>) {
        let mut table = self.table.lock();
        let number = table.number(&node);
        if let Some((known, references)) = table.nodes.get_mut(&number) {
            *references += 1;
            return (number, Arc::clone(known));
        }
        let node = Arc::new(node);
        table.folders += usize::from(node.version.is_none());
        table.nodes.put(number, (Arc::clone(&node), 1));
        self.count.set(table.nodes.len() as i64);
        if table.nodes.len() > self.limit {
            self.overfull.notify_one();
        }
        (number, node)
    }

    pub(super) fn forget(&self, number: INodeNo, times: u64) {
        let mut table = self.table.lock();
        let Some((node, references)) = table.nodes.peek_mut(&number) else { return };
        *references = references.saturating_sub(times);
        if *references == 0 {
            let is_folder = node.version.is_none();
            table.folders -= usize::from(is_folder);
            table.nodes.pop(&number);
            self.count.set(table.nodes.len() as i64);
        }
    }

    /// Whether inodes are being made faster than they are trimmed.
    pub(super) fn is_crowded(&self) -> bool {
        self.table.lock().nodes.len() > self.limit.saturating_add(BATCH)
    }

    /// Until [`close`](Self::close), gives `evict` the folder and name of old inodes whenever there are too many.
    /// Left alone, the kernel forgets only when the machine runs short of memory.
    pub(super) fn keep_trimmed(&self, evict: impl Fn(INodeNo, &str)) {
        let mut table = self.table.lock();
        while !table.is_closed {
            if table.nodes.len() <= self.limit {
                self.overfull.wait(&mut table);
                continue;
            }
            let victims = self.victims(&mut table);
            MutexGuard::unlocked(&mut table, || {
                victims.iter().for_each(|(_, node)| evict(node.parent, node.name()));
                std::thread::sleep(PAUSE);
            });
            if victims.iter().all(|(number, _)| table.nodes.contains(number)) {
                self.overfull.wait_for(&mut table, LONG_PAUSE);
            }
        }
    }

    /// The least recently used. They go to the back of the queue, since the kernel keeps those that are open.
    fn victims(&self, table: &mut Table) -> Vec<(INodeNo, Arc<Node>)> {
        // A folder goes last: all below it goes too, and a process that sits in it loses its `getcwd`.
        let spares_folders = table.folders <= self.limit / 2;
        let count = BATCH.min(self.limit / 8 + 1);
        let oldest = table.nodes.iter().rev().take(count);
        let mut victims: Vec<_> = oldest.map(|(number, (node, _))| (*number, Arc::clone(node))).collect();
        for (number, _) in &victims {
            table.nodes.promote(number);
        }
        victims.retain(|(_, node)| node.version.is_some() || !spares_folders);
        victims
    }

    pub(super) fn close(&self) {
        self.table.lock().is_closed = true;
        self.count.set(0);
        self.overfull.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use tensorweir_monitoring::Registry;

    use super::super::metrics::Metrics;
    use super::*;

    fn inodes(limit: usize) -> Inodes {
        Inodes::new(limit, Registry::new().component::<Metrics>().unwrap().inodes("/mnt"))
    }

    fn add(inodes: &Inodes, name: &str, etag: Option<&str>) -> INodeNo {
        let version = etag.map(|etag| Version::of(&Metadata::file(1, Some(etag))));
        inodes.remember(inodes.root.child(INodeNo::ROOT, name, version)).0
    }

    #[test]
    fn a_number_stands_for_one_version_and_outlives_being_forgotten() {
        let inodes = inodes(10);
        let old = add(&inodes, "a", Some("1"));
        assert_eq!(add(&inodes, "a", Some("1")), old);
        assert_ne!(add(&inodes, "a", Some("2")), old);
        assert_ne!(add(&inodes, "b", Some("1")), old);

        inodes.forget(old, 1);
        assert!(inodes.get(old).is_some());
        inodes.forget(old, 1);
        assert!(inodes.get(old).is_none());
        assert_eq!(add(&inodes, "a", Some("1")), old);
    }

    #[test]
    fn the_least_recently_used_files_go_before_any_folder() {
        let inodes = inodes(16);
        add(&inodes, "folder", None);
        let numbers: Vec<_> = (0..16).map(|name| add(&inodes, &name.to_string(), Some("1"))).collect();
        inodes.get(numbers[0]);
        let victims = inodes.victims(&mut inodes.table.lock());
        assert_eq!(victims.iter().map(|(_, node)| node.name()).collect::<Vec<_>>(), ["1", "2"]);
    }
}
