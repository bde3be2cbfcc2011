//! A sparse array of tensors whose versions share what they have in common.

use std::sync::Arc;

use crate::Tensor;

const BITS: u32 = 4;
const WIDTH: usize = 1 << BITS;

/// A trie over 32-bit positions. Setting a slot copies only the path to it, and unset slots take no room.
#[derive(Clone, Default)]
pub(super) enum Slots {
    #[default]
    Unset,
    Item(Arc<Tensor>),
    Branch(Arc<[Slots; WIDTH]>),
}

fn digit(at: u32, bits_left: u32) -> usize {
    (at >> (bits_left - BITS)) as usize % WIDTH
}

impl Slots {
    pub(super) fn get(&self, at: u32) -> Option<&Tensor> {
        let (mut node, mut bits_left) = (self, u32::BITS);
        while let Self::Branch(children) = node {
            (node, bits_left) = (&children[digit(at, bits_left)], bits_left - BITS);
        }
        node.first()
    }

    /// The tensor in the lowest slot that is set.
    pub(super) fn first(&self) -> Option<&Tensor> {
        match self {
            Self::Unset => None,
            Self::Item(item) => Some(item),
            Self::Branch(children) => children.iter().find_map(Self::first),
        }
    }

    pub(super) fn set(&mut self, at: u32, item: Tensor) {
        self.set_below(at, u32::BITS, item);
    }

    fn set_below(&mut self, at: u32, bits_left: u32, item: Tensor) {
        match self {
            Self::Branch(children) => {
                Arc::make_mut(children)[digit(at, bits_left)].set_below(at, bits_left - BITS, item);
            }
            _ if bits_left == 0 => *self = Self::Item(Arc::new(item)),
            _ => {
                *self = Self::Branch(Arc::default());
                self.set_below(at, bits_left, item);
            }
        }
    }
}
