//! Names of user metadata, which Azure wants to be C# identifiers. Any other character is spelt as .NET's
//! `XmlConvert` spells it, so `git-commit` is stored as `git_x002d_commit`.

const MARK: &str = "_x00";

pub(super) fn encode(name: &str) -> String {
    let spell = |(at, c): (usize, char)| {
        let is_plain = c.is_ascii_alphabetic() || (c.is_ascii_digit() && at > 0) || !c.is_ascii();
        if is_plain || (c == '_' && !name[at..].starts_with(MARK)) {
            c.to_string()
        } else {
            format!("{MARK}{:02x}_", u32::from(c))
        }
    };
    name.char_indices().map(spell).collect()
}

pub(super) fn decode(mut name: &str) -> String {
    let mut decoded = String::new();
    while let Some((before, after)) = name.split_once(MARK) {
        decoded += before;
        let escape = after.split_at_checked(2).and_then(|(digits, rest)| {
            Some((u8::from_str_radix(digits, 16).ok().filter(u8::is_ascii_graphic)?, rest.strip_prefix('_')?))
        });
        match escape {
            Some((byte, _)) => decoded.push(byte.into()),
            None => decoded += MARK,
        }
        name = escape.map_or(after, |(_, rest)| rest);
    }
    decoded + name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_becomes_an_identifier_and_comes_back() {
        assert_eq!(["git-commit", "is_2d_image"].map(encode), ["git_x002d_commit", "is_2d_image"]);
        for name in ["a-b.c", "3d", "-", "a_x002d_b", "_x00", "a_x00-"] {
            let stored = encode(name);
            assert!(
                stored.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !stored.starts_with('3')
            );
            assert_eq!(decode(&stored), name);
        }
    }
}
