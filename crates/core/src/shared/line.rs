//! A line of attempts in which only the first asks for its turn.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use crate::control::Turn;
use crate::time::{Time, nanos};

/// Every attempt reports this often, so that the line can pass over a future that is no longer polled.
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// In a long line they report less often: one attempt in this time, between them.
const REPORT_GAP: Duration = Duration::from_millis(1);
/// When the first is this late in asking for its turn, another attempt asks in its stead. A stream of calls
/// is not polled while its reader makes a call of its own, which would otherwise wait behind them all.
const GRACE: Duration = Duration::from_millis(50);

/// Attempts that wait in order of arrival. Joining and leaving take O(log n), and wake at most one task.
/// Clones share the line.
#[derive(Clone, Debug, Default)]
pub struct Line(Arc<Mutex<Places>>);

#[derive(Debug, Default)]
struct Places {
    waiting: BTreeMap<Key, Entry>,
    joined: u64,
    /// The attempt that last asked for its turn, and when the line is held up if none has asked again.
    asking: Option<(Key, Time)>,
}

/// When the attempt arrived, a number that orders those that arrived together, and one for an attempt
/// that stands right behind that one.
type Key = (Time, u64, u64);

#[derive(Debug)]
struct Entry {
    waker: Waker,
    /// It is passed over if it has not reported by then. It gets its place back when it does.
    absent_at: Time,
}

/// A place in a [`Line`]. Dropping the first wakes the next.
#[derive(Debug)]
pub struct Place {
    line: Line,
    key: Key,
}

impl Line {
    /// Takes a place behind all that arrived no later.
    pub fn join(&self, arrived: Time) -> Place {
        self.join_at(|places| (arrived, places.joined, 0))
    }

    /// Takes a place ahead of all but the first, and those that have come this way before.
    pub fn join_second(&self, now: Time) -> Place {
        self.join_at(|places| {
            let first = places.waiting.keys().next();
            let (arrived, number) = first.map_or((now, places.joined), |key| (key.0, key.1));
            (arrived, number, places.joined)
        })
    }

    fn join_at(&self, key: impl FnOnce(&Places) -> Key) -> Place {
        let mut places = self.lock();
        places.joined += 1;
        let key = key(&places);
        places.waiting.insert(key, Entry { waker: Waker::noop().clone(), absent_at: Time::NEVER });
        Place { line: self.clone(), key }
    }

    /// How many are waiting.
    pub fn count(&self) -> usize {
        self.lock().waiting.len()
    }

    /// Has the first attempt ask for its turn again.
    pub fn wake_first(&self) {
        let first = self.lock().waiting.values().next().map(|entry| entry.waker.clone());
        first.into_iter().for_each(Waker::wake);
    }

    fn lock(&self) -> MutexGuard<'_, Places> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Place {
    /// The attempt's turn, which is `when_first` if nobody ahead of it is asking. `waker` is woken when it
    /// becomes the first, and by [`Line::wake_first`].
    pub fn turn(&self, waker: &Waker, now: Time, when_first: impl FnOnce() -> Turn) -> Turn {
        let mut places = self.line.lock();
        let count = u32::try_from(places.waiting.len()).unwrap_or(u32::MAX);
        let report_in = REPORT_EVERY.max(REPORT_GAP * count);
        let entry = Entry { waker: waker.clone(), absent_at: now.plus(nanos(report_in * 2)) };
        // Dropping a waker can drop a task, and with it another place, so that waits for the unlock.
        let (old, mut absent) = (places.waiting.insert(self.key, entry), Vec::new());
        while let Some(first) = places.waiting.first_entry().filter(|it| it.get().absent_at < now) {
            absent.push(first.remove());
        }
        let (is_first, has_new_first) = (places.starts_with(self.key), !absent.is_empty());
        let stands_in =
            places.asking.is_some_and(|(key, late_at)| key == self.key || late_at < now);
        drop((places, old, absent));

        if has_new_first && !is_first {
            self.line.wake_first();
        }
        if !is_first && !stands_in {
            // A newcomer reports sooner, because it may be the only one that is being polled.
            return Turn::After(
                Duration::from_nanos(now.since(self.key.0)).clamp(GRACE, report_in),
            );
        }
        let turn = match when_first() {
            Turn::After(wait) => Turn::After(wait.min(report_in)),
            Turn::WhenWoken => Turn::After(report_in),
            turn => turn,
        };
        let asks_in = if let Turn::After(wait) = turn { wait } else { Duration::ZERO };
        self.line.lock().asking = Some((self.key, now.plus(nanos(asks_in + GRACE))));
        turn
    }
}

impl Places {
    fn starts_with(&self, key: Key) -> bool {
        self.waiting.keys().next() == Some(&key)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut places = self.line.lock();
        let was_first = places.starts_with(self.key);
        let old = places.waiting.remove(&self.key);
        drop((places, old));
        if was_first {
            self.line.wake_first();
        }
    }
}
