//! Takes what may be a secret out of HTTP URLs. Under other schemes, `?` and `@` are part of a name.

use serde_json::Value;

/// Redacts every string in `json`.
pub(crate) fn value(json: &mut Value) {
    match json {
        Value::String(string) => *string = text(string),
        Value::Array(items) => items.iter_mut().for_each(value),
        Value::Object(fields) => {
            fields.values_mut().for_each(value);
            *fields = std::mem::take(fields).into_iter().map(|(name, field)| (text(&name), field)).collect();
        }
        _ => {}
    }
}

/// `rest` without the user information and query strings of the HTTP URLs in it.
pub fn text(mut rest: &str) -> String {
    let (mut kept, mut in_url) = (String::with_capacity(rest.len()), false);
    while let Some(index) = rest.find([':', '?']) {
        kept.push_str(&rest[..index]);
        rest = &rest[index..];
        if let Some(after) = rest.strip_prefix("://") {
            let scheme = kept.rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
            // An HTTP URL may be part of another's path, and does not end it.
            in_url |= ["http", "https"].iter().any(|name| name.eq_ignore_ascii_case(scheme));
            kept.push_str("://");
            let authority = after.split(|c: char| c == '/' || c == '?' || c.is_whitespace()).next();
            let user = authority.and_then(|authority| authority.rfind('@')).filter(|_| in_url);
            rest = user.map_or(after, |at| &after[at + 1..]);
        } else if in_url && rest.starts_with('?') {
            (rest, in_url) = (rest.trim_start_matches(|c: char| !c.is_whitespace()), false);
        } else {
            kept.push_str(&rest[..1]);
            rest = &rest[1..];
        }
    }
    kept + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_secrets_of_http_urls_go() {
        for (given, kept) in [
            ("https://host/a b.bin?sig=x&next=http://y", "https://host/a b.bin"),
            ("HTTP://me:p@ss@host:80/a@b", "HTTP://host:80/a@b"),
            ("http://a?k=1 and http://b/é?k=2 failed: why?", "http://a and http://b/é failed: why?"),
            ("s3://bucket/what?.bin", "s3://bucket/what?.bin"),
            ("abfs://box@account/a", "abfs://box@account/a"),
        ] {
            assert_eq!(super::text(given), kept);
        }
    }
}
