//! The pieces of work. Each is done at the size that it is given, and checks what comes of it.

use std::fs;
use std::io::BufRead;

use anyhow::{Context, Result, ensure};

use super::client::{Connection, read_files};
use super::rig::{Cost, Rig, file};
use crate::mount::mounts::Program;
use crate::origin::{BUCKET, SMALL_SIZE, url};

const READERS: u64 = 16;
/// Less than 100,000 files need, so that eviction is part of the work.
const SMALL_MEMORY: &str = "--cache-memory=64MiB";

pub(super) fn list(rig: &mut Rig, files: u64) -> Result<Cost> {
    let folder = url(&rig.provide(files, SMALL_SIZE)?);
    rig.run(&["ls", &folder], |output| check_names(output.lines(), 0..files))
}

pub(super) fn list_tree(rig: &mut Rig, files: u64) -> Result<Cost> {
    let folder = url(&rig.provide(files, SMALL_SIZE)?);
    rig.run(&["ls", "-r", &folder], |output| check_names(output.lines(), 0..files))
}

pub(super) fn glob(rig: &mut Rig, files: u64) -> Result<Cost> {
    let pattern = url(&rig.provide(files, SMALL_SIZE)?) + "*7";
    rig.run(&["ls", &pattern], |output| check_names(output.lines(), (7..files).step_by(10)))
}

pub(super) fn lock(rig: &mut Rig, files: u64) -> Result<Cost> {
    let folder = url(&rig.provide(files, SMALL_SIZE)?);
    rig.run(&["lock", &folder, "--output", &lock_file(rig, files)], |_| Ok(()))
}

/// Opens what [`lock`] made, to find its last file.
pub(super) fn open_lock(rig: &mut Rig, files: u64) -> Result<Cost> {
    let last = url(&(rig.provide(files, SMALL_SIZE)? + &file(files - 1, SMALL_SIZE).0));
    rig.run(&["ls", &last, "--lock", &lock_file(rig, files)], |output| {
        check_names(output.lines(), files - 1..files)
    })
}

fn lock_file(rig: &Rig, files: u64) -> String {
    rig.path(&format!("{files}.lock")).display().to_string()
}

pub(super) fn list_mount(rig: &mut Rig, files: u64) -> Result<Cost> {
    let prefix = rig.provide(files, SMALL_SIZE)?;
    let mount = Program::Weir(&[]).mount(&rig.endpoint)?;
    let entries = fs::read_dir(mount.root.join(prefix))?;
    check_names(entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())), 0..files)?;
    Cost::of(mount.process.id()?)
}

pub(super) fn list_folder(rig: &mut Rig, files: u64) -> Result<Cost> {
    rig.run(&["ls", &local_folder(rig, files)?], |output| check_names(output.lines(), 0..files))
}

pub(super) fn page_through_folder(rig: &mut Rig, files: u64) -> Result<Cost> {
    rig.serve(&[&format!("{BUCKET}={}", local_folder(rig, files)?)], |address| {
        let (mut connection, mut token, mut listed) = (Connection::open(address)?, String::new(), 0);
        loop {
            let page = connection.text(&format!("?list-type=2&continuation-token={token}"))?;
            let count = elements(&page, "<Key>").count() as u64;
            check_names(elements(&page, "<Key>").map(|key| Ok(key.to_owned())), listed..listed + count)?;
            listed += count;
            let Some(next) = elements(&page, "<NextContinuationToken>").next() else { break };
            next.clone_into(&mut token);
        }
        ensure!(listed == files, "{listed} files were listed");
        Ok(())
    })
}

pub(super) fn read_each(rig: &mut Rig, files: u64) -> Result<Cost> {
    let prefix = rig.provide(files, SMALL_SIZE)?;
    let read = |address: &str| read_files(address, READERS, (&prefix, SMALL_SIZE), 0..files);
    rig.serve(&[&url(""), SMALL_MEMORY], read)
}

pub(super) fn warm(rig: &mut Rig, files: u64) -> Result<Cost> {
    let folder = url(&rig.provide(files, SMALL_SIZE)?);
    rig.run(&["warm", &folder, &cache_dir(rig, files), SMALL_MEMORY], |output| {
        let line = output.lines().next().context("nothing was printed")??;
        ensure!(line.starts_with(&format!("Files in the cache: {files},")), "it printed {line:?}");
        Ok(())
    })
}

/// Reads what [`warm`] stored.
pub(super) fn read_after_restart(rig: &mut Rig, files: u64) -> Result<Cost> {
    let prefix = rig.provide(files, SMALL_SIZE)?;
    let read = |address: &str| read_files(address, READERS, (&prefix, SMALL_SIZE), 0..files);
    let cost = rig.serve(&[&url(""), &cache_dir(rig, files), SMALL_MEMORY], read)?;
    let downloaded = rig.take_downloaded()?;
    ensure!(downloaded == 0, "{downloaded} bytes were downloaded again");
    Ok(cost)
}

pub(super) fn cat(rig: &mut Rig, gibibytes: u64) -> Result<Cost> {
    let (name, object) = file(0, gibibytes << 30);
    let url = url(&(rig.provide(1, object.size)? + &name));
    rig.run(&["cat", &url], |output| object.read_from(output, &mut vec![0; 1 << 20]))
}

pub(super) fn get(rig: &mut Rig, gibibytes: u64) -> Result<Cost> {
    let prefix = rig.provide(1, gibibytes << 30)?;
    rig.serve(&[&url("")], |address| read_files(address, 1, (&prefix, gibibytes << 30), 0..1))
}

pub(super) fn crowd(rig: &mut Rig, connections: u64) -> Result<Cost> {
    let (files, size) = (64, 16 << 10);
    let prefix = rig.provide(files, size)?;
    let indices = (0..connections * 200).map(|request| request % files);
    rig.serve(&[&url("")], |address| read_files(address, connections, (&prefix, size), indices))
}

fn cache_dir(rig: &Rig, files: u64) -> String {
    format!("--cache-dir={}", rig.path(&format!("cache-{files}")).display())
}

/// A folder of empty files, made once. Most are hard links, which spares the disk a million inodes.
fn local_folder(rig: &Rig, files: u64) -> Result<String> {
    const LINKS: u64 = 1000;
    let folder = rig.path(&format!("folder-{files}"));
    if !folder.exists() {
        fs::create_dir(&folder)?;
        let path = |index| folder.join(file(index, 0).0);
        for index in 0..files {
            match index % LINKS {
                0 => fs::write(path(index), "")?,
                link => fs::hard_link(path(index - link), path(index))?,
            }
        }
    }
    Ok(folder.display().to_string())
}

/// Checks that `paths` end in the names of just the files at `indices`, in order.
fn check_names(
    mut paths: impl Iterator<Item = std::io::Result<String>>,
    indices: impl Iterator<Item = u64>,
) -> Result<()> {
    for (name, _) in indices.map(|index| file(index, 0)) {
        let path = paths.next().with_context(|| format!("the listing ends before {name}"))??;
        ensure!(path.rsplit('/').next() == Some(&name), "{path} stands where {name} belongs");
    }
    ensure!(paths.next().is_none(), "the listing is too long");
    Ok(())
}

/// The text after each `tag`.
fn elements<'a>(xml: &'a str, tag: &'a str) -> impl Iterator<Item = &'a str> {
    xml.split(tag).skip(1).filter_map(|rest| rest.split('<').next())
}
