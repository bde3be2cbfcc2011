//! Takes the large constants out of a binary GraphDef while it is read, so that they are never held twice.
//!
//! Whatever is not laid out as TensorFlow writes it stays in the file's bytes, for the decoder to judge.

use std::iter;
use std::ops::Range;

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use crate::checkpoint::read_numbers;
use crate::graph::{self, Graph, NodeId};
use crate::proto::{self, Attr, NodeDef, TensorProto};
use crate::{Bytes, Context, DType, Error, ErrorKind, Result, Shape, Tensor, tensor_size_limit};

/// How far into a node its constant's bytes are looked for. Smaller constants are not worth taking out.
const HEAD: usize = 4096;

// The numbers of the fields that lead from a `GraphDef` to a constant's bytes.
const NODE: u32 = 1;
const ATTR: u32 = 5;
const VALUE: u32 = 2;
const TENSOR: u32 = 8;
const CONTENT: u32 = 4;

type Pieces<'a> = &'a mut dyn Iterator<Item = Result<Bytes>>;

/// A GraphDef in which some `Const` nodes lack their `value`, and those values.
pub(super) struct Split {
    rest: Bytes,
    weights: Vec<(NodeId, Tensor)>,
}

impl Split {
    pub(super) fn into_graph(self, cx: &Context) -> Result<Graph> {
        let def = proto::parse("tensorflow.GraphDef", self.rest, cx.nesting())?;
        let mut graph = graph::decode::graph(def, cx.ops())?;
        for (id, value) in self.weights {
            // A node that has a value gave a second one, and the last counts.
            if let Some(node) = graph.nodes.get_mut(id.0).filter(|node| node.attrs.get("value").is_none()) {
                node.attrs = std::mem::take(&mut node.attrs).with("value", value);
            }
        }
        Ok(graph)
    }
}

/// All of a file of `size` bytes.
pub(super) fn whole(pieces: Pieces<'_>, size: u64) -> Result<Bytes> {
    Input::new(pieces, size).finish()
}

/// Reads a GraphDef of `size` bytes, binary or text.
pub(super) fn split(pieces: Pieces<'_>, size: u64) -> Result<Split> {
    let (mut input, mut weights) = (Input::new(pieces, size), Vec::new());
    let (mut at, mut nodes) = (0_usize, 0);
    loop {
        input.keep_until(at.saturating_add(HEAD))?;
        let Some(field) = Field::at(&input.kept, at) else { break };
        at = field.body.end;
        // A file that is cut short must not have its claim allocated.
        if at.saturating_sub(input.kept.len()) > input.left {
            break;
        }
        if field.number == NODE {
            if let Some(constant) = Constant::of(&input.kept, &field) {
                let (value, end) = input.take_out(&field, constant)?;
                weights.push((NodeId(nodes), value));
                at = end;
            }
            nodes += 1;
        }
    }
    Ok(Split { rest: input.finish()?, weights })
}

struct Input<'a> {
    pieces: Pieces<'a>,
    /// What has been read and not taken out.
    kept: Vec<u8>,
    /// The bytes after those.
    piece: Bytes,
    /// How many bytes of the file come after `kept`.
    left: usize,
}

impl<'a> Input<'a> {
    fn new(pieces: Pieces<'a>, size: u64) -> Self {
        Self { pieces, kept: Vec::new(), piece: Bytes::new(), left: size.try_into().unwrap_or(usize::MAX) }
    }

    /// Up to `most` bytes, or `None` at the end.
    fn next(&mut self, most: usize) -> Result<Option<Bytes>> {
        while self.piece.is_empty() {
            let Some(piece) = self.pieces.next() else { return Ok(None) };
            self.piece = piece?;
        }
        let piece = self.piece.split_to(most.min(self.piece.len()));
        self.left = self.left.saturating_sub(piece.len());
        Ok(Some(piece))
    }

