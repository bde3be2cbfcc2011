//! Rewrites a graph so that it gives the same results with less work.

mod item;
mod prune;

pub use item::Item;

use crate::{Context, Result};

/// How to optimize.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {}

/// Optimizes the item's graph, and points its feeds, fetches and targets at the new nodes.
pub fn run(_: &Context, item: &mut Item, _: &Options) -> Result<()> {
    prune::run(item);
    Ok(())
}
