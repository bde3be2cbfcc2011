//! What must hold for any body of a write.

use quick_xml::escape::escape;

use super::chunked::Decoder;
use super::document::Element;
use crate::s3::auth::Chain;

type Decoded = (Vec<u8>, Vec<(String, String)>);

pub(crate) fn body(body: &[u8], chain: Option<Chain>) {
    let whole = unchunk(body, usize::MAX, None);
    assert_eq!(unchunk(body, 1 + body.len() % 7, None), whole, "how a body arrives changes nothing");
    if let Some(signed) = chain.and_then(|chain| unchunk(body, usize::MAX, Some(chain))) {
        assert_eq!(Some(signed), whole);
    }
    let frame = |chunk: &[u8]| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
    let framed: Vec<u8> = body.chunks(300).chain([&[][..]]).flat_map(frame).collect();
    assert_eq!(unchunk(&framed, 100, None), Some((body.to_vec(), Vec::new())));

    if let Ok(root) = Element::parse(body, "Delete") {
        let key = root.all("Object").find_map(|object| object.field("Key").ok()).unwrap_or(&root.text);
        let written = format!("<Key>{}</Key>", escape(key));
        assert!(Element::parse(written.as_bytes(), "Key").is_ok_and(|again| again.text == key));
    }
}

fn unchunk(body: &[u8], piece: usize, chain: Option<Chain>) -> Option<Decoded> {
    let (mut decoder, mut data) = (Decoder::new(chain), Vec::new());
    for piece in body.chunks(piece) {
        data.extend_from_slice(&decoder.decode(piece).ok()?);
    }
    Some((data, decoder.finish().ok()?))
}
