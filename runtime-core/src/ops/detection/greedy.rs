//! The greedy selection that all forms of non-maximum suppression share.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::Result;
use crate::error::invalid;

/// Which boxes are kept.
#[derive(Clone, Copy)]
pub(super) struct Selection {
    pub(super) limit: usize,
    /// A box must score more than this.
    pub(super) score_threshold: f32,
    pub(super) suppression: Suppression,
}

/// What a selected box does to those that overlap it.
#[derive(Clone, Copy)]
pub(super) enum Suppression {
    /// Removes those whose overlap is over the threshold.
    Hard { threshold: f32 },
    /// Lowers their scores by a Gaussian of the overlap (Bodla et al., 2017).
    Soft { sigma: f32 },
}

impl Suppression {
    pub(super) fn by_iou(threshold: f32) -> Result<Self> {
        if !(0.0..=1.0).contains(&threshold) {
            return Err(invalid!("`iou_threshold` must be from 0 to 1, not {threshold}"));
        }
        Ok(Self::Hard { threshold })
    }
}

/// A box. The greatest has the best score, and of equal scores the lowest index.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Candidate {
    pub(super) index: usize,
    pub(super) score: f32,
    /// How many of the selected boxes have lowered the score already.
    compared: usize,
}

// A score of NaN is over no threshold, so no candidate has one.
impl Eq for Candidate {}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.partial_cmp(&other.score).unwrap_or(Ordering::Equal).then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Selection {
    /// The boxes that are kept, best first. `overlap` is given a candidate and a selected box.
    pub(super) fn run(
        &self,
        scores: impl Iterator<Item = f32>,
        overlap: impl Fn(usize, usize) -> f32,
    ) -> Vec<Candidate> {
        // A heap, since most runs stop long before they have seen every box.
        let mut queue: BinaryHeap<_> = scores
            .enumerate()
            .filter(|&(_, score)| score > self.score_threshold)
            .map(|(index, score)| Candidate { index, score, compared: 0 })
            .collect();
        let mut selected = Vec::<Candidate>::new();
        while selected.len() < self.limit
            && let Some(next) = queue.pop()
        {
            // Boxes that overlap tend to score alike, so the latest are the likeliest to suppress this one.
            let mut overlaps =
                selected[next.compared..].iter().rev().map(|kept| overlap(next.index, kept.index));
            match self.suppression {
                Suppression::Hard { threshold } => {
                    if !overlaps.any(|overlap| overlap > threshold) {
                        selected.push(next);
                    }
                }
                Suppression::Soft { sigma } => {
                    let lower = |score: f32, overlap: f32| score * (-0.5 / sigma * overlap * overlap).exp();
                    let lowered = overlaps.try_fold(next.score, |score, overlap| {
                        Some(lower(score, overlap)).filter(|&score| score > self.score_threshold)
                    });
                    match lowered {
                        Some(score) if score == next.score => selected.push(next),
                        // Another box may be the best now.
                        Some(score) => queue.push(Candidate { score, compared: selected.len(), ..next }),
                        None => {}
                    }
                }
            }
        }
        selected
    }
}

/// Intersection over union. A box is `[y1, x1, y2, x2]`, for either pair of opposite corners.
#[inline]
pub(super) fn iou(a: [f32; 4], b: [f32; 4]) -> f32 {
    let ordered = |[y1, x1, y2, x2]: [f32; 4]| [y1.min(y2), x1.min(x2), y1.max(y2), x1.max(x2)];
    let area = |[top, left, bottom, right]: [f32; 4]| (bottom - top).max(0.0) * (right - left).max(0.0);
    let (a, b) = (ordered(a), ordered(b));
    if area(a) == 0.0 || area(b) == 0.0 {
        return 0.0;
    }
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared)
}
