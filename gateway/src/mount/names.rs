//! Changing names: folders are made and deleted, and files deleted and renamed, at the origin and at once.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::sync::Arc;

use fuser::{Errno, FileAttr, INodeNo, RenameFlags};
use futures::{StreamExt, TryStreamExt, stream};
use tensorweir_filesystem::{Error, ErrorKind, FileSystem, Metadata, WriteOptions};
use tokio::sync::MutexGuard;

use super::callers::Caller;
use super::drafts::{Draft, State};
use super::inodes::{Node, Version};
use super::source::{LONGEST_NAME, is_name};
use super::tree::Tree;

const PARALLEL_COPIES: usize = 16;
/// S3's limit, which the other clouds share or exceed.
const LONGEST_KEY: usize = 1024;

impl Tree {
    /// `name`, if a key can have it in `folder`.
    pub(super) fn new_name<'a>(&self, folder: &Node, name: &'a OsStr) -> Result<&'a str, Errno> {
        if name.len() > LONGEST_NAME || self.source.prefix(&folder.path).len() + name.len() >= LONGEST_KEY {
            return Err(Errno::ENAMETOOLONG);
        }
        name.to_str().filter(|name| is_name(name)).ok_or(Errno::EILSEQ)
    }

    /// With a marker, so that other machines see it while it is empty.
    pub(super) async fn make_folder(
        &self,
        caller: Caller,
        parent: INodeNo,
        name: &OsStr,
    ) -> Result<FileAttr, Errno> {
        let _turn = self.folder_move.read().await;
        let folder = self.node(parent)?;
        let node = folder.child(parent, self.new_name(&folder, name)?, None);
        self.mark(&self.fs_for(caller).await, &node.path).await?;
        folder.touch();
        let (number, node) = self.inodes.remember(node);
        Ok(self.attributes(number, &node))
    }

    pub(super) async fn remove_folder(
        &self,
        caller: Caller,
        parent: INodeNo,
        name: &OsStr,
    ) -> Result<(), Errno> {
        let _turn = self.folder_move.read().await;
        let (fs, folder) = (self.fs_for(caller).await, self.node(parent)?);
        let path = format!("{}{}/", folder.path, self.new_name(&folder, name)?);
        self.remove_empty(&fs, &path).await?;
        self.note_removal(&folder);
        Ok(())
    }

    async fn remove_empty(&self, fs: &FileSystem, path: &str) -> Result<(), Errno> {
        if !self.overlay.names_in(path).is_empty() {
            return Err(Errno::ENOTEMPTY);
        }
        match fs.delete_dir(&self.source.url(path)).await {
            Err(error) if error.kind() == ErrorKind::FailedPrecondition => return Err(Errno::ENOTEMPTY),
            // It went with its last file.
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(self.errno(&error)),
            _ => {}
        }
        self.overlay.remove_folder(path);
        self.inodes.detach_path(path);
        Ok(())
    }

    pub(super) async fn unlink(&self, caller: Caller, parent: INodeNo, name: &OsStr) -> Result<(), Errno> {
        let _turn = self.folder_move.read().await;
        let (fs, folder) = (self.fs_for(caller).await, self.node(parent)?);
        let path = [&folder.path, self.new_name(&folder, name)?].concat();
        // Held throughout, so that a close cannot bring the file back.
        let draft = self.draft_at(&path);
        let mut state = lock(&draft).await;
        fs.delete_object(&self.source.url(&path)).await.map_err(|error| self.errno(&error))?;
        self.forget_name(&path, state.as_deref_mut());
        self.note_removal(&folder);
        Ok(())
    }

    pub(super) async fn rename(
        &self,
        caller: Caller,
        (old_parent, old_name): (INodeNo, &OsStr),
        (new_parent, new_name): (INodeNo, &OsStr),
        flags: RenameFlags,
    ) -> Result<(), Errno> {
        // The kernel has checked `NOREPLACE` by a lookup, and no store can swap two objects.
        if flags.intersects(!RenameFlags::RENAME_NOREPLACE) {
            return Err(Errno::EINVAL);
        }
        let (fs, turn) = (self.fs_for(caller).await, self.folder_move.read().await);
        let (old_folder, new_folder) = (self.node(old_parent)?, self.node(new_parent)?);
        let from = [&old_folder.path, self.new_name(&old_folder, old_name)?].concat();
        let to = [&new_folder.path, self.new_name(&new_folder, new_name)?].concat();
        let (moved, _turn) = if self.draft_at(&from).is_none() && self.find(&fs, &from, None).await?.0.is_dir
        {
            drop(turn);
            let turn = self.folder_move.write().await;
            (self.move_folder(&fs, &format!("{from}/"), &format!("{to}/"), new_parent).await, Some(turn))
        } else {
            (self.move_file(&fs, &from, &to, new_parent).await, None)
        };
        self.note_removal(&old_folder);
        new_folder.touch();
        moved
    }

    async fn move_file(&self, fs: &FileSystem, from: &str, to: &str, parent: INodeNo) -> Result<(), Errno> {
        let (draft, replaced) = (self.draft_at(from), self.draft_at(to));
        // The kernel holds both inodes' locks, so no other rename takes these two in the other order.
        let (mut state, mut replaced) = (lock(&draft).await, lock(&replaced).await);
        let staged = state.as_mut().and_then(|state| state.file.as_mut().ok());
        if staged.as_ref().is_some_and(|file| !file.can_move()) {
            return Err(Errno::EBUSY);
        }
        let (old_url, new_url) = (self.source.url(from), self.source.url(to));
        let moved = match staged.as_ref().is_none_or(|file| file.published().is_some()) {
            true => Some(fs.begin_move(&old_url, &new_url).await.map_err(|error| self.missing_or(&error))?),
            false => None,
        };
        // A draft that was found may have been released since, as it often is right after the close.
        let is_open = staged.is_some();
        if let Some(file) = staged {
            let there = match &moved {
                Some((old, _)) if file.published().is_some_and(|own| own.etag != old.etag) => {
                    return Err(Errno::ESTALE);
                }
                Some((_, new)) => Some(new.clone()),
                None => self.current(fs, &new_url).await?,
            };
            file.move_to(&new_url, there).map_err(|error| self.errno(&error))?;
        }
        if let Some((old, _)) = &moved
            // What someone else has written there since the copy is theirs.
            && self.current(fs, &old_url).await?.is_some_and(|now| now.etag == old.etag)
        {
            fs.delete_object(&old_url).await.map_err(|error| self.errno(&error))?;
        }
        self.forget_name(to, replaced.as_deref_mut());
        let versions = moved.map(|(old, new)| (Version::of(&old), Version::of(&new)));
        if let Some(number) = self.inodes.rename_file(from, to, parent, versions).filter(|_| is_open) {
            self.overlay.remove_inode(number);
            self.overlay.add_draft(to, number);
        }
        Ok(())
    }

    /// Copies all and only then deletes, so that whatever happens, each file is whole under one name at least.
    async fn move_folder(&self, fs: &FileSystem, from: &str, to: &str, parent: INodeNo) -> Result<(), Errno> {
        let drafts = self.overlay.drafts_below(from);
        let drafts = Vec::from_iter(
            drafts.into_iter().filter_map(|(path, number)| Some((self.draft_at(&path)?, path, number))),
        );
        let mut states = Vec::new();
        for (draft, ..) in &drafts {
            states.push(draft.state.lock().await);
        }
        if states.iter().any(|state| state.file.as_ref().is_ok_and(|file| !file.can_move())) {
            return Err(Errno::EBUSY);
        }
        self.remove_empty(fs, to).await?;
        let (folders, files) = self.contents(fs, from).await?;
        let renamed = |path: &str| [to, &path[from.len()..]].concat();
        for folder in &folders {
            self.mark(fs, &renamed(folder)).await?;
        }
        let copy = |path: String| async {
            let moved = fs.begin_move(&self.source.url(&path), &self.source.url(&renamed(&path))).await;
            moved.map(|versions| (path, versions)).map_err(|error| self.errno(&error))
        };
        let moved: HashMap<_, _> =
            stream::iter(files).map(copy).buffer_unordered(PARALLEL_COPIES).try_collect().await?;

        // A file that someone else has replaced since it was copied is theirs, and stays.
        let mut doomed = Vec::new();
        for (path, (old, _)) in &moved {
            doomed.push(async move {
                let url = self.source.url(path);
                Ok::<_, Errno>(Vec::from_iter(
                    self.current(fs, &url).await?.filter(|now| now.etag == old.etag).map(|_| url),
                ))
            });
        }
        let doomed: Vec<_> = stream::iter(doomed).buffer_unordered(PARALLEL_COPIES).try_concat().await?;
        let refusals = fs.delete_objects(&doomed).await.map_err(|error| self.errno(&error))?;
        if let Some(error) = refusals.first() {
            return Err(self.errno(error));
        }
        for folder in folders.iter().rev() {
            // It may hold another's files by now, or have gone with the last of ours.
            _ = fs.delete_dir(&self.source.url(folder)).await;
        }

        for ((_, path, number), state) in drafts.iter().zip(&mut states) {
            if let Ok(file) = &mut state.file {
                let there = moved.get(path).map(|(_, new)| new.clone());
                file.move_to(&self.source.url(&renamed(path)), there).map_err(|error| self.errno(&error))?;
                self.overlay.remove_inode(*number);
                self.overlay.add_draft(&renamed(path), *number);
            }
        }
        self.overlay.remove_folder(from);
        let versions = |path: &str| moved.get(path).map(|(old, new)| (Version::of(old), Version::of(new)));
        self.inodes.rename_folder(from, to, parent, versions);
        Ok(())
    }

    /// The paths of `root` and of the folders below it, outer ones first, and of the files that the origin has there.
    async fn contents(&self, fs: &FileSystem, root: &str) -> Result<(Vec<String>, Vec<String>), Errno> {
        let (mut folders, mut files, mut next) = (vec![root.to_owned()], Vec::new(), 0);
        while let Some(folder) = folders.get(next).cloned() {
            let url = self.source.url(&folder);
            let listed = match fs.list(&url).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                listed => listed.map_err(|error| self.errno(&error))?,
            };
            let mut names = self.overlay.names_in(&folder);
            names.retain(|name| name.ends_with('/'));
            names.extend(listed.iter().filter_map(|entry| entry.url.strip_prefix(&url)).map(str::to_owned));
            for name in names {
                if name.ends_with('/') { &mut folders } else { &mut files }.push([&*folder, &name].concat());
            }
            next += 1;
        }
        Ok((folders, files))
    }

    async fn mark(&self, fs: &FileSystem, folder: &str) -> Result<(), Errno> {
        let marked = fs
            .put_object(&self.source.url(folder), 0, stream::empty().boxed(), WriteOptions::default())
            .await;
        marked.map(drop).map_err(|error| self.errno(&error))
    }

    /// The file that the origin has at `url` now.
    async fn current(&self, fs: &FileSystem, url: &str) -> Result<Option<Metadata>, Errno> {
        match fs.revalidate(url).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some).map_err(|error| self.errno(&error)),
        }
    }

    fn draft_at(&self, path: &str) -> Option<Arc<Draft>> {
        self.inodes.get(self.overlay.draft(path)?)?.draft.clone()
    }

    /// Notes that the file at `path`, which may be open as `draft`, has lost its name.
    fn forget_name(&self, path: &str, draft: Option<&mut State>) {
        if let Some((state, number)) = draft.zip(self.overlay.draft(path)) {
            state.is_unlinked = true;
            self.overlay.remove_inode(number);
        }
        self.inodes.detach_path(path);
    }

    fn note_removal(&self, folder: &Node) {
        self.overlay.keep_folder(&folder.path);
        folder.touch();
    }

    fn missing_or(&self, error: &Error) -> Errno {
        if error.kind() == ErrorKind::NotFound { Errno::ENOENT } else { self.errno(error) }
    }
}

async fn lock(draft: &Option<Arc<Draft>>) -> Option<MutexGuard<'_, State>> {
    Some(draft.as_ref()?.state.lock().await)
}
