//! The `aws-chunked` framing: `SIZE[;chunk-signature=HEX]`, the data, and after a size of 0, trailers.

use bytes::Bytes;

use super::bad;
use crate::s3::auth::Chain;
use crate::s3::error::Fault;

/// The most that a chunk's first line, or all trailers together, may take.
const MAX_TEXT: usize = 4096;

/// Passes data on as it comes, so a chunk of any size costs no memory. A chunk's signature is therefore
/// checked after its data has left: nothing may be committed before [`finish`](Self::finish).
pub(super) struct Decoder {
    state: State,
    text: Vec<u8>,
    chain: Option<Chain>,
    signature: String,
}

enum State {
    Size,
    Data { left: u64 },
    EndOfData,
    Trailers,
}

impl Decoder {
    /// Without a `chain`, signatures are skipped.
    pub(super) fn new(chain: Option<Chain>) -> Self {
        Self { state: State::Size, text: Vec::new(), chain, signature: String::new() }
    }

    /// The data in the next bytes of the body. It is copied, so that tiny chunks do not become tiny pieces.
    pub(super) fn decode(&mut self, mut input: &[u8]) -> Result<Bytes, Fault> {
        let mut data = Vec::new();
        while !input.is_empty() {
            let count = match self.state {
                State::Data { left } => {
                    let count = left.min(input.len() as u64);
                    let piece = &input[..count as usize];
                    data.extend_from_slice(piece);
                    self.chain.iter_mut().for_each(|chain| chain.update(piece));
                    self.state =
                        if count == left { State::EndOfData } else { State::Data { left: left - count } };
                    piece.len()
                }
                State::Trailers => self.keep(input)?,
                State::Size | State::EndOfData => {
                    let line = input.split_inclusive(|&byte| byte == b'\n').next().unwrap_or(input);
                    self.keep(line)?;
                    if line.ends_with(b"\n") {
                        self.end_line()?;
                    }
                    line.len()
                }
            };
            input = &input[count..];
        }
        Ok(data.into())
    }

    /// Checks that the body was whole, and gives its trailers with their names in lower case.
    pub(super) fn finish(self) -> Result<Vec<(String, String)>, Fault> {
        if !matches!(self.state, State::Trailers) {
            return Err(bad("IncompleteBody", "The aws-chunked body ends before its last chunk."));
        }
        let malformed = || bad("MalformedTrailerError", "A trailer is not of the form NAME:VALUE.");
        let (mut trailers, mut signature) = (Vec::new(), None);
        // Clients differ in their line ends and blank lines here.
        for line in str::from_utf8(&self.text).map_err(|_| malformed())?.lines().filter(|l| !l.is_empty()) {
            let (name, value) = line.split_once(':').ok_or_else(malformed)?;
            match name.trim().to_ascii_lowercase() {
                name if name == "x-amz-trailer-signature" => signature = Some(value.trim()),
                name => trailers.push((name, value.trim().to_owned())),
            }
        }
        if let Some(mut chain) = self.chain.filter(|_| !trailers.is_empty()) {
            let signed: String = trailers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
            chain.end_trailers(&signed, signature.unwrap_or_default())?;
        }
        Ok(trailers)
    }

    fn keep(&mut self, text: &[u8]) -> Result<usize, Fault> {
        if self.text.len() + text.len() > MAX_TEXT {
            return Err(malformed("a line is too long"));
        }
        self.text.extend_from_slice(text);
        Ok(text.len())
    }

