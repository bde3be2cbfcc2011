//! A user of the filesystem, who holds each answer against the reference.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tensorweir_filesystem::{Error, ErrorKind, File, FileSystem, Metadata, Result, WriteOptions};
use tokio::time::{Instant, sleep};

use super::world::{FOLDER, World, file_of, url_of};

/// How many files stay open for later reads.
const KEPT_OPEN: usize = 12;

/// How a call ended: well, or with an error that the reference allows.
pub(super) type Outcome<T = ()> = Result<T, ErrorKind>;

#[derive(Clone)]
pub(super) struct Client {
    pub(super) fs: FileSystem,
    pub(super) world: Arc<World>,
    open: Arc<Mutex<Vec<Handle>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Lookup {
    Open,
    Stat,
    Revalidate,
    Warm,
}

/// An open file, and the bytes that it must hold.
#[derive(Clone)]
struct Handle {
    opened: File,
    file: usize,
    version: usize,
    contents: Bytes,
}

impl Handle {
    fn expected(&self, range: &Range<u64>) -> &[u8] {
        let end = range.end.min(self.contents.len() as u64);
        &self.contents[range.start.min(end) as usize..end as usize]
    }

    fn check(&self, range: &Range<u64>, got: &[u8]) {
        let Self { file, version, .. } = self;
        assert!(got == self.expected(range), "wrong bytes in {range:?} of file {file}, version {version}");
    }
}

impl Client {
    pub(super) fn new(fs: FileSystem, world: Arc<World>) -> Self {
        Self { fs, world, open: Arc::default() }
    }

    /// Checks a call that tells which version `file` has.
    async fn look_up<T>(
        &self,
        file: usize,
        kind: Lookup,
        call: impl Future<Output = Result<T>>,
        metadata: impl Fn(&T) -> &Metadata,
    ) -> Outcome<(T, usize)> {
        let ttl = if kind == Lookup::Revalidate { Duration::ZERO } else { self.world.settings.ttl };
        let (began, oldest) = (Instant::now(), self.world.state().files[file].oldest_allowed(ttl));
        let outcome = call.await;
        let history = &self.world.state().files[file];
        let found = outcome.map_err(|error| {
            let was_missing = history.find(oldest, None).is_some();
            let was_empty = history.find(oldest, Some(&bytes::Bytes::new())).is_some();
            match (error.kind(), kind) {
                (ErrorKind::NotFound, _) if was_missing => {}
                // A missing or empty file may be a folder, and the faults of that listing belong to no file.
                (ErrorKind::Unavailable, Lookup::Stat) if was_missing || was_empty => {}
                (ErrorKind::Changed, Lookup::Warm) if oldest < history.current() => {}
                _ => history.check_excused(&error, began),
            }
            error.kind()
        })?;
        let version = history.check_version(metadata(&found), oldest);
        Ok((found, version))
    }

    async fn open_file(&self, file: usize) -> Outcome<Handle> {
        let (world, url) = (&self.world, url_of(file));
        let offset = world.pick(0..=4 * world.settings.block_size);
        let open = match world.pick(0..=5) {
            0 => self.fs.open_at(&url, offset).boxed(),
            1 => self.fs.open_with_attributes(&url, world.one_in(2).then_some(offset..offset + 100)).boxed(),
            _ => self.fs.open(&url).boxed(),
        };
        let (opened, version) = self.look_up(file, Lookup::Open, open, File::metadata).await?;
        let contents = world.state().files[file].contents(version).unwrap();
        let (handle, mut open) = (Handle { opened, file, version, contents }, self.open.lock());
        if open.len() == KEPT_OPEN {
            open.remove(0);
        }
        open.push(handle.clone());
        Ok(handle)
    }

    /// A file that was opened earlier, or is opened now.
    async fn handle(&self) -> Outcome<Handle> {
        let kept = self.open.lock().get(self.world.pick(0..=2 * KEPT_OPEN as u64) as usize).cloned();
        match kept {
            Some(handle) => Ok(handle),
            None => self.open_file(self.world.pick_file()).await,
        }
    }

    /// The whole file or any part, which may be empty or run past the end.
    fn range(&self, handle: &Handle) -> Range<u64> {
        let beyond = handle.contents.len() as u64 + 2;
        let start = self.world.pick(0..=beyond);
        if self.world.one_in(3) { 0..beyond } else { start..self.world.pick(start..=beyond) }
    }

    fn read_failed(&self, handle: &Handle, error: &Error, began: Instant) -> ErrorKind {
        let history = &mut self.world.state().files[handle.file];
        if error.kind() == ErrorKind::Changed && handle.version < history.current() {
            history.raise_floor(handle.version + 1);
        } else {
            history.check_excused(error, began);
        }
        error.kind()
    }

    async fn read_range(&self, handle: &Handle, range: Range<u64>) -> Outcome {
        let began = Instant::now();
        let got = handle.opened.read(range.clone()).await;
        handle.check(&range, &got.map_err(|error| self.read_failed(handle, &error, began))?);
        Ok(())
    }

    pub(super) async fn open(self) -> Outcome {
        self.open_file(self.world.pick_file()).await.map(drop)
    }

    pub(super) async fn stat(self) -> Outcome {
        let file = self.world.pick_file();
        self.look_up(file, Lookup::Stat, self.fs.stat(&url_of(file)), |seen| seen).await.map(drop)
    }

