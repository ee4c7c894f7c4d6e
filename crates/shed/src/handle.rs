//! Shares one state machine between all of a layer's services.

use std::sync::Arc;
use std::task::Waker;

use stormbreak_core::internal::sync::Mutex;
use stormbreak_core::internal::{Adjustment, Listeners, Time};

use crate::machine::{Arrival, Decision, Machine};
use crate::message::Ending;
use crate::queue::Rank;
use crate::settings::Settings;
use crate::{ShedEvent, ShedSnapshot};

pub(crate) struct Shared {
    pub(crate) settings: Settings,
    listeners: Listeners<ShedEvent>,
    state: Mutex<State>,
}

struct State {
    machine: Machine,
    #[cfg(feature = "metrics")]
    published: crate::metrics::Published,
}

impl Shared {
    pub(crate) fn new(settings: Settings) -> Self {
        let state = State {
            machine: Machine::new(settings.max_queue, settings.max_wait),
            #[cfg(feature = "metrics")]
            published: crate::metrics::Published::default(),
        };
        Self {
            listeners: Listeners::new(settings.listeners.clone()),
            settings,
            state: Mutex::new(state),
        }
    }

    pub(crate) fn snapshot(&self) -> ShedSnapshot {
        self.update(Time::now(), |machine, now| {
            machine.advance(now);
            machine.snapshot()
        })
    }

    /// Runs `change` under the lock, then wakes tasks and reports events outside it.
    fn update<R>(&self, now: Time, change: impl FnOnce(&mut Machine, Time) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state.machine, now);
        let effects = std::mem::take(&mut state.machine.effects);
        #[cfg(feature = "metrics")]
        let figures = {
            let snapshot = state.machine.snapshot();
            state.published.update(now, snapshot)
        };
        drop(state);

        effects.wakers.into_iter().for_each(Waker::wake);
        #[cfg(feature = "metrics")]
        crate::metrics::publish(&self.settings.name, figures, &effects.events);
        for event in &effects.events {
            event.log(&self.settings.name);
            self.listeners.announce(event);
        }
        result
    }
}

stormbreak_core::opaque_debug!(Shared);

/// One request's place in the queue or under the limit. Dropping it gives the place up.
pub(crate) struct Place {
    shared: Arc<Shared>,
    rank: Rank,
    pub(crate) deadline: Time,
    /// `None` once the place has been given up.
    decision: Option<Decision>,
    /// How long the handler ran before it first had to wait.
    pub(crate) first_poll: Option<u64>,
}

impl Place {
    pub(crate) fn request(shared: Arc<Shared>, now: Time, arrival: Arrival<'_>) -> Self {
        // The decision is stored before events are reported, so a panic there cannot leak the place.
        let Arrival { rank, deadline, .. } = arrival;
        let mut place = Self { shared, rank, deadline, decision: None, first_poll: None };
        place
            .shared
            .update(now, |machine, now| place.decision = Some(machine.arrive(now, arrival)));
        place
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub(crate) fn decision(&self) -> Option<Decision> {
        self.decision
    }

    /// Runs `work` so that the calls it makes inherit the request's priority and cohort.
    pub(crate) fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
        Adjustment::Priority(self.rank.priority)
            .enter(|| Adjustment::Cohort(self.rank.cohort).enter(work))
    }

    /// If the request is waiting, asks whether it still has to, and registers `waker`.
    pub(crate) fn refresh(&mut self, now: Time, waker: &Waker) {
        if let Some(Decision::Wait { id, .. }) = self.decision {
            self.shared.update(now, |machine, now| {
                self.decision = Some(machine.poll(now, id, Some(waker)));
            });
        }
    }

    pub(crate) fn release(&mut self, ending: Ending) {
        match self.decision.take() {
            Some(Decision::Run(ticket)) => self.shared.update(Time::now(), |machine, now| {
                machine.finish(now, ticket, ending, self.first_poll);
            }),
            Some(Decision::Wait { id, .. }) => {
                self.shared.update(Time::now(), |machine, now| machine.leave(now, id));
            }
            Some(Decision::Shed(_)) | None => {}
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.release(Ending::Lost);
    }
}
