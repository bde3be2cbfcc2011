//! The XML that clients send: lists of parts and of keys.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::bad;
use crate::s3::error::Fault;

/// A root, its items, and their fields.
const MAX_DEPTH: usize = 3;
/// Ten for each of 10,000 parts.
const MAX_ELEMENTS: usize = 100_000;

#[derive(Default)]
pub(super) struct Element {
    pub(super) name: String,
    /// Never trimmed, since a key may start or end with a space.
    pub(super) text: String,
    pub(super) children: Vec<Element>,
}

impl Element {
    /// Reads a document whose root is named `root`.
    pub(super) fn parse(xml: &[u8], root: &str) -> Result<Self, Fault> {
        let mut reader = Reader::from_str(str::from_utf8(xml).map_err(malformed)?);
        reader.config_mut().expand_empty_elements = true;
        let (mut current, mut parents, mut count) = (Self::default(), Vec::new(), 0);
        loop {
            match reader.read_event().map_err(malformed)? {
                Event::Start(_) if parents.len() == MAX_DEPTH || count == MAX_ELEMENTS => {
                    return Err(malformed("it is nested too deeply or has too many elements"));
                }
                Event::Start(tag) => {
                    count += 1;
                    parents.push(std::mem::replace(&mut current, Self::opened_by(&tag)));
                }
                Event::End(_) => {
                    let parent = parents.pop().ok_or_else(|| malformed("an element ends twice"))?;
                    let child = std::mem::replace(&mut current, parent);
                    current.children.push(child);
                }
                Event::Text(text) => current.text += &text.decode().map_err(malformed)?,
                Event::CData(text) => current.text += &text.decode().map_err(malformed)?,
                Event::GeneralRef(name) => {
                    let reference = format!("&{};", name.decode().map_err(malformed)?);
                    current.text += &unescape(&reference).map_err(malformed)?;
                }
                Event::DocType(_) => return Err(malformed("it has a DOCTYPE")),
                Event::Eof => break,
                _ => {}
            }
        }
        match <[Self; 1]>::try_from(current.children) {
            Ok([only]) if parents.is_empty() && only.name == root => Ok(only),
            _ => Err(malformed(format_args!("it must be one whole {root} element"))),
        }
    }

    fn opened_by(tag: &BytesStart<'_>) -> Self {
        Self { name: String::from_utf8_lossy(tag.local_name().as_ref()).into_owned(), ..Self::default() }
    }

    pub(super) fn all(&self, name: &'static str) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// The text of a child that must be there.
    pub(super) fn field(&self, name: &'static str) -> Result<&str, Fault> {
        let child = self.all(name).next().filter(|child| !child.text.is_empty());
        Ok(&child.ok_or_else(|| malformed(format_args!("{} has no {name}", self.name)))?.text)
    }
}

pub(super) fn malformed(why: impl std::fmt::Display) -> Fault {
    bad("MalformedXML", format!("The XML body is not valid: {why}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_unescaped_and_keeps_its_spaces() {
        let xml = "<?xml version='1.0'?>\n<s:A xmlns:s='x'>\n<B> a&amp;&#xD;&#34;<![CDATA[<é>]]> </B></s:A>";
        assert_eq!(Element::parse(xml.as_bytes(), "A").unwrap().field("B").unwrap(), " a&\r\"<é> ");
    }

    #[test]
    fn anything_but_one_small_whole_root_is_refused() {
        let many = format!("<A>{}</A>", "<B/>".repeat(MAX_ELEMENTS));
        let deep = "<A><B><C><D/></C></B></A>";
        let cut = ["", "<A>", "<A><A/>", "<A><B></A>", "</A>"];
        for xml in cut.into_iter().chain(["<B/>", "<A/><A/>", "<A>&x;</A>", "<!DOCTYPE A><A/>", deep, &many])
        {
            assert!(Element::parse(xml.as_bytes(), "A").is_err(), "{xml:.40}");
        }
    }
}
