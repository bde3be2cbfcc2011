//! Glob patterns, and which listings they need. Nothing here does I/O.

mod braces;
mod filter;
mod name;

pub use self::filter::PathFilter;
pub(crate) use self::name::Name;
use crate::{Error, ErrorKind, Result};

const MAX_LENGTH: usize = 4096;

/// Whether `text` could mean anything but itself.
pub(crate) fn has_syntax(text: &str) -> bool {
    literal_start(text) != text
}

/// What every match of a pattern begins with.
pub(crate) fn literal_start(text: &str) -> &str {
    text.split(['*', '?', '[', '{', '\\']).next().unwrap_or(text)
}

/// One glob for each alternative of the braces.
pub(crate) fn compile(text: &str) -> Result<Vec<Glob>> {
    if text.len() > MAX_LENGTH {
        return Err(Error::new(ErrorKind::Invalid, format!("a glob is at most {MAX_LENGTH} bytes long")));
    }
    Ok(braces::expand(text)?.iter().map(|text| Glob::parse(text)).collect())
}

/// A pattern without braces.
pub(crate) struct Glob(Vec<Segment>);

enum Segment {
    Name(Name),
    /// `**`
    AnyDepth,
}

impl Glob {
    fn parse(text: &str) -> Self {
        let segment = |text| if text == "**" { Segment::AnyDepth } else { Segment::Name(Name::parse(text)) };
        let mut segments: Vec<_> = text.strip_suffix('/').unwrap_or(text).split('/').map(segment).collect();
        // `a/**` is what is inside `a`, and not a file of that name.
        if matches!(segments.last(), Some(Segment::AnyDepth)) {
            segments.push(segment("*"));
        }
        Self(segments)
    }

    pub(crate) fn as_pattern(&self) -> Pattern<'_> {
        Pattern(&self.0)
    }
}

/// The segments of a glob that remain to be matched.
#[derive(Clone, Copy)]
pub(crate) struct Pattern<'a>(&'a [Segment]);

/// What follows the literal start of a pattern.
pub(crate) enum Step<'a> {
    /// Nothing: the literal is the whole key.
    Exact,
    /// A name in that directory, and then perhaps more.
    Level { name: &'a Name, rest: Option<Pattern<'a>> },
    /// Something at any depth.
    Tree(Pattern<'a>),
}

impl<'a> Pattern<'a> {
    /// Splits off the leading segments that have no wildcard.
    pub(crate) fn step(self) -> (String, Step<'a>) {
        let mut literal = String::new();
        for (at, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Name(name) if name.is_literal() => literal.extend([&name.literal_prefix(), "/"]),
                Segment::Name(name) => {
                    let rest = Some(Self(&self.0[at + 1..])).filter(|rest| !rest.0.is_empty());
                    return (literal, Step::Level { name, rest });
                }
                Segment::AnyDepth => return (literal, Step::Tree(Self(&self.0[at..]))),
            }
        }
        literal.pop();
        (literal, Step::Exact)
    }

    pub(crate) fn matches(self, path: &str) -> bool {
        wildcard_match(self.0, path.split('/'), |segment, text| match segment {
            Segment::Name(name) => Some(name.matches(text)),
            Segment::AnyDepth => None,
        })
    }
}

/// Matches `items` against `pattern`, where `test` gives `None` for a part that takes any run of items.
///
/// Only the latest such part is ever retried, so time is at most the product of the two lengths.
fn wildcard_match<P, I: Iterator + Clone>(
    pattern: &[P],
    mut items: I,
    test: impl Fn(&P, I::Item) -> Option<bool>,
) -> bool
where
    I::Item: Default,
{
    let (mut at, mut retry) = (0, None);
    loop {
        let before = items.clone();
        let Some(item) = items.next() else {
            return pattern[at..].iter().all(|part| test(part, I::Item::default()).is_none());
        };
        match (pattern.get(at).map_or(Some(false), |part| test(part, item)), &mut retry) {
            (Some(true), _) => at += 1,
            (None, _) => {
                at += 1;
                items = before.clone();
                retry = Some((at, before));
            }
            (Some(false), Some((after_run, rest))) => {
                rest.next();
                (at, items) = (*after_run, rest.clone());
            }
            (Some(false), None) => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        compile(pattern).unwrap().iter().any(|glob| glob.as_pattern().matches(path))
    }

    #[test]
    fn grammar() {
        for (pattern, yes, no) in [
            ("a*", "a", "a/b"),
            ("*.t?", ".tü", "a.t"),
            ("a?b", "a b", "a/b"),
            ("[a-cx]", "c", "d"),
            ("[^a-c]", "d", "b"),
            ("[!a]", "b", "a"),
            ("[]-]", "-", "a"),
            (r"[a\]]", "]", "\\"),
            (r"\*", "*", "a"),
            ("a[", "a[", "a"),
            ("a/**", "a/b/c", "a"),
            ("**/a/**/b", "a/x/a/b", "b/a"),
            ("{a,b/{c,d}}x", "b/dx", "bx"),
            ("s-{08..10}", "s-09", "s-9"),
            (r"\{a,b}", "{a,b}", "a"),
            ("{a}", "{a}", "a"),
        ] {
            assert!(matches(pattern, yes) && !matches(pattern, no), "{pattern}");
        }
    }

    #[test]
    fn stars_agree_with_backtracking() {
        fn reference(pattern: &[u8], text: &[u8]) -> bool {
            match pattern {
                [] => text.is_empty(),
                [b'*', rest @ ..] => (0..=text.len()).any(|skip| reference(rest, &text[skip..])),
                [c, rest @ ..] => {
                    text.first().is_some_and(|t| t == c || *c == b'?') && reference(rest, &text[1..])
                }
            }
        }
        let mut rng = fastrand::Rng::with_seed(1);
        let mut word = |letters: &str| -> String {
            (0..rng.usize(0..8)).map(|_| char::from(letters.as_bytes()[rng.usize(..letters.len())])).collect()
        };
        for _ in 0..5000 {
            let (pattern, text) = (word("ab*?"), word("ab"));
            assert_eq!(
                matches(&pattern, &text),
                reference(pattern.as_bytes(), text.as_bytes()),
                "{pattern} {text}"
            );
        }
    }

    #[test]
    fn nested_braces_give_each_alternative_once() {
        let deep = "{a,".repeat(30) + "b" + &"}".repeat(30);
        for (pattern, count) in [("{x,y{16..1}}", 17), ("{{a,b},{c,d}}", 4), ("{{a,b}{c,d}", 4), (&deep, 31)]
        {
            assert_eq!(compile(pattern).unwrap().len(), count, "{pattern}");
        }
    }

    #[test]
    fn hostile_patterns_end() {
        assert!(!matches(&("a*".repeat(100) + "b"), &"a".repeat(1000)));
        assert!(!matches(&("**/a/".repeat(100) + "b"), &"a/".repeat(500)));
        assert!(compile(&"{a,b}".repeat(64)).is_err() && compile("{0..99999999999}").is_err());
    }
}
