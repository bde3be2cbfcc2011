//! The inodes that the kernel holds, each one version of a file or a folder.
//!
//! Only a change through the mount itself gives an inode another version or another path.
//!
//! Beyond the limit on inodes, the kernel is told to forget the least recently used. Open files are kept, and so
//! are folders unless they take up half of the limit.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use fuser::INodeNo;
use lru::LruCache;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tensorweir_filesystem::Metadata;
use tensorweir_monitoring::IntGaugeCell;

use super::drafts::Draft;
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

    /// One that no origin has, for an inode that no lookup is to find by its version.
    pub(super) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // An ETag holds no NUL.
        Self { etag: Some(format!("\0{}", NEXT.fetch_add(1, Relaxed)).into()), ..Self::default() }
    }

    /// With `time` as its own, since the reply to a write tells none.
    pub(super) fn at(self, time: SystemTime) -> Self {
        Self {
            modified: self.modified.or(time.duration_since(UNIX_EPOCH).ok().map(|time| time.as_secs())),
            ..self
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
    /// While it is open for writing, what it holds in place of its version.
    pub(super) draft: Option<Arc<Draft>>,
    before_detaching: Weak<Node>,
}

impl Node {
    pub(super) fn child(&self, number: INodeNo, name: &str, version: Option<Version>) -> Self {
        let path = [&*self.path, name, if version.is_some() { "" } else { "/" }].concat();
        Self::new(number, path.into(), version)
    }

    pub(super) fn new(parent: INodeNo, path: Box<str>, version: Option<Version>) -> Self {
        let time = version.is_none().then(|| Box::new(FolderTime::new()));
        Self {
            parent,
            path,
            version,
            delivered: 0.into(),
            looked_up: Mutex::new(Instant::now()),
            time,
            draft: None,
            before_detaching: Weak::new(),
        }
    }

    pub(super) fn with_draft(&self, draft: Arc<Draft>) -> Self {
        Self { draft: Some(draft), ..Self::new(self.parent, self.path.clone(), self.version.clone()) }
    }

    /// Whether this is what became of `earlier` when its name was deleted, with no change between.
    pub(super) fn was_detached_from(&self, earlier: &Arc<Self>) -> bool {
        self.before_detaching.as_ptr() == Arc::as_ptr(earlier)
    }

    /// Notes that a folder's names have been changed through the mount.
    pub(super) fn touch(&self) {
        if let Some(time) = &self.time {
            time.touch();
        }
    }

    pub(super) fn name(&self) -> &str {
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
    /// In a writable mount, the inode that each path last had. One that has been changed is not found by its hash.
    by_path: Option<HashMap<Box<str>, INodeNo>>,
    folders: usize,
    is_closed: bool,
}

impl Table {
    fn number(&self, node: &Node) -> INodeNo {
        let latest = self
            .at(&node.path)
            .filter(|(_, known)| known.draft.is_some() || known.identity() == node.identity());
        latest.map_or_else(|| self.hashed_number(node), |(number, _)| number)
    }

    fn at(&self, path: &str) -> Option<(INodeNo, Arc<Node>)> {
        let number = *self.by_path.as_ref()?.get(path)?;
        Some((number, Arc::clone(&self.nodes.peek(&number)?.0)))
    }

    fn link(&mut self, path: &str, number: INodeNo) {
        if let Some(by_path) = self.by_path.as_mut().filter(|by_path| by_path.get(path) != Some(&number)) {
            by_path.insert(path.into(), number);
        }
    }

    fn unlink(&mut self, path: &str, number: INodeNo) {
        if let Some(by_path) = self.by_path.as_mut().filter(|by_path| by_path.get(path) == Some(&number)) {
            by_path.remove(path);
        }
    }

    fn replace(&mut self, number: INodeNo, node: Node) {
        let Some((known, _)) = self.nodes.peek_mut(&number) else { return };
        let node = Arc::new(node);
        let old = std::mem::replace(known, Arc::clone(&node));
        self.unlink(&old.path, number);
        self.link(&node.path, number);
    }

    /// Makes an inode stand for nothing at the origin, so that its name gets another.
    fn detach(&mut self, number: INodeNo, keeps_draft: bool) {
        let Some((known, _)) = self.nodes.peek_mut(&number) else { return };
        let draft = known.draft.clone().filter(|_| keeps_draft);
        let detached = match &known.version {
            Some(old) => Node::new(
                known.parent,
                known.path.clone(),
                Some(Version { etag: Version::unique().etag, ..old.clone() }),
            ),
            // No name holds a NUL, so nothing is ever found in it.
            None => Node::new(known.parent, format!("{}\0{}/", known.path, number.0).into(), None),
        };
        let detached = Arc::new(Node { draft, before_detaching: Arc::downgrade(known), ..detached });
        let old = std::mem::replace(known, detached);
        self.unlink(&old.path, number);
    }

    /// `versions` are those of a file's object before and after its move. One that had none has only a draft.
    fn rename(
        &mut self,
        number: INodeNo,
        node: &Node,
        parent: INodeNo,
        to: String,
        versions: Option<(Version, Version)>,
    ) {
        let version = match (&node.version, versions) {
            (Some(own), Some((old, new))) if own.identity() == old.identity() => {
                Some(Version { modified: own.modified, ..new })
            }
            // If it was out of date, it is found to be so under the new name too.
            (own, _) => own.clone(),
        };
        self.replace(number, Node { draft: node.draft.clone(), ..Node::new(parent, to.into(), version) });
    }

    /// A hash, so that an unchanged file has the same number after the kernel has forgotten it.
    fn hashed_number(&self, node: &Node) -> INodeNo {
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
    pub(super) fn new(limit: usize, count: IntGaugeCell, is_writable: bool) -> Self {
        Self {
            root: Arc::new(Node::new(INodeNo::ROOT, "".into(), None)),
            limit,
            table: Mutex::new(Table {
                nodes: LruCache::unbounded(),
                by_path: is_writable.then(HashMap::new),
                folders: 0,
                is_closed: false,
            }),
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
        self.enter(&mut table, number, node)
    }

    /// The same for the file that is being written at `path`, if there is one.
    pub(super) fn remember_draft(&self, path: &str) -> Option<(INodeNo, Arc<Node>)> {
        let mut table = self.table.lock();
        let (number, node) = table.at(path).filter(|(_, node)| node.draft.is_some())?;
        table.nodes.get_mut(&number)?.1 += 1;
        Some((number, node))
    }

    /// The same for a file that has just been created, whatever has had its name.
    pub(super) fn add_new(&self, node: Node) -> (INodeNo, Arc<Node>) {
        let mut table = self.table.lock();
        let number = table.hashed_number(&node);
        self.enter(&mut table, number, node)
    }

    fn enter(&self, table: &mut Table, number: INodeNo, node: Node) -> (INodeNo, Arc<Node>) {
        table.link(&node.path, number);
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
            let node = Arc::clone(node);
            let is_folder = node.version.is_none();
            table.unlink(&node.path, number);
            table.folders -= usize::from(is_folder);
            table.nodes.pop(&number);
            self.count.set(table.nodes.len() as i64);
        }
    }

    pub(super) fn replace(&self, number: INodeNo, node: Node) {
        self.table.lock().replace(number, node);
    }

    /// The same, unless the inode is no longer `expected`.
    pub(super) fn replace_if(&self, number: INodeNo, expected: &Arc<Node>, node: Node) -> bool {
        let mut table = self.table.lock();
        let is_same = table.nodes.peek(&number).is_some_and(|(known, _)| Arc::ptr_eq(known, expected));
        is_same.then(|| table.replace(number, node)).is_some()
    }

    /// For an inode whose pages may hold what the origin never got. Its handles go on with its draft, if that is kept.
    pub(super) fn detach(&self, number: INodeNo, keeps_draft: bool) {
        self.table.lock().detach(number, keeps_draft);
    }

    /// For a name that has been deleted. The kernel takes its inode for dead, so a new file there needs another.
    pub(super) fn detach_path(&self, path: &str) {
        let mut table = self.table.lock();
        if let Some((number, _)) = table.at(path) {
            table.detach(number, true);
        }
    }

    pub(super) fn rename_file(
        &self,
        from: &str,
        to: &str,
        parent: INodeNo,
        versions: Option<(Version, Version)>,
    ) -> Option<INodeNo> {
        let mut table = self.table.lock();
        let (number, node) = table.at(from)?;
        table.rename(number, &node, parent, to.to_owned(), versions);
        Some(number)
    }

    pub(super) fn rename_folder(
        &self,
        from: &str,
        to: &str,
        parent: INodeNo,
        versions: impl Fn(&str) -> Option<(Version, Version)>,
    ) {
        let mut table = self.table.lock();
        let paths = table.by_path.iter().flat_map(HashMap::keys).filter(|path| path.starts_with(from));
        for (number, node) in Vec::from_iter(paths.filter_map(|path| table.at(path))) {
            let parent = if *node.path == *from { parent } else { node.parent };
            table.rename(
                number,
                &node,
                parent,
                [to, &node.path[from.len()..]].concat(),
                versions(&node.path),
            );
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
        Inodes::new(limit, Registry::new().component::<Metrics>().unwrap().inodes("/mnt"), true)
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
