//! What is done in a mounted folder, with plain system calls.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use crate::origin::{IMAGES, LARGE_SIZE, Object, Origin, check};

const PIECE: usize = 1 << 20;
const READERS: usize = 4;

/// Reads the first `length` bytes in order, and returns the bytes a second, the open included.
pub(super) fn sequential(path: &Path, length: u64) -> Result<f64> {
    let (mut buffer, started) = (vec![0; PIECE], Instant::now());
    Object::unshifted(length).read_from(&mut File::open(path)?, &mut buffer)?;
    Ok(length as f64 / started.elapsed().as_secs_f64())
}

/// Drops the kernel's copy of a mounted file, so that the next reads reach the program behind the mount.
pub(super) fn drop_pages(path: &Path) -> Result<()> {
    let file = File::open(path)?;
    // SAFETY: the call takes only integers, and the descriptor is open.
    let error = unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    ensure!(error == 0, std::io::Error::from_raw_os_error(error));
    Ok(())
}

/// Opens, reads and closes every image in a new random order, and returns the files a second.
pub(super) fn shuffled_pass(root: &Path) -> Result<f64> {
    let mut images: Vec<_> = IMAGES.objects().collect();
    fastrand::shuffle(&mut images);
    let read = |share: &[(String, Object)]| {
        let mut buffer = vec![0; PIECE];
        share
            .iter()
            .try_for_each(|(key, image)| image.read_from(&mut File::open(root.join(key))?, &mut buffer))
    };
    let started = Instant::now();
    thread::scope(|scope| {
        let shares = images.chunks(images.len().div_ceil(READERS));
        let readers: Vec<_> = shares.map(|share| scope.spawn(|| read(share))).collect();
        readers.into_iter().try_for_each(|reader| reader.join().map_err(|_| anyhow!("a reader panicked"))?)
    })?;
    Ok(images.len() as f64 / started.elapsed().as_secs_f64())
}

/// What a handle that has read the start of `key` gets from its end, after the file was overwritten.
pub(super) fn across_overwrite(origin: &Origin, root: &Path, key: &str) -> Result<String> {
    let (old, new) = (Object::unshifted(LARGE_SIZE), Object { size: LARGE_SIZE, shift: 1 });
    origin.put(key, old);
    let (file, mut piece) = (File::open(root.join(key))?, vec![0; PIECE]);
    file.read_exact_at(&mut piece, 0)?;
    check(old.shift, &piece)?;
    origin.put(key, new);
    let offset = LARGE_SIZE - PIECE as u64;
    Ok(match file.read_exact_at(&mut piece, offset) {
        Err(error) if error.raw_os_error() == Some(libc::ESTALE) => "`ESTALE`".to_owned(),
        Err(error) => error.to_string(),
        Ok(()) if check(old.shift + offset, &piece).is_ok() => "the old bytes".to_owned(),
        Ok(()) => check(new.shift + offset, &piece).map(|_| "**a mix**, with no error".to_owned())?,
    })
}
