//! One request for all who ask the same question at the same time.

use std::collections::HashMap;
use std::hash::Hash;

use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Result;

/// The latest request under way for each key. Its label tells later callers whether its answer will do for them.
pub(crate) struct Flights<K, L, V>(Mutex<HashMap<K, (L, Answer<V>), RandomState>>);

type Answer<V> = watch::Receiver<Option<Result<V>>>;

impl<K, L, V> Default for Flights<K, L, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq + Clone, L: Copy, V: Clone> Flights<K, L, V> {
    /// The answer of the request under way if its label `suits`, or else of `ask`, which is given a new `label`.
    /// The label of the request that answered comes with it. If the caller who asks is cancelled, another takes over.
    pub(crate) async fn share<F: Future<Output = Result<V>>>(
        &self,
        key: &K,
        suits: impl Fn(&L) -> bool,
        label: impl Fn() -> L,
        ask: impl FnOnce(L) -> F,
    ) -> (Result<V>, L) {
        let (label, sender, answer) = loop {
            let (their_label, mut theirs) = {
                let mut flights = self.0.lock();
                match flights.get(key).filter(|(label, _)| suits(label)) {
                    Some(flight) => flight.clone(),
                    None => {
                        let (label, (sender, answer)) = (label(), watch::channel(None));
                        flights.insert(key.clone(), (label, answer.clone()));
                        break (label, sender, answer);
                    }
                }
            };
            if let Some(outcome) = theirs.wait_for(Option::is_some).await.ok().and_then(|seen| seen.clone()) {
                return (outcome, their_label);
            }
        };
        // Dropped before the sender, so that whoever is woken finds the flight gone.
        let landing = Landing { flights: self, key, answer };
        let outcome = ask(label).await;
        drop(landing);
        sender.send_replace(Some(outcome.clone()));
        (outcome, label)
    }
}

/// Ends a flight, however its caller ends.
struct Landing<'a, K: Hash + Eq, L, V> {
    flights: &'a Flights<K, L, V>,
    key: &'a K,
    answer: Answer<V>,
}

impl<K: Hash + Eq, L, V> Drop for Landing<'_, K, L, V> {
    fn drop(&mut self) {
        let mut flights = self.flights.0.lock();
        if flights.get(self.key).is_some_and(|(_, latest)| latest.same_channel(&self.answer)) {
            flights.remove(self.key);
        }
    }
}
