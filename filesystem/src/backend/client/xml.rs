//! Reads a cloud's XML in one pass, with no tree and no allocation for each element.

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};

use super::{corrupt, one_line};
use crate::{Error, Result};

/// No cloud's documents are half as deep.
const MAX_DEPTH: usize = 16;

/// An element that has just ended.
pub(in crate::backend) struct Element<'a> {
    /// The name of the element around it.
    pub(in crate::backend) parent: &'a [u8],
    pub(in crate::backend) name: &'a [u8],
    /// Unescaped, and not trimmed: a key may end in a space.
    pub(in crate::backend) text: &'a str,
    tag: &'a BytesStart<'a>,
}

impl Element<'_> {
    pub(in crate::backend) fn has_attribute(&self, name: &str, value: &str) -> bool {
        self.tag.try_get_attribute(name).ok().flatten().is_some_and(|found| found.value == value.as_bytes())
    }
}

/// Shows `visit` each element inside the root, children before their parent. A document that is cut short fails.
pub(in crate::backend) fn walk(xml: &str, mut visit: impl FnMut(Element<'_>) -> Result<()>) -> Result<()> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut text) = (Vec::new(), String::new());
    loop {
        match reader.read_event().map_err(malformed)? {
            Event::Start(_) if open.len() == MAX_DEPTH => return Err(malformed("it is nested too deeply")),
            Event::Start(tag) => {
                open.push(tag);
                text.clear();
            }
            Event::End(_) => {
                let (Some(tag), Some(parent)) = (open.pop(), open.last()) else { return Ok(()) };
                let (parent, name) = (parent.local_name().into_inner(), tag.local_name().into_inner());
                visit(Element { parent, name, text: &text, tag: &tag })?;
                text.clear();
            }
            Event::Text(part) => text.push_str(&part.decode().map_err(malformed)?),
            Event::CData(part) => text.push_str(&part.decode().map_err(malformed)?),
            Event::GeneralRef(reference) => match reference.resolve_char_ref().map_err(malformed)? {
                Some(character) => text.push(character),
                None => {
                    let entity = resolve_xml_entity(&reference.decode().map_err(malformed)?);
                    text.push_str(entity.ok_or_else(|| malformed("it has an unknown entity"))?);
                }
            },
            Event::Eof => return Err(malformed("it is cut short")),
            _ => {}
        }
    }
}

/// Whether the document's first element has this name.
pub(in crate::backend) fn has_root(xml: &str, name: &str) -> bool {
    let mut reader = Reader::from_str(xml);
    loop {
        match reader.read_event() {
            Ok(Event::Start(tag) | Event::Empty(tag)) => return tag.local_name().as_ref() == name.as_bytes(),
            Ok(Event::Eof) | Err(_) => return false,
            Ok(_) => {}
        }
    }
}

/// The text of the first element with this name, even if the document is damaged further on.
pub(in crate::backend) fn field(xml: &str, name: &str) -> Option<String> {
    let mut found = None;
    let _ = walk(xml, |element| {
        if element.name == name.as_bytes() {
            found.get_or_insert_with(|| element.text.to_owned());
        }
        Ok(())
    });
    found
}

fn malformed(why: impl ToString) -> Error {
    corrupt(format!("the reply is not valid XML: {}", one_line(&why.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_unescaped_and_keeps_its_spaces() {
        let xml =
            " <?xml version='1.0'?>\n<s:A xmlns:s='x'><B/>\n<C> a&amp;&#x9;\r<![CDATA[<C>]]> </C></s:A>";
        assert!(has_root(xml, "A") && !has_root(xml, "B"));
        assert_eq!(field(xml, "B").unwrap(), "");
        assert_eq!(field(xml, "C").unwrap(), " a&\t\r<C> ");
    }

    #[test]
    fn a_damaged_document_is_an_error() {
        let deep = format!("{}{}", "<A>".repeat(99), "</A>".repeat(99));
        for xml in ["", "<A>", "<A><B>b</B>", "<A><B></A>", "</A>", "<A>&x;</A>", &deep] {
            assert!(walk(xml, |_| Ok(())).is_err(), "{xml}");
        }
    }
}
