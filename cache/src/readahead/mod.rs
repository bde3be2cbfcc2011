//! What is known of a reader: whether it is sequential, and how far ahead of it blocks may be asked for.
//!
//! Within a request, the rest of its range is certain to be wanted. Beyond it, blocks are asked for only once the
//! reader has shown itself to be sequential, and only as far as it has come. Nothing here starts a fetch.

mod streams;
mod window;

pub(crate) use self::streams::Streams;
pub(crate) use self::window::{Sizes, Window};