    pub(super) async fn revalidate(self) -> Outcome {
        let file = self.world.pick_file();
        self.look_up(file, Lookup::Revalidate, self.fs.revalidate(&url_of(file)), |seen| seen).await.map(drop)
    }

    pub(super) async fn warm(self) -> Outcome {
        let (file, mut progress) = (self.world.pick_file(), 0);
        let url = url_of(file);
        let warm = self.fs.warm(&url, |bytes| progress += bytes);
        let (warmed, _) = self.look_up(file, Lookup::Warm, warm, File::metadata).await?;
        assert_eq!(progress, warmed.metadata().strong_etag().map_or(0, |_| warmed.size()));
        Ok(())
    }

    pub(super) async fn list(self) -> Outcome {
        let oldest: Vec<_> = self.world.state().files.iter().map(|history| history.current()).collect();
        for entry in self.fs.list(FOLDER).await.map_err(|error| error.kind())? {
            let file = file_of(&entry.url).unwrap();
            self.world.state().files[file].check_version(&entry.metadata, oldest[file]);
        }
        Ok(())
    }

    /// Opens all files, and again when they have expired, which invites renewing them by a listing.
    pub(super) async fn sweep(self) -> Outcome {
        let client = &self;
        let open = |file| async move {
            let url = url_of(file);
            client
                .look_up(file, Lookup::Open, client.fs.open_with_attributes(&url, None), File::metadata)
                .await
                .is_ok()
        };
        for pause in [Duration::ZERO, self.world.settings.ttl.min(Duration::from_secs(5))] {
            sleep(pause).await;
            stream::iter(0..self.world.settings.files).map(open).buffer_unordered(16).count().await;
        }
        Ok(())
    }

    pub(super) async fn read_whole(&self, file: usize) -> Outcome {
        self.read_range(&self.open_file(file).await?, 0..u64::MAX).await
    }

    pub(super) async fn read(self) -> Outcome {
        let handle = self.handle().await?;
        self.read_range(&handle, self.range(&handle)).await
    }

    pub(super) async fn read_in_pieces(self) -> Outcome {
        let handle = self.handle().await?;
        let range = self.range(&handle);
        let mut buffer = vec![0; 1 + ((range.end - range.start) / self.world.pick(2..=6)) as usize];
        for offset in range.step_by(buffer.len()) {
            let began = Instant::now();
            let count = handle.opened.read_into(offset, &mut buffer).await;
            let count = count.map_err(|error| self.read_failed(&handle, &error, began))?;
            handle.check(&(offset..offset + buffer.len() as u64), &buffer[..count]);
        }
        Ok(())
    }

    /// Streams a range and keeps its pieces, which must stay as they were. After one it may stall for `pause`.
    pub(super) async fn stream(self, mut pause: Option<Duration>) -> Outcome {
        let handle = self.handle().await?;
        let (range, began) = (self.range(&handle), Instant::now());
        let (mut pieces, mut held, mut offset) =
            (handle.opened.stream(range.clone()), Vec::new(), range.start);
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|error| self.read_failed(&handle, &error, began))?;
            handle.check(&(offset..offset + piece.len() as u64), &piece);
            offset += piece.len() as u64;
            held.push(piece);
            if let Some(pause) = pause.take_if(|_| self.world.one_in(2)) {
                sleep(pause).await;
            }
        }
        handle.check(&range, &held.concat());
        Ok(())
    }

    pub(super) async fn prefetch(self) -> Outcome {
        let handle = self.handle().await?;
        handle.opened.prefetch(self.range(&handle));
        Ok(())
    }

    /// Writes or deletes a file. Once the call has returned, nothing older may be seen, even if it failed.
    pub(super) async fn change(self, deletes: bool) -> Outcome {
        let file = self.world.pick_file();
        let (url, contents) = (url_of(file), (!deletes).then(|| self.world.new_contents(file)));
        let (began, next) = (Instant::now(), self.world.state().files[file].current() + 1);
        let outcome = match contents.clone() {
            Some(bytes) => {
                let (length, body) = (bytes.len() as u64, stream::iter([Ok(bytes)]).boxed());
                self.fs.put_object(&url, length, body, WriteOptions::default()).await.map(drop)
            }
            None => self.fs.delete_object(&url).await,
        };
        let history = &mut self.world.state().files[file];
        match history.find(next, contents.as_ref()) {
            Some(written) => history.raise_floor(written),
            None => assert!(outcome.is_err(), "a write of file {file} was lost"),
        }
        outcome.inspect_err(|error| history.check_excused(error, began)).map_err(|error| error.kind())
    }

    /// Measures memory from outside: the blocks of open files that can be read with no wait must be in it.
    pub(super) fn bytes_in_memory(&self) -> u64 {
        let (open, block_size) = (self.open.lock(), self.world.settings.block_size);
        let versions: BTreeMap<_, _> =
            open.iter().map(|handle| ((handle.file, handle.version), handle)).collect();
        let mut total = 0;
        for handle in versions.into_values() {
            for start in (0..handle.opened.size()).step_by(block_size as usize) {
                // A miss starts a fetch, so the rest of the file is left alone.
                let Some(Ok(byte)) = handle.opened.read(start..start + 1).now_or_never() else { break };
                handle.check(&(start..start + 1), &byte);
                total += handle.expected(&(start..start + block_size)).len() as u64;
            }
        }
        total
    }
}
