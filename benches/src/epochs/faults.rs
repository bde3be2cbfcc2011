//! What a cache serves when its files are damaged, and when the origin's are replaced.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::caches::Kind;
use super::{AMPLE, files_under};
use crate::origin::{Object, Origin, pieces};

const KEY: &str = "faults/file";
const SIZE: u64 = 4 << 20;
/// Beyond what any of the caches reads ahead of a first MiB.
const LONG_SIZE: u64 = 128 << 20;

/// Caches a file, stops the cache, flips a bit in the middle of each of its large files, and reads again.
pub(super) fn flipped_byte(kind: Kind, origin: &Origin) -> Result<&'static str> {
    let (home, object) = (tempfile::tempdir()?, Object::unshifted(SIZE));
    origin.put(KEY, object);
    let mut cache = kind.start(&origin.endpoint, home.path(), AMPLE)?;
    ensure!(holds(object, &cache.read(KEY, SIZE)?), "wrong bytes before any damage");
    // Some write in the background.
    sleep(Duration::from_secs(1));
    drop(cache);
    let mut damaged = 0;
    for (path, _) in files_under(&home.path().join("cache")).iter().filter(|(_, file)| file.len() >= 1 << 20)
    {
        let mut bytes = fs::read(path)?;
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(path, bytes)?;
        damaged += 1;
    }
    ensure!(damaged > 0, "nothing was cached");
    Ok(match kind.start(&origin.endpoint, home.path(), AMPLE)?.read(KEY, SIZE) {
        Ok(bytes) if holds(object, &bytes) => "right bytes",
        Ok(_) => "**served**",
        Err(_) => "an error",
    })
}

/// Reads the first MiB of a file, replaces the file with one as long, and at once reads all of it.
pub(super) fn overwrite(kind: Kind, origin: &Origin) -> Result<&'static str> {
    let home = tempfile::tempdir()?;
    let [old, new] = [0, 1].map(|shift| Object { size: LONG_SIZE, shift });
    origin.put(KEY, old);
    let mut cache = kind.start(&origin.endpoint, home.path(), AMPLE)?;
    ensure!(holds(old, &cache.read(KEY, 1 << 20)?), "wrong bytes before the overwrite");
    origin.put(KEY, new);
    Ok(match cache.read(KEY, LONG_SIZE) {
        Ok(bytes) if bytes.len() as u64 != LONG_SIZE => "**a short file**",
        Ok(bytes) if holds(new, &bytes) => "the new file",
        Ok(bytes) if holds(old, &bytes) => "the old file",
        Ok(_) => "**a mix**",
        Err(_) => "an error",
    })
}

/// Whether `bytes` are the start of `object`, in every place.
fn holds(object: Object, mut bytes: &[u8]) -> bool {
    let mut expected = pieces(object.shift..object.shift + bytes.len() as u64);
    !bytes.is_empty() && expected.all(|piece| bytes.split_off(..piece.len()) == Some(piece))
}
