//! Counts the requests that hold a place under a limit.
//!
//! A request that many later ones have overtaken is not in their queue. It may have hung. It gives up
//! its place, so that a few such requests cannot fill the limit.

use stormbreak_core::internal::Time;

use crate::ENOUGH;

#[derive(Debug)]
pub(crate) struct Places {
    /// The older and the newer requests: when the first may have started, and how many still run.
    groups: [(Time, usize); 2],
    newer_answers: usize,
    /// When a request last ended.
    progress: Time,
}

impl Places {
    pub(crate) fn new(now: Time, running: usize) -> Self {
        Self { groups: [(Time(0), running), (now.plus(1), 0)], newer_answers: 0, progress: now }
    }

    pub(crate) fn taken(&self) -> usize {
        self.groups[0].1 + self.groups[1].1
    }

    pub(crate) fn take(&mut self, now: Time) {
        self.groups[usize::from(now >= self.groups[1].0)].1 += 1;
    }

    /// Counts requests that are running already.
    pub(crate) fn add(&mut self, requests: usize) {
        self.groups[0].1 += requests;
    }

    /// Frees the places of requests whose start is not known. Any error ends with their group.
    pub(crate) fn free(&mut self, mut requests: usize) {
        for (_, running) in &mut self.groups {
            (*running, requests) =
                (running.saturating_sub(requests), requests.saturating_sub(*running));
        }
    }

    pub(crate) fn end(&mut self, now: Time, started: Time, is_answered: bool) {
        if let Some((_, running)) = self.groups.iter_mut().rfind(|(from, _)| started >= *from) {
            *running = running.saturating_sub(1);
        }
        self.progress = now;
        let (newer_from, newer) = self.groups[1];
        self.newer_answers += usize::from(is_answered && started >= newer_from);
        if self.newer_answers > newer + ENOUGH as usize {
            self.forget_older(now);
        }
    }

    /// If nothing has ended for `time`, all may have hung, and others must be let in to find out.
    pub(crate) fn review(&mut self, now: Time, time: f64) {
        if now.since(self.progress) as f64 > time {
            self.forget_older(now);
        }
    }

    fn forget_older(&mut self, now: Time) {
        *self =
            Self { groups: [self.groups[1], (now.plus(1), 0)], newer_answers: 0, progress: now };
    }
}
