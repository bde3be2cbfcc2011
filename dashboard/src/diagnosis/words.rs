//! Figures as people say them.

use bytesize::{ByteSize, GIB, MIB};

/// Two significant digits below 10, and none after the point above.
pub(super) fn number(value: f64) -> String {
    let text = if value < 9.95 { format!("{value:.1}") } else { format!("{value:.0}") };
    text.strip_suffix(".0").unwrap_or(&text).to_owned()
}

pub(super) fn size(bytes: f64) -> String {
    ByteSize(bytes as u64).display().iec().to_string().replace(".0 ", " ")
}

/// A round size of at least `bytes`: its value, and how it is typed after a flag.
pub(super) fn round_size(bytes: f64) -> (f64, String) {
    // Rounding up to whole GiB would add too much to a size below 4 of them.
    let (scale, unit) = if bytes < 4.0 * GIB as f64 { (MIB as f64, "MiB") } else { (GIB as f64, "GiB") };
    let value = (bytes / scale).max(1.0);
    let step = if value > 100.0 { 10.0 } else { 1.0 };
    let round = (value / step).ceil() * step;
    (round * scale, format!("{round}{unit}"))
}

pub(super) fn time(seconds: f64) -> String {
    match seconds {
        ..0.9995 => format!("{} ms", number(seconds * 1e3)),
        ..180.0 => format!("{} s", number(seconds)),
        ..7200.0 => format!("{} min", number(seconds / 60.0)),
        _ => format!("{} h", number(seconds / 3600.0)),
    }
}

/// Someone else's words, in which a backtick would start code.
pub(super) fn quoted(text: &str) -> String {
    text.replace('`', "'")
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// `count` of `noun`, in the plural where that is due.
pub(super) fn counted(count: f64, noun: &str) -> String {
    let count = number(count);
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_units_and_few_digits() {
        assert_eq!([0.0, 1536.0, 48.2 * 1024f64.powi(3)].map(size), ["0 B", "1.5 KiB", "48.2 GiB"]);
        assert_eq!([0.0412, 0.9999, 104.2, 600.0].map(time), ["41 ms", "1 s", "104 s", "10 min"]);
        assert_eq!([1.0, 2.5].map(|count| counted(count, "read")), ["1 read", "2.5 reads"]);
    }

    #[test]
    fn a_size_to_type_is_rounded_up() {
        let mib = f64::from(1 << 20);
        assert_eq!(round_size(52.1 * mib), (53.0 * mib, "53MiB".into()));
        assert_eq!(round_size(1501.0 * mib), (1510.0 * mib, "1510MiB".into()));
        assert_eq!(round_size(48.5 * 1024.0 * mib), (49.0 * 1024.0 * mib, "49GiB".into()));
    }
}
