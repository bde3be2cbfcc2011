//! Brace expansion: `{a,b}` and `{00..15}`.

use std::ops::Range;

use crate::{Error, ErrorKind, Result};

const MAX_ALTERNATIVES: usize = 100_000;
/// Their total length, which bounds the memory of a long pattern with many.
const MAX_BYTES: usize = 8 << 20;

/// Every text that `pattern` stands for, in no particular order. Escapes are kept.
pub(super) fn expand(pattern: &str) -> Result<Vec<String>> {
    let (mut pending, mut done, mut bytes) = (vec![pattern.to_owned()], Vec::new(), pattern.len());
    while let Some(text) = pending.pop() {
        let Some((span, choices)) = first_group(&text) else {
            done.push(text);
            continue;
        };
        bytes -= text.len();
        for choice in choices {
            let alternative = [&text[..span.start], &choice, &text[span.end..]].concat();
            bytes += alternative.len();
            if pending.len() + done.len() >= MAX_ALTERNATIVES || bytes > MAX_BYTES {
                let limit = format!("{MAX_ALTERNATIVES} alternatives or {} MiB", MAX_BYTES >> 20);
                return Err(Error::new(
                    ErrorKind::Invalid,
                    format!("the braces expand to more than {limit}"),
                ));
            }
            pending.push(alternative);
        }
    }
    Ok(done)
}

type Choices<'a> = Box<dyn Iterator<Item = String> + 'a>;

/// The first braces to open that hold alternatives. Others are literal.
fn first_group(text: &str) -> Option<(Range<usize>, Choices<'_>)> {
    // For each open brace, its position and those of its commas.
    let mut open: Vec<Vec<usize>> = Vec::new();
    let (mut chars, mut found) = (text.char_indices(), None::<(Range<usize>, Choices<'_>)>);
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '{' => open.push(vec![at]),
            ',' => open.last_mut().into_iter().for_each(|marks| marks.push(at)),
            '}' => {
                let Some(mut marks) = open.pop() else { continue };
                marks.push(at);
                let span = marks[0]..at + 1;
                // Only a group around the one found goes before it. Otherwise each inner choice would
                // repeat all the outer ones.
                if found.as_ref().is_some_and(|(inner, _)| inner.start < span.start) {
                    continue;
                }
                if marks.len() > 2 {
                    let choices =
                        (1..marks.len()).map(move |end| text[marks[end - 1] + 1..marks[end]].to_owned());
                    found = Some((span, Box::new(choices)));
                } else if let Some(numbers) = numbers(&text[span.start + 1..at]) {
                    found = Some((span, numbers));
                }
                if found.is_some() && open.is_empty() {
                    break;
                }
            }
            _ => {}
        }
    }
    found
}

fn numbers(text: &str) -> Option<Choices<'static>> {
    let (first, last) = text.split_once("..")?;
    let is_padded = |number: &str| number.len() > 1 && number.starts_with('0');
    let width = if is_padded(first) || is_padded(last) { first.len().max(last.len()) } else { 0 };
    let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
    Some(Box::new((first.min(last)..=first.max(last)).map(move |number| format!("{number:0width$}"))))
}
