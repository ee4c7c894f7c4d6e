//! Reports through the `metrics` facade.

use std::sync::Arc;

use stormbreak_core::internal::{Counter, Gauge, Time};

use crate::{MILLISECOND, ShedEvent, ShedSnapshot};

/// A busy server publishes its figures this often, and not for every request.
const INTERVAL: u64 = 100 * MILLISECOND;

/// What was last published.
#[derive(Default)]
pub(crate) struct Published {
    next: Option<Time>,
    admitted: u64,
    limited: bool,
}

pub(crate) struct Figures {
    newly_admitted: u64,
    limit: usize,
    queued: usize,
}

impl Published {
    /// The figures to publish now, if any are due. They are always due when the server falls idle,
    /// since there may be no later chance.
    pub(crate) fn update(&mut self, now: Time, snapshot: ShedSnapshot) -> Option<Figures> {
        let limited = snapshot.limit.is_some();
        let due = self.next.is_none_or(|next| now >= next);
        if !due && snapshot.in_flight > 0 && limited == self.limited {
            return None;
        }
        let newly_admitted = snapshot.admitted - self.admitted;
        *self = Self { next: Some(now.plus(INTERVAL)), admitted: snapshot.admitted, limited };
        Some(Figures {
            newly_admitted,
            limit: snapshot.limit.unwrap_or(0),
            queued: snapshot.queued,
        })
    }
}

/// Looks each series up afresh, so that a recorder installed after the layer was built gets it.
pub(crate) fn publish(name: &Arc<str>, figures: Option<Figures>, events: &[ShedEvent]) {
    let server = ("server", &**name);
    if let Some(Figures { newly_admitted, limit, queued }) = figures {
        Counter::new("stormbreak_shed_admitted_total", &[server]).increment(newly_admitted);
        Gauge::new("stormbreak_shed_limit", &[server]).set(limit as f64);
        Gauge::new("stormbreak_shed_queued", &[server]).set(queued as f64);
    }
    for event in events {
        if let ShedEvent::Shed { priority, reason } = event {
            let labels = [server, ("priority", priority.as_str()), ("reason", reason.as_str())];
            Counter::new("stormbreak_shed_rejections_total", &labels).increment(1);
        }
    }
}
