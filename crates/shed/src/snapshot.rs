/// The state of a [`ShedLayer`](crate::ShedLayer), and its totals since it was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShedSnapshot {
    pub(crate) admitted: u64,
    pub(crate) shed: u64,
    pub(crate) in_flight: usize,
    pub(crate) queued: usize,
    pub(crate) limit: Option<usize>,
    pub(crate) shedding: bool,
}

impl ShedSnapshot {
    /// Requests that were allowed to run.
    pub fn admitted(&self) -> u64 {
        self.admitted
    }

    /// Requests that were refused.
    pub fn shed(&self) -> u64 {
        self.shed
    }

    /// Handlers that are running now, on all routes.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Requests that are waiting in the layer's queue.
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// The limit on requests in flight on the congested routes, or the sum if there are several.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Whether the layer is refusing requests to keep its queue short.
    pub fn is_shedding(&self) -> bool {
        self.shedding
    }
}
