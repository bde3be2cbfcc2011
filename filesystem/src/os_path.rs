//! Local names that are not UTF-8, carried in URLs, which are.
//!
//! Each stray byte becomes a NUL and a private-use character. No path holds a NUL, so the escape cannot be
//! mistaken for a real name, and object stores refuse it rather than store the file under another name.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::Path;

const ESCAPE: char = '\0';
/// The byte is added to this code point.
const BASE: u32 = 0xEF00;

/// The text that stands for `name` in a URL.
pub(crate) fn encode(name: &OsStr) -> String {
    let mut text = String::with_capacity(name.len());
    for chunk in name.as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        for escaped in chunk.invalid().iter().filter_map(|&byte| char::from_u32(BASE + u32::from(byte))) {
            text.extend([ESCAPE, escaped]);
        }
    }
    text
}

/// Splits `text` into runs of itself, each with the stray byte that follows it.
pub(crate) fn pieces(mut text: &str) -> impl Iterator<Item = (&str, Option<u8>)> {
    std::iter::from_fn(move || {
        let whole = Some(text).filter(|text| !text.is_empty())?;
        let escape = whole.match_indices(ESCAPE).find_map(|(at, _)| {
            let mut after = whole[at + 1..].chars();
            let byte = u8::try_from(u32::from(after.next()?).checked_sub(BASE)?).ok()?;
            // ASCII is never stray, and must not become a way to spell `/` or `..`.
            (!byte.is_ascii()).then_some((&whole[..at], Some(byte), after.as_str()))
        });
        let (run, byte, rest) = escape.unwrap_or((whole, None, ""));
        text = rest;
        Some((run, byte))
    })
}

/// The path that `text`, from a local listing, stands for.
#[doc(hidden)]
pub fn decode_path(text: &str) -> Cow<'_, Path> {
    #[cfg(unix)]
    if text.contains(ESCAPE) {
        use std::os::unix::ffi::OsStringExt;
        let bytes = pieces(text).flat_map(|(run, byte)| run.bytes().chain(byte));
        return Cow::Owned(std::ffi::OsString::from_vec(bytes.collect()).into());
    }
    Path::new(text).into()
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn any_name_survives() {
        let mut rng = fastrand::Rng::with_seed(1);
        let parts: [&[u8]; 6] = [b"a", b"\xff", b"\xc3", b"\xa9", b"\xee\xbf", "\u{efff}".as_bytes()];
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..rng.usize(..6)).flat_map(|_| parts[rng.usize(..6)]).copied().collect();
            let name = OsStr::from_bytes(&bytes);
            assert_eq!(decode_path(&encode(name)).as_os_str(), name);
        }
        assert_eq!(decode_path("\0\u{ef2f}").as_os_str(), "\0\u{ef2f}");
    }
}
