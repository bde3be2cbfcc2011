//! Sizes and durations as people write them.

use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// Parses a number of bytes, such as `4096`, `64MiB`, `2g` or `1.5 GB`, in any case.
///
/// `KiB` and a bare `k` are 1,024 bytes, and `kB` is 1,000.
pub fn parse_size(text: &str) -> Result<u64> {
    size(&text.trim().to_ascii_lowercase()).ok_or_else(|| {
        Error::new(ErrorKind::Invalid, format!("{text:?} is not a size such as 4096, 64MiB or 1.5GB"))
    })
}

fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let scale = if matches!(unit, "" | "b") {
        1
    } else {
        let (letter, rest) = unit.split_at_checked(1)?;
        let base: u128 = match rest {
            "" | "i" | "ib" => 1024,
            "b" => 1000,
            _ => return None,
        };
        base.pow("kmgtp".find(letter)? as u32 + 1)
    };
    let number = number.trim_end();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let scaled = digits.parse::<u128>().ok()?.checked_mul(scale)?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    // "1.5" is more likely a forgotten unit than a wish for one byte.
    (scale > 1 || scaled.is_multiple_of(divisor)).then_some(scaled / divisor)?.try_into().ok()
}

/// Refuses a cache's budget that holds no block, which would turn that cache off unnoticed. Zero does so on purpose.
#[doc(hidden)]
pub fn check_budget(bytes: u64, block_size: u64) -> Result<()> {
    if bytes == 0 || bytes > block_size {
        return Ok(());
    }
    let (budget, block) = (format_size(bytes), format_size(block_size));
    let advice = "give a larger size with its unit, such as 512MiB, or 0 to turn this cache off";
    Err(Error::new(ErrorKind::Invalid, format!("{budget} has no room for a block of {block}; {advice}")))
}

/// Parses a duration such as `0s`, `500ms` or `1h 30m`, in any case. `forever` is [`Duration::MAX`].
pub fn parse_duration(text: &str) -> Result<Duration> {
    if text.trim().eq_ignore_ascii_case("forever") {
        return Ok(Duration::MAX);
    }
    // To `humantime`, `1M` is a month and `1H` is nothing.
    humantime::parse_duration(&text.trim().to_ascii_lowercase()).map_err(|_| {
        Error::new(ErrorKind::Invalid, format!("{text:?} is not a duration such as 0s, 500ms, 1h or forever"))
    })
}

/// Writes a size in binary units, such as `512 B` or `1.5 MiB`.
#[doc(hidden)]
pub fn format_size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [("0", 0), ("7b", 7), ("64MiB", 64 << 20), ("2g", 2 << 30), (" 1.5 kB ", 1500)] {
            assert_eq!(parse_size(text).unwrap(), bytes, "{text}");
        }
        for text in ["", "lots", "-1", "+1", "1.5", "1e3", "1.2.3k", "k", "99999999PiB", "1ké", "1 k b"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert_eq!([1023, 1536, 1 << 20].map(format_size), ["1023 B", "1.5 KiB", "1.0 MiB"]);
    }

    #[test]
    fn durations() {
        let parsed = ["0s", "500ms", "Forever"].map(|text| parse_duration(text).unwrap());
        assert_eq!(parsed, [Duration::ZERO, Duration::from_millis(500), Duration::MAX]);
        let seconds =
            ["1M", "1H", "1H 30M", "2000MS", "1 Min"].map(|text| parse_duration(text).unwrap().as_secs());
        assert_eq!(seconds, [60, 3600, 5400, 2, 60]);
        assert!(parse_duration("5").is_err() && parse_duration("soon").is_err());
    }
}
