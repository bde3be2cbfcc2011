//! Taking turns, and taking medians.

use anyhow::Result;

/// One way of doing the work.
pub(crate) trait Contender {
    /// Does the work once, and returns how much of it was done in a second.
    fn round(&mut self) -> Result<f64>;

    /// Ends the contender, and returns the most bytes that were resident in any of its processes.
    fn finish(self: Box<Self>) -> Result<u64>;
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Score {
    /// The median of the rounds.
    pub(crate) rate: f64,
    pub(crate) peak_bytes: u64,
}

/// Lets the contenders take turns, so that a slow spell of the machine falls on all of them.
pub(crate) fn race<const N: usize>(
    rounds: usize,
    mut contenders: [Box<dyn Contender>; N],
) -> Result<[Score; N]> {
    let mut rates = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (contender, rates) in contenders.iter_mut().zip(&mut rates) {
            rates.push(contender.round()?);
        }
    }
    let mut scores = [Score::default(); N];
    for ((contender, rates), score) in contenders.into_iter().zip(rates).zip(&mut scores) {
        *score = Score { rate: median(rates), peak_bytes: contender.finish()? };
    }
    Ok(scores)
}

/// A contender that starts from nothing in each round, as cold work must.
pub(crate) fn afresh(round: impl FnMut() -> Result<Score> + 'static) -> Box<dyn Contender> {
    Box::new(Afresh { round, peak_bytes: 0 })
}

struct Afresh<F> {
    round: F,
    peak_bytes: u64,
}

impl<F: FnMut() -> Result<Score>> Contender for Afresh<F> {
    fn round(&mut self) -> Result<f64> {
        let score = (self.round)()?;
        self.peak_bytes = self.peak_bytes.max(score.peak_bytes);
        Ok(score.rate)
    }

    fn finish(self: Box<Self>) -> Result<u64> {
        Ok(self.peak_bytes)
    }
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
