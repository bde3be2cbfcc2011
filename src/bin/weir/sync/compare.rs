//! Telling that two files of one size hold the same bytes, with no request. Times prove nothing, and are not used.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use md5::{Digest, Md5};
use tensorweir::filesystem::Metadata;

use crate::urls::local_path;

/// The size of the parts in which we, the AWS CLI and boto3 upload.
const PART_BYTES: u64 = 8 << 20;

/// `false` if they differ, or if nothing shows that they do not.
pub(super) async fn is_same([a, b]: [(&str, &Metadata); 2]) -> bool {
    let local = |(url, _): (&str, &Metadata)| local_path(url).map(PathBuf::from);
    let digest =
        |(_, file): (&str, &Metadata)| file.strong_etag().filter(|etag| is_digest(etag)).map(str::to_owned);
    let compare: Box<dyn FnOnce() -> io::Result<bool> + Send> = match (local(a), local(b)) {
        _ if a.1.size == 0 => return true,
        (None, None) => return digest(a).is_some() && digest(a) == digest(b),
        (Some(a), Some(b)) => Box::new(move || Ok(md5(&mut File::open(a)?)? == md5(&mut File::open(b)?)?)),
        (Some(path), None) | (None, Some(path)) => {
            let Some(etag) = digest(if local(a).is_some() { b } else { a }) else { return false };
            let size = a.1.size;
            Box::new(move || has_etag(File::open(path)?, size, &etag))
        }
    };
    matches!(tokio::task::spawn_blocking(compare).await, Ok(Ok(true)))
}

/// Whether an ETag is spelt as S3 spells an MD5, or the MD5 of the parts' MD5s. Azure's are times, and may be equal for
/// different blobs.
fn is_digest(etag: &str) -> bool {
    let digits = etag.split('-').next().unwrap_or(etag);
    digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn has_etag(mut file: File, size: u64, etag: &str) -> io::Result<bool> {
    let Some((digits, count)) = etag.split_once('-') else { return Ok(hex::encode(md5(&mut file)?) == etag) };
    let parts = size.div_ceil(PART_BYTES);
    if count.parse() != Ok(parts) {
        return Ok(false);
    }
    let digests =
        (0..parts).map(|_| md5(&mut (&mut file).take(PART_BYTES))).collect::<io::Result<Vec<_>>>()?;
    Ok(hex::encode(Md5::digest(digests.concat())) == digits)
}

fn md5(bytes: &mut impl Read) -> io::Result<[u8; 16]> {
    let (mut hash, mut buffer) = (Md5::new(), vec![0; 64 << 10]);
    loop {
        match bytes.read(&mut buffer)? {
            0 => return Ok(hash.finalize().into()),
            length => hash.update(&buffer[..length]),
        }
    }
}
