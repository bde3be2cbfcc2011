//! What must hold for any text that people type or save. `scripts/fuzz` and seeded tests supply the inputs.

use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::glob::{self, Step};
use crate::location::{Location, normalize_path};
use crate::{Lock, display_url, format_size, parse_duration, parse_size};

/// Takes a pattern or URL, and a path on the next line.
pub fn globs(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (pattern, path) = text.split_once('\n').unwrap_or((&text, ""));
    url(&text);
    for glob in glob::compile(pattern).iter().flatten().take(64) {
        let matches = glob.as_pattern().matches(path);
        // What is listed for a pattern must hold every match.
        match glob.as_pattern().step() {
            (key, Step::Exact) => assert_eq!(matches, key == path),
            (start, Step::Level { name, .. }) => {
                assert!(!matches || path.starts_with(&(start + &name.literal_prefix())));
            }
            (start, Step::Tree(rest)) => {
                assert_eq!(matches, path.strip_prefix(&start).is_some_and(|path| rest.matches(path)));
            }
        }
    }
    let escaped: String = path.chars().flat_map(|c| ['\\', c]).collect();
    if let (Ok(globs), false) = (glob::compile(&escaped.replace("\\/", "/")), path.ends_with('/')) {
        assert!(matches!(&globs[..], [only] if only.as_pattern().matches(path)));
    }
}

fn url(text: &str) {
    assert!(!display_url(text).to_string().contains(char::is_control));
    let normal = normalize_path(text);
    assert_eq!(normalize_path(&normal), normal);
    let Ok(location) = Location::parse(text) else { return };
    assert!(text.ends_with(&location.key[location.implied..]), "a key is never rewritten");
    let parts = |location: Location<'_>| (location.root().into_owned(), location.key.into_owned());
    let again = Location::parse(&location.url_of(&location.key)).ok().map(parts);
    assert_eq!(again, Some(parts(location)));
}

/// Takes a lock file. It is tried with the right digest after it too, which no fuzzer would find.
pub fn locks(input: &[u8]) {
    let sealed = [input, format!("sha256 {:x}\n", Sha256::digest(input)).as_bytes()].concat();
    for lock in [input, &sealed].into_iter().flat_map(Lock::parse) {
        let again = Lock::parse(lock.lines().collect::<String>().as_bytes());
        assert!(again.is_ok_and(|again| again.digest() == lock.digest() && again.files().eq(lock.files())));
        let folder = lock.folder();
        for file in lock.files() {
            let name = file.url.strip_prefix(&folder);
            assert!(name.is_some_and(|name| folder.is_empty() || !name.split('/').any(|part| part == "..")));
        }
    }
}

/// Takes a size or a duration.
pub fn units(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(size) = parse_size(&text) {
        let is_near = |other: f64, part: f64| (other - size as f64).abs() <= 1.0 + other * part;
        assert!(rough_size(&text).is_some_and(|rough| is_near(rough, 1e-9)));
        assert_eq!(parse_size(&size.to_string()).ok(), Some(size));
        // One decimal is printed, and no unit over PiB is read.
        assert!(size >= 1 << 59 || parse_size(&format_size(size)).is_ok_and(|n| is_near(n as f64, 0.06)));
    }
    if let Some(duration) = parse_duration(&text).ok().filter(|&duration| duration != Duration::MAX) {
        let plain = format!("{}s {}ns", duration.as_secs(), duration.subsec_nanos());
        assert_eq!(parse_duration(&plain).ok(), Some(duration));
    }
}

/// The reference, in floating point.
fn rough_size(text: &str) -> Option<f64> {
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[number.len()..];
    let power = ["k", "m", "g", "t", "p"].iter().position(|letter| unit.starts_with(letter));
    let base: f64 = if unit.len() == 2 && unit.ends_with('b') { 1000.0 } else { 1024.0 };
    Some(number.trim().parse::<f64>().ok()? * base.powi(power.map_or(0, |power| power as i32 + 1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn try_words(check: fn(&[u8]), words: &str) {
        let (words, mut rng) = (Vec::from_iter(words.split('|')), fastrand::Rng::with_seed(1));
        for _ in 0..5000 {
            let text: String = (0..rng.usize(..9)).map(|_| words[rng.usize(..words.len())]).collect();
            check(text.as_bytes());
        }
    }

    #[test]
    fn any_pattern_lists_its_matches_and_any_url_keeps_its_key() {
        try_words(globs, "a|é|/|\n|*|**|?|[|]|!|-|{|}|,|1..3|\\|.|s3://|http://|file://|@|:|#");
    }

    #[test]
    fn any_lock_is_refused_or_written_back_as_it_was() {
        let with_start =
            |rest: &[u8]| locks(&[b"weir-lock 1\nfolder s3://b/a/\nunder s3://b/a/\n", rest].concat());
        try_words(with_start, "a|é|/|..|%09|%|\t|\t1\te\n|\t0\te\tv\n|\r|\n| |under s3://c/\n|sha256 ");
    }

    #[test]
    fn any_size_or_duration_is_refused_or_right() {
        try_words(units, "0|1|25|999999999|18446744073709551615|.| |k|MiB|GB|b|s|ms|ns|h|years|-|é");
    }
}
