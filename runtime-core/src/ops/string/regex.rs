//! Matching and replacing by regular expression, with RE2's semantics.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use regex::bytes::{CaptureLocations, Regex, RegexBuilder};

use super::{INPUT, OUTPUT, StringsBuilder, excerpt, map, re2, rewrite, scalar_string, string_attr};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, same_shape};
use crate::{DType, Result, Tensor};

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_COMPILED_BYTES: usize = 16 << 20;
const MAX_CACHED: usize = 64;

const GLOBAL: AttrDef = AttrDef::flag("replace_global").or(|| true.into());
const MATCHED: &[Arg] = &[Arg::fixed("output", DType::Bool)];

pub(super) static REPLACE: OpDef = OpDef::new("RegexReplace", same_shape, |attrs, inputs| {
    replace(attrs, inputs[0], &scalar_string(inputs[1], "pattern")?, &scalar_string(inputs[2], "rewrite")?)
})
.with_inputs(&[
    Arg::fixed("input", DType::String),
    Arg::fixed("pattern", DType::String),
    Arg::fixed("rewrite", DType::String),
])
.with_outputs(OUTPUT)
.with_attrs(&[GLOBAL]);

pub(super) static STATIC_REPLACE: OpDef = OpDef::new("StaticRegexReplace", same_shape, |attrs, inputs| {
    replace(attrs, inputs[0], attrs.string("pattern")?.as_bytes(), attrs.string("rewrite")?.as_bytes())
})
.with_inputs(INPUT)
.with_outputs(OUTPUT)
.with_attrs(&[string_attr("pattern"), string_attr("rewrite"), GLOBAL]);

pub(super) static FULL_MATCH: OpDef = OpDef::new("RegexFullMatch", same_shape, |_, inputs| {
    full_match(inputs[0], &scalar_string(inputs[1], "pattern")?)
})
.with_inputs(&[Arg::fixed("input", DType::String), Arg::fixed("pattern", DType::String)])
.with_outputs(MATCHED);

pub(super) static STATIC_FULL_MATCH: OpDef =
    OpDef::new("StaticRegexFullMatch", same_shape, |attrs, inputs| {
        full_match(inputs[0], attrs.string("pattern")?.as_bytes())
    })
    .with_inputs(INPUT)
    .with_outputs(MATCHED)
    .with_attrs(&[string_attr("pattern")]);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Extent {
    Anywhere,
    WholeString,
}

/// Compiling takes far longer than matching, and a model runs the same few patterns on every request.
fn compiled(pattern: &[u8], extent: Extent) -> Result<Arc<Regex>> {
    type Cache = HashMap<(Vec<u8>, Extent), Arc<Regex>>;
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

    let key = (pattern.to_vec(), extent);
    if let Some(regex) = CACHE.lock().get(&key) {
        return Ok(Arc::clone(regex));
    }
    let regex =
        compile(pattern, extent).map_err(|error| error.context(format!("pattern {}", excerpt(pattern))))?;
    let mut cache = CACHE.lock();
    if cache.len() >= MAX_CACHED
        && let Some(arbitrary) = cache.keys().next().cloned()
    {
        cache.remove(&arbitrary);
    }
    Ok(Arc::clone(cache.entry(key).or_insert(Arc::new(regex))))
}

fn compile(pattern: &[u8], extent: Extent) -> Result<Regex> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(invalid!("it is over the limit of {MAX_PATTERN_BYTES} bytes"));
    }
    let translated = re2::translate(str::from_utf8(pattern).map_err(|_| invalid!("it is not valid UTF-8"))?)?;
    let translated =
        if extent == Extent::WholeString { format!(r"\A(?:{translated})\z") } else { translated };
    // Only the last line of the message gives the cause; the others quote the translation.
    let regex = RegexBuilder::new(&translated).size_limit(MAX_COMPILED_BYTES).build();
    regex.map_err(|error| invalid!("{}", error.to_string().lines().last().unwrap_or_default()))
}

fn full_match(input: &Tensor, pattern: &[u8]) -> Result<Outputs<Tensor>> {
    let regex = compiled(pattern, Extent::WholeString)?;
    map(input, |text| Ok(regex.is_match(text)))
}

/// A replacement, in which `\0` to `\9` stand for groups and `\\` for a backslash.
struct Template<'a> {
    /// Each is some text, and the group that follows it.
    pieces: Vec<(&'a [u8], Option<usize>)>,
    /// Whether a bad escape cut it short.
    is_cut_short: bool,
}

impl<'a> Template<'a> {
    fn parse(mut rest: &'a [u8]) -> Self {
        let mut pieces = Vec::new();
        while let Some(at) = rest.iter().position(|&byte| byte == b'\\') {
            match rest.get(at + 1) {
                Some(digit @ b'0'..=b'9') => pieces.push((&rest[..at], Some(usize::from(digit - b'0')))),
                Some(b'\\') => pieces.push((&rest[..=at], None)),
                _ => {
                    pieces.push((&rest[..at], None));
                    return Self { pieces, is_cut_short: true };
                }
            }
            rest = &rest[at + 2..];
        }
        pieces.push((rest, None));
        Self { pieces, is_cut_short: false }
    }

    fn write(&self, text: &[u8], groups: &CaptureLocations, out: &mut StringsBuilder) -> Result<()> {
        for &(literal, group) in &self.pieces {
            out.write(literal)?;
            if let Some((start, end)) = group.and_then(|group| groups.get(group)) {
                out.write(&text[start..end])?;
            }
        }
        Ok(())
    }
}

fn replace(attrs: &Attrs, input: &Tensor, pattern: &[u8], template: &[u8]) -> Result<Outputs<Tensor>> {
    let (regex, template) = (compiled(pattern, Extent::Anywhere)?, Template::parse(template));
    let is_global = attrs.bool("replace_global")?;
    // RE2 reports a template that it cannot use by changing nothing, which TensorFlow passes on.
    let last_group = template.pieces.iter().filter_map(|&(_, group)| group).max();
    if last_group >= Some(regex.captures_len()) || (template.is_cut_short && !is_global) {
        return Ok([input.clone()].into());
    }
    let mut groups = regex.capture_locations();
    rewrite(input, |text, out| {
        let (mut copied, mut from, mut last_end) = (0, 0, None);
        while from <= text.len() {
            // Finding groups is much slower than finding a match.
            let found = match last_group {
                Some(_) => regex.captures_read_at(&mut groups, text, from),
                None => regex.find_at(text, from),
            };
            let Some(found) = found else { break };
            if found.is_empty() && last_end == Some(found.start()) {
                // An empty match may not touch the match before it.
                from += character_length(&text[from..]);
                continue;
            }
            out.write(&text[copied..found.start()])?;
            template.write(text, &groups, out)?;
            (copied, from, last_end) = (found.end(), found.end(), Some(found.end()));
            if !is_global {
                break;
            }
        }
        out.write(&text[copied..])
    })
}

/// The bytes of the first character, or 1 if there is no valid one.
fn character_length(text: &[u8]) -> usize {
    let first = text[..text.len().min(4)].utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next());
    first.map_or(1, char::len_utf8)
}
