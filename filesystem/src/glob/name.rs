//! The pattern of one name: `*`, `?`, `[...]` and `\`.

use std::ops::RangeInclusive;
use std::str::Chars;

pub(crate) struct Name(Vec<Token>);

enum Token {
    Literal(char),
    AnyOne,
    AnyRun,
    Class { negated: bool, ranges: Vec<RangeInclusive<char>> },
}

impl Name {
    /// As in a shell, a bracket that is never closed and a backslash at the end stand for themselves.
    pub(super) fn parse(text: &str) -> Self {
        let (mut chars, mut tokens) = (text.chars(), Vec::new());
        while let Some(c) = chars.next() {
            tokens.push(match c {
                '*' => Token::AnyRun,
                '?' => Token::AnyOne,
                '\\' => Token::Literal(chars.next().unwrap_or(c)),
                '[' => class(&mut chars).unwrap_or(Token::Literal(c)),
                _ => Token::Literal(c),
            });
        }
        Self(tokens)
    }

    pub(super) fn is_literal(&self) -> bool {
        self.0.iter().all(|token| matches!(token, Token::Literal(_)))
    }

    /// What every match starts with.
    pub(crate) fn literal_prefix(&self) -> String {
        self.0.iter().map_while(|token| if let Token::Literal(c) = token { Some(c) } else { None }).collect()
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        super::wildcard_match(&self.0, name.chars(), |token, c| match token {
            Token::Literal(literal) => Some(*literal == c),
            Token::AnyOne => Some(true),
            Token::AnyRun => None,
            Token::Class { negated, ranges } => {
                Some(ranges.iter().any(|range| range.contains(&c)) != *negated)
            }
        })
    }
}

/// Reads what follows a `[`, and advances `after` only if the class is closed.
fn class(after: &mut Chars<'_>) -> Option<Token> {
    let member =
        |chars: &mut Chars<'_>| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) });
    let (mut chars, mut ranges) = (after.clone(), Vec::new());
    let negated = chars.as_str().starts_with(['^', '!']);
    if negated {
        chars.next();
    }
    while ranges.is_empty() || !chars.as_str().starts_with(']') {
        let low = member(&mut chars)?;
        let is_range = chars.as_str().starts_with('-') && !chars.as_str().starts_with("-]");
        let high = if is_range { chars.next().and_then(|_| member(&mut chars))? } else { low };
        ranges.push(low..=high);
    }
    chars.next();
    *after = chars;
    Some(Token::Class { negated, ranges })
}