    /// Reads on until `length` bytes are kept, or the file ends.
    fn keep_until(&mut self, length: usize) -> Result<()> {
        let wanted = length.saturating_sub(self.kept.len()).min(self.left);
        let no_memory =
            |_| Error::new(ErrorKind::Unavailable, format!("no memory for {wanted} bytes of a graph"));
        self.kept.try_reserve(wanted).map_err(no_memory)?;
        while self.kept.len() < length {
            let Some(piece) = self.next(length - self.kept.len())? else { break };
            self.kept.extend_from_slice(&piece);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Bytes> {
        self.keep_until(usize::MAX)?;
        Ok(self.kept.into())
    }

    /// Reads the constant that `kept` ends in, and drops its attribute. Returns where the node now ends.
    fn take_out(&mut self, node: &Field, constant: Constant) -> Result<(Tensor, usize)> {
        let Constant { attr_start, content, dtype, shape } = constant;
        let (start, mut missing) = (self.kept.split_off(content.start), content.len());
        missing -= start.len();
        let others = iter::from_fn(|| {
            let piece = (missing > 0).then(|| self.next(missing).transpose())??;
            Some(piece.inspect(|piece| missing -= piece.len()))
        });
        let value = read_numbers(dtype, shape, &mut iter::once(Ok(start.into())).chain(others))?;

        let (before, after) = (self.kept[node.body.start..attr_start].to_vec(), node.body.end - content.end);
        self.kept.truncate(node.start);
        encode_key(NODE, WireType::LengthDelimited, &mut self.kept);
        encode_varint((before.len() + after) as u64, &mut self.kept);
        self.kept.extend(before);
        Ok((value, self.kept.len() + after))
    }
}

/// A field that is preceded by its length. Its body may reach beyond the bytes at hand.
struct Field {
    number: u32,
    start: usize,
    body: Range<usize>,
}

impl Field {
    fn at(bytes: &[u8], start: usize) -> Option<Self> {
        let mut rest = bytes.get(start..)?;
        let (number, WireType::LengthDelimited) = decode_key(&mut rest).ok()? else { return None };
        let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
        let body = bytes.len() - rest.len();
        Some(Self { number, start, body: body..body.checked_add(length)? })
    }

    /// The field within this one that `bytes` end in, if it has that number.
    fn unfinished(&self, bytes: &[u8], number: u32) -> Option<Self> {
        let mut at = self.body.start;
        loop {
            let mut rest = bytes.get(at..)?;
            if decode_key(&mut rest).ok()?.1 == WireType::Varint {
                decode_varint(&mut rest).ok()?;
                at = bytes.len() - rest.len();
                continue;
            }
            let inner = Self::at(bytes, at).filter(|inner| inner.body.end <= self.body.end)?;
            if inner.body.end > bytes.len() {
                return Some(inner).filter(|inner| inner.number == number);
            }
            at = inner.body.end;
        }
    }
}

/// Where a `Const` node has its numbers.
struct Constant {
    attr_start: usize,
    content: Range<usize>,
    dtype: DType,
    shape: Shape,
}

impl Constant {
    /// If `bytes` end within the numbers of `node`, and those end their attribute.
    fn of(bytes: &[u8], node: &Field) -> Option<Self> {
        let attr = node.unfinished(bytes, ATTR)?;
        let value = attr.unfinished(bytes, VALUE)?;
        let tensor = value.unfinished(bytes, TENSOR)?;
        let content = tensor.unfinished(bytes, CONTENT)?;

        // What comes before each of these fields is a message in itself.
        let def: NodeDef = proto::decode(&bytes[node.body.start..attr.start]).ok()?;
        let entry: Attr = proto::decode(&bytes[attr.body.start..value.start]).ok()?;
        let header: TensorProto = proto::decode(&bytes[tensor.body.start..content.start]).ok()?;
        let (dtype, shape) = header.dtype_and_shape().ok()?;
        let size = shape.elements().ok()?.checked_mul(dtype.size()?)?;
        let is_plain = def.op == "Const"
            && entry.key == "value"
            && def.attr.iter().all(|other| other.key != "value")
            && tensor.start == value.body.start
            && content.body.end == attr.body.end;
        let fits = size == content.body.len() && size as u64 <= tensor_size_limit();
        (is_plain && fits).then_some(Self { attr_start: attr.start, content: content.body, dtype, shape })
    }
}
