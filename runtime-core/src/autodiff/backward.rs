//! The backward pass: which recorded ops to run, and running them.

use std::iter;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::identity::Id;
use super::node::{Node, Saved};
use super::recorder::Pause;
use super::rule::is_trainable;
use super::tape::Recording;
use crate::op::{Backward, Outputs};
use crate::{Context, Handle, Result};

/// The ops that lie between some source and some target, in the order in which they ran.
pub(super) struct Plan(Vec<Step>);

struct Step {
    node: Arc<Node>,
    saved: Arc<Saved>,
    /// For each input, whether it leads to a source.
    needed: SmallVec<[bool; 8]>,
}

impl Plan {
    pub(super) fn new<'a>(
        tape: &Recording,
        targets: impl Iterator<Item = &'a Handle>,
        sources: &[Id],
    ) -> Self {
        let producer = |value: &Handle| value.identity().producer().cloned();
        let mut unvisited: Vec<_> = targets.filter_map(producer).collect();
        let (mut reached, mut steps) = (HashSet::default(), Vec::new());
        while let Some(node) = unvisited.pop() {
            if reached.insert(node.id)
                && let Some(saved) = node.saved_for(tape.switch.id)
            {
                unvisited.extend(saved.inputs.iter().filter_map(producer));
                steps.push(Step { node, saved, needed: SmallVec::new() });
            }
        }
        steps.sort_unstable_by_key(|step| step.node.id);

        let sources: HashSet<Id> = sources.iter().copied().collect();
        let mut useful = HashSet::default();
        steps.retain_mut(|step| {
            let is_needed = |input: &Handle| {
                let identity = input.identity();
                let is_source = identity.known_id().is_some_and(|id| sources.contains(&id));
                let is_tracked = || {
                    identity.producer().is_some_and(|node| node.is_on(tape.switch.id))
                        || tape.watched_since(input).is_some_and(|since| since < step.node.id)
                };
                is_trainable(input.dtype())
                    && (identity.producer().is_some_and(|node| useful.contains(&node.id))
                        || is_source && is_tracked())
            };
            step.needed = step.saved.inputs.iter().map(is_needed).collect();
            step.needed.contains(&true) && useful.insert(step.node.id)
        });
        Self(steps)
    }

    pub(super) fn run(
        self,
        cx: &Context,
        targets: &[(&Handle, Option<&Handle>)],
        sources: &[Id],
    ) -> Result<Vec<Option<Handle>>> {
        let mut sums = Sums { cx, terms: HashMap::default(), kept: sources.iter().copied().collect() };
        for &(target, gradient) in targets {
            let ones = || {
                let _pause = Pause::all();
                cx.ones_like(target)
            };
            sums.add(target.identity().id(), gradient.cloned().map_or_else(ones, Ok)?)?;
        }
        self.0.into_iter().rev().try_for_each(|step| step.run(cx, &mut sums))?;
        sources.iter().map(|&source| sums.total(source)).collect()
    }
}

impl Step {
    fn run(self, cx: &Context, sums: &mut Sums<'_>) -> Result<()> {
        let Saved { rule, attrs, inputs, outputs, .. } = &*self.saved;
        let mut gradients: Outputs<Option<Handle>> =
            outputs.iter().map(|output| sums.total(output.identity().id())).collect::<Result<_>>()?;
        if gradients.iter().all(Option::is_none) {
            return Ok(());
        }
        let _scope = cx.placed_with(&outputs[0], inputs.iter().chain(gradients.iter().flatten()))?;
        for (index, (gradient, output)) in iter::zip(&mut gradients, outputs).enumerate() {
            if gradient.is_none() && output.dtype().is_float() && rule.wants_zeros(index) {
                let _pause = Pause::all();
                *gradient = Some(cx.zeros_like(output)?);
            }
        }
        // An outer tape must be able to follow the outputs back to this op.
        let outputs: Outputs<Handle> =
            outputs.iter().map(|output| output.alias(output.identity().attached(&self.node))).collect();
        let gradients = rule.apply(cx, Backward::new(attrs, inputs, &outputs, &gradients), &self.needed)?;
        iter::zip(inputs, gradients)
            .filter_map(|(input, gradient)| Some((input, gradient?)))
            .try_for_each(|(input, gradient)| sums.add(input.identity().id(), gradient))
    }
}

/// The contributions to each value's gradient that wait to be added up.
struct Sums<'a> {
    cx: &'a Context,
    terms: HashMap<Id, SmallVec<[Handle; 2]>>,
    /// The sources, whose totals outlive the op that made them.
    kept: HashSet<Id>,
}

impl Sums<'_> {
    fn add(&mut self, value: Id, term: Handle) -> Result<()> {
        let terms = self.terms.entry(value).or_default();
        terms.push(term);
        if sums_early(terms.len(), || nbytes(&terms[0])) {
            *terms = smallvec::smallvec![sum(self.cx, terms)?];
        }
        Ok(())
    }

    fn total(&mut self, value: Id) -> Result<Option<Handle>> {
        let Some(terms) = self.terms.remove(&value) else { return Ok(None) };
        let total = sum(self.cx, &terms)?;
        if self.kept.contains(&value) {
            self.terms.insert(value, smallvec::smallvec![total.clone()]);
        }
        Ok(Some(total))
    }
}

fn sum(cx: &Context, terms: &[Handle]) -> Result<Handle> {
    match terms {
        [only] => Ok(only.clone()),
        _ => cx.add_n(&terms.iter().collect::<SmallVec<[_; 8]>>()),
    }
}

/// One sum at the end is the fastest, until the waiting terms take too much memory or are too many
/// for one op.
fn sums_early(count: usize, bytes_each: impl FnOnce() -> Option<usize>) -> bool {
    const FEW: usize = 4;
    const MANY: usize = 1024;
    const BYTES: usize = 128 << 20;
    count >= MANY || count > FEW && bytes_each().is_some_and(|bytes| bytes.saturating_mul(count) > BYTES)
}

fn nbytes(value: &Handle) -> Option<usize> {
    value.shape().to_shape()?.elements().ok()?.checked_mul(value.dtype().size()?)
}

#[cfg(test)]
mod tests {
    use super::sums_early;

    #[test]
    fn terms_are_summed_early_only_when_many_or_large() {
        assert!(!sums_early(4, || Some(1 << 30)));
        assert!(!sums_early(8, || Some(16 << 20)));
        assert!(sums_early(9, || Some(16 << 20)));
        assert!(!sums_early(9, || None));
        assert!(sums_early(1024, || None));
    }
}
