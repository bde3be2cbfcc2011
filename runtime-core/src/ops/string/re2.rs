//! Translates RE2's syntax, which TensorFlow uses, to that of the `regex` crate.
//!
//! The two look alike but differ: in RE2 `\d`, `\s`, `\w` and `\b` are ASCII, classes neither nest nor have
//! operators, a stray brace is a literal, and there are `\Q...\E`, `\C` and octal escapes.

use crate::Result;
use crate::error::invalid;

/// RE2's limit on `n` in `x{n}`.
const MAX_REPEAT: u32 = 1000;

/// The result has the same groups, and its parentheses balance, so it can be put inside another pattern.
pub(super) fn translate(pattern: &str) -> Result<String> {
    let mut translator = Translator { rest: pattern, out: String::new() };
    translator.pattern()?;
    Ok(translator.out)
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
}

impl<'a> Translator<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Result<char> {
        let c =
            self.rest.chars().next().ok_or_else(|| invalid!("it ends inside a class, group or escape"))?;
        self.rest = &self.rest[c.len_utf8()..];
        Ok(c)
    }

    /// Takes up to `most` ASCII characters that pass `test`.
    fn take(&mut self, most: usize, test: impl Fn(&u8) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.bytes().take(most).take_while(test).count());
        taken
    }

    fn name(&mut self) -> &'a str {
        self.take(usize::MAX, |&byte| byte.is_ascii_alphanumeric() || byte == b'_')
    }

    fn literal(&mut self, c: char) {
        match c {
            c if c.is_ascii_alphanumeric() => self.out.push(c),
            c => self.out.extend(c.escape_unicode()),
        }
    }

    fn pattern(&mut self) -> Result<()> {
        let (mut depth, mut after_repeat) = (0_usize, false);
        while !self.rest.is_empty() {
            let is_repeat = self.repeat()?;
            if is_repeat && after_repeat {
                return Err(invalid!("a repetition cannot be repeated"));
            }
            after_repeat = is_repeat;
            if is_repeat || self.named_class()? {
                continue;
            }
            match self.next()? {
                '(' => depth += usize::from(self.group()?),
                ')' => {
                    depth = depth.checked_sub(1).ok_or_else(|| invalid!("a `)` closes no group"))?;
                    self.out.push(')');
                }
                '[' => self.class()?,
                '\\' => self.escape()?,
                c @ ('.' | '^' | '$' | '|') => self.out.push(c),
                c => self.literal(c),
            }
        }
        if depth > 0 { Err(invalid!("a `(` is not closed")) } else { Ok(()) }
    }

    /// Copies a repetition operator, if one is next.
    fn repeat(&mut self) -> Result<bool> {
        let start = self.rest;
        if !(self.eat("*") || self.eat("+") || self.eat("?")) {
            let Some(counts) = self.counts() else {
                self.rest = start;
                return Ok(false);
            };
            if counts.iter().any(|&count| count > MAX_REPEAT) {
                return Err(invalid!("a repetition is over the limit of {MAX_REPEAT}"));
            }
        }
        self.eat("?");
        self.out.push_str(&start[..start.len() - self.rest.len()]);
        Ok(true)
    }

    /// Reads `{n}`, `{n,}` or `{n,m}`.
    fn counts(&mut self) -> Option<[u32; 2]> {
        let number = |this: &mut Self| match this.take(9, u8::is_ascii_digit) {
            digits if digits.len() > 1 && digits.starts_with('0') => None,
            digits => digits.parse().ok(),
        };
        let least = if self.eat("{") { number(self)? } else { return None };
        let most = if self.eat(",") && !self.rest.starts_with('}') { number(self)? } else { least };
        self.eat("}").then_some([least, most])
    }

    /// After `(`. Returns whether a group opens, which `(?i)` does not.
    fn group(&mut self) -> Result<bool> {
        if self.eat("?P<") || self.eat("?<") {
            // A rewrite refers to groups by number only, so the name is dropped.
            if self.name().is_empty() || !self.eat(">") {
                return Err(invalid!("a group has a bad name, or looks behind, which RE2 cannot"));
            }
        } else if self.eat("?") {
            let flags = self.take(usize::MAX, |byte| b"imsU-".contains(byte));
            let end = self.next()?;
            if end != ':' && end != ')' {
                return Err(invalid!("RE2 has no `(?{flags}{end}`"));
            }
            if end == ':' || !flags.is_empty() {
                self.out.push_str(&format!("(?{flags}{end}"));
            }
            return Ok(end == ':');
        }
        self.out.push('(');
        Ok(true)
    }

    /// After `\`, outside a class.
    fn escape(&mut self) -> Result<()> {
        let special = [("A", r"\A"), ("z", r"\z"), ("b", r"(?-u:\b)"), ("B", r"(?-u:\B)"), ("C", "(?s-u:.)")];
        if let Some((_, translated)) = special.iter().find(|(name, _)| self.eat(name)) {
            self.out.push_str(translated);
        } else if self.eat("Q") {
            let quoted;
            (quoted, self.rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            quoted.chars().for_each(|c| self.literal(c));
        } else {
            let c = self.escaped_character()?;
            self.literal(c);
        }
        Ok(())
    }

    /// After `\`.
    fn escaped_character(&mut self) -> Result<char> {
        let code = |digits: &str, radix| u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
        // One digit other than 0 would be a backreference.
        let character = if let [b'0', ..] | [b'1'..=b'7', b'0'..=b'7', ..] = self.rest.as_bytes() {
            code(self.take(3, |byte| (b'0'..=b'7').contains(byte)), 8)
        } else if self.eat("x{") {
            code(self.take(usize::MAX, u8::is_ascii_hexdigit), 16).filter(|_| self.eat("}"))
        } else if self.eat("x") {
            Some(self.take(2, u8::is_ascii_hexdigit))
                .filter(|hex| hex.len() == 2)
                .and_then(|hex| code(hex, 16))
        } else {
            Some(match self.next()? {
                'a' => '\x07',
                'f' => '\x0C',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0B',
                c if c.is_ascii() && !c.is_ascii_alphanumeric() => c,
                c => return Err(invalid!("RE2 has no escape `\\{c}`")),
            })
        };
        character.ok_or_else(|| invalid!("an escape names no character"))
    }

    /// Translates a class such as `\d` or `\p{Greek}`, if one is next.
    fn named_class(&mut self) -> Result<bool> {
        let &[b'\\', letter, ..] = self.rest.as_bytes() else { return Ok(false) };
        if !b"dswp".contains(&letter.to_ascii_lowercase()) {
            return Ok(false);
        }
        self.rest = &self.rest[2..];
        let mut is_negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            b'd' => "0-9".into(),
            b's' => r"\t\n\f\r ".into(),
            b'w' => "0-9A-Za-z_".into(),
            _ => {
                let name = if self.eat("{") {
                    is_negated ^= self.eat("^");
                    Some(self.name()).filter(|_| self.eat("}"))
                } else {
                    Some(self.take(1, u8::is_ascii_uppercase))
                };
                match name.ok_or_else(|| invalid!("a Unicode class has a bad name"))? {
                    // RE2 leaves out the code points that are not assigned.
                    "C" => r"\p{Cc}\p{Cf}\p{Co}".into(),
                    name => format!(r"\p{{{name}}}"),
                }
            }
        };
        self.out.push_str(&format!("[{}{members}]", if is_negated { "^" } else { "" }));
        Ok(true)
    }

    /// After `[`.
    fn class(&mut self) -> Result<()> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        // A `]` that comes first is a member.
        loop {
            if !self.posix_class()? && !self.named_class()? {
                self.class_character()?;
                if !self.rest.starts_with("-]") && self.eat("-") {
                    self.out.push('-');
                    self.class_character()?;
                }
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn class_character(&mut self) -> Result<()> {
        let c = if self.eat("\\") { self.escaped_character()? } else { self.next()? };
        self.literal(c);
        Ok(())
    }

    /// Copies a class such as `[:alpha:]`, if one is next.
    fn posix_class(&mut self) -> Result<bool> {
        const NAMES: &str =
            "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
        let Some((name, rest)) = self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]")) else {
            return Ok(false);
        };
        if !NAMES.split(' ').any(|known| known == name.strip_prefix('^').unwrap_or(name)) {
            return Err(invalid!("a class like `[:alpha:]` has an unknown name"));
        }
        self.rest = rest;
        self.out.push_str(&format!("[:{name}:]"));
        Ok(true)
    }
}
