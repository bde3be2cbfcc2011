//! The names that imported nodes take, and the attributes that must follow them.

use foldhash::HashSet;

use super::ImportOptions;
use crate::Result;
use crate::error::invalid;
use crate::graph::{Graph, Node};
use crate::proto::AttrValue;

const COLOCATION: &str = "_class";
const FRAME: &str = "frame_name";

pub(super) struct Names<'a> {
    source: &'a Graph,
    /// Empty, or ending in a slash.
    prefix: String,
    /// One for each node of `source`.
    new: Vec<String>,
    /// The frames of loops in the importing graph, and in the imported one.
    frames: [HashSet<&'a str>; 2],
}

impl<'a> Names<'a> {
    pub(super) fn choose(target: &'a Graph, source: &'a Graph, options: &ImportOptions) -> Result<Self> {
        let existing = with_scopes(target.nodes.iter().map(Node::name));
        let mut prefix = options.prefix.strip_suffix('/').unwrap_or(&options.prefix).to_owned();
        if !prefix.is_empty() {
            check(&prefix, "prefix")?;
            if options.uniquify_prefix && existing.contains(&*prefix) {
                let imported = with_scopes(source.nodes.iter().map(Node::name));
                prefix = suffixed(&prefix, |name| existing.contains(name) || imported.contains(name));
            }
            prefix.push('/');
        }
        let wanted = |node: &Node| check(&node.name, "node name").map(|()| format!("{prefix}{}", node.name));
        let wanted = source.nodes.iter().map(wanted).collect::<Result<Vec<_>>>()?;
        let imported = with_scopes(wanted.iter().map(String::as_str));
        let choose = |name: &String| match existing.contains(&**name) {
            false => Ok(name.clone()),
            true if options.uniquify_names => {
                Ok(suffixed(name, |name| existing.contains(name) || imported.contains(name)))
            }
            true => Err(invalid!("the graph already has a node or a scope `{name}`")),
        };
        let new = wanted.iter().map(choose).collect::<Result<_>>()?;
        let frames = [target, source].map(|graph| graph.nodes.iter().filter_map(frame).collect());
        Ok(Self { source, prefix, new, frames })
    }

    /// Renames the copy of the source's node at `index`.
    pub(super) fn apply(&self, index: usize, node: &mut Node) -> Result<()> {
        if let Some(mut groups) = node.opaque_list(COLOCATION) {
            for group in &mut groups.strings {
                if let Some(name) = group.strip_prefix(b"loc:@").map(String::from_utf8_lossy) {
                    let unknown = || invalid!("node `{}` is colocated with the unknown `{name}`", node.name);
                    let peer = self.source.find(&name).ok_or_else(unknown)?;
                    *group = format!("loc:@{}", self.new[peer.0]).into_bytes();
                }
            }
            node.opaque.retain(|(name, _)| name != COLOCATION);
            node.opaque.push((COLOCATION.to_owned(), AttrValue::from(groups).to_bytes()));
        }
        // Two copies of a loop must not share a frame.
        if let Some(frame) = frame(node) {
            let mut frame = format!("{}{frame}", self.prefix);
            let [existing, imported] = &self.frames;
            if existing.contains(&*frame) {
                let is_imported = |name: &str| imported.contains(&name[self.prefix.len()..]);
                frame = suffixed(&frame, |name| existing.contains(name) || is_imported(name));
            }
            node.attrs = std::mem::take(&mut node.attrs).with(FRAME, frame);
        }
        node.name.clone_from(&self.new[index]);
        Ok(())
    }
}

fn frame(node: &Node) -> Option<&str> {
    matches!(&*node.op, "Enter" | "RefEnter").then(|| node.attrs.string(FRAME).ok()).flatten()
}

/// `a/b/c` also takes `a` and `a/b`.
fn with_scopes<'a>(names: impl Iterator<Item = &'a str>) -> HashSet<&'a str> {
    names.flat_map(|name| name.match_indices('/').map(move |(end, _)| &name[..end]).chain([name])).collect()
}

fn suffixed(base: &str, is_taken: impl Fn(&str) -> bool) -> String {
    (1_u64..).map(|suffix| format!("{base}_{suffix}")).find(|name| !is_taken(name)).unwrap_or_default()
}

fn check(name: &str, what: &str) -> Result<()> {
    let starts = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'.';
    if name.bytes().next().is_some_and(starts)
        && name.bytes().all(|byte| starts(byte) || b"_/->".contains(&byte))
    {
        return Ok(());
    }
    Err(invalid!("`{name}` is not a valid {what}"))
}