    fn end_line(&mut self) -> Result<(), Fault> {
        let line = str::from_utf8(&self.text).ok().and_then(|line| line.strip_suffix("\r\n"));
        self.state = if matches!(self.state, State::EndOfData) {
            line.filter(|line| line.is_empty())
                .ok_or_else(|| malformed("a chunk is longer than its size"))?;
            State::Size
        } else {
            let mut fields = line.unwrap_or_default().split(';');
            let size = fields.next().and_then(|size| u64::from_str_radix(size, 16).ok());
            let size = size.ok_or_else(|| malformed("a chunk does not start with its size"))?;
            let signature = fields.find_map(|field| field.strip_prefix("chunk-signature="));
            signature.unwrap_or_default().clone_into(&mut self.signature);
            if size == 0 { State::Trailers } else { State::Data { left: size } }
        };
        self.text.clear();
        match (&mut self.chain, &self.state) {
            (Some(chain), State::Size | State::Trailers) => chain.end_chunk(&self.signature),
            _ => Ok(()),
        }
    }
}

fn malformed(why: &str) -> Fault {
    bad("InvalidRequest", format!("The aws-chunked body is malformed: {why}."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::s3::auth::tests::{signed, verify_at};

    /// The head and body of one of the S3 API reference's two examples of a signed stream.
    fn example(with_trailer: bool) -> (String, String) {
        let (own, [seed, first, second, last], trailers) = if with_trailer {
            (
                [
                    "x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER",
                    "x-amz-trailer: x-amz-checksum-crc32c",
                ],
                [
                    "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e",
                    "b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
                    "1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
                    "2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
                ],
                "x-amz-checksum-crc32c:sOO8/Q==\r\n\
                 x-amz-trailer-signature:\
                 d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n",
            )
        } else {
            (
                ["x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "content-length: 66824"],
                [
                    "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9",
                    "ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
                    "0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
                    "b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9",
                ],
                "",
            )
        };
        let shared = [
            "host: s3.amazonaws.com",
            "content-encoding: aws-chunked",
            "x-amz-decoded-content-length: 66560",
            "x-amz-storage-class: REDUCED_REDUNDANCY",
        ];
        let chunk = |size, signature| format!("{size:x};chunk-signature={signature}\r\n{}", "a".repeat(size));
        let body = [chunk(65536, first), chunk(1024, second), chunk(0, last) + trailers, String::new()];
        (signed(&[&shared[..], &own].concat(), seed), body.join("\r\n"))
    }

    /// How much data and how many trailers a body holds, when it comes in pieces of `step` bytes.
    fn decode(head: &str, body: &str, step: usize) -> Result<(usize, usize), &'static str> {
        let mut decoder =
            Decoder::new(verify_at(0, "PUT /examplebucket/chunkObject.txt", head).unwrap().chain);
        let mut length = 0;
        for piece in body.as_bytes().chunks(step) {
            let data = decoder.decode(piece).map_err(|fault| fault.code)?;
            assert!(data.iter().all(|&byte| byte == b'a'));
            length += data.len();
        }
        Ok((length, decoder.finish().map_err(|fault| fault.code)?.len()))
    }

    #[test]
    fn signed_streams_decode_in_pieces_of_any_size() {
        for with_trailer in [false, true] {
            let (head, body) = example(with_trailer);
            for step in [1, 7, 4096, body.len()] {
                assert_eq!(decode(&head, &body, step), Ok((66560, usize::from(with_trailer))));
            }
        }
    }

    #[test]
    fn a_signed_stream_cannot_be_altered_or_cut() {
        let (head, body) = example(true);
        let (second, last) = (body.find("400;").unwrap(), body.rfind("0;").unwrap());
        for (from, to) in [
            ("a\r\n400", "b\r\n400"),
            (&body[second..last], ""),
            ("=2ca2", "=2ca3"),
            ("400;chunk-signature", "400;other"),
            ("sOO8", "sOO9"),
            ("x-amz-trailer-signature", "other"),
        ] {
            assert_eq!(
                decode(&head, &body.replace(from, to), usize::MAX),
                Err("SignatureDoesNotMatch"),
                "{to}"
            );
        }
        assert_eq!(decode(&head, &body[..last], 4096), Err("IncompleteBody"));
    }

    #[test]
    fn a_huge_chunk_is_passed_on_as_it_comes() {
        assert_eq!(Decoder::new(None).decode(b"ffffffffffffffff\r\nabc").unwrap(), "abc");
    }
}
