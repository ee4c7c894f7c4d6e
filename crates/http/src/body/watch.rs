use stormbreak_core::Outcome;
use stormbreak_core::internal::{LateOutcome, Time};

/// Tells the breaker how a successful response's body ends.
pub(super) struct BodyWatch {
    late: LateOutcome,
    kind: BodyKind,
    reader: Reader,
    /// When the caller first had to wait for the body.
    first_wait: Time,
}

/// What a response's body is expected to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BodyKind {
    /// It should arrive whole before the deadline.
    Ordinary,
    /// It may never end, so leaving it is the usual way to finish.
    LongStream,
    /// A long stream that is resumed if it breaks off, and has brought no bytes yet.
    Download,
    /// A download that has brought some. However it ends, the dependency is working.
    Progressing,
    /// The caller was still uploading when the headers arrived. The body may fail or stall just
    /// because the upload does.
    FollowsUpload,
}

/// What the caller's last read of the body found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    NotStarted,
    GotData,
    WaitingSince(Time),
}

impl BodyWatch {
    /// Makes a watch that reports to `late` exactly once.
    #[inline]
    pub(super) fn new(late: LateOutcome, kind: BodyKind) -> Self {
        Self { late, kind, reader: Reader::NotStarted, first_wait: Time::NEVER }
    }

    pub(super) fn read(&mut self, must_wait: bool) {
        if !must_wait {
            self.reader = Reader::GotData;
            if self.kind == BodyKind::Download {
                self.kind = BodyKind::Progressing;
            }
        } else if !matches!(self.reader, Reader::WaitingSince(_)) {
            let now = Time::now();
            self.first_wait = self.first_wait.min(now);
            self.reader = Reader::WaitingSince(now);
        }
    }

    #[inline]
    pub(super) fn completed(&mut self) {
        self.late.report(Outcome::success());
    }

    pub(super) fn failed(&mut self, outcome: Outcome) {
        self.late.report(match self.kind {
            BodyKind::FollowsUpload => Outcome::neutral(),
            BodyKind::Progressing => Outcome::success(),
            _ => outcome,
        });
    }

    /// The body has stalled if the last wait took at least half the time since the first. Otherwise
    /// it is just long, or the caller reads slowly, and neither is a reason to refuse other calls.
    pub(super) fn timed_out(&mut self) {
        let now = Time::now();
        let has_stalled = matches!(
            self.reader,
            Reader::WaitingSince(start) if now.since(start) >= now.since(self.first_wait) / 2
        );
        self.failed(if has_stalled { Outcome::timeout() } else { Outcome::neutral() });
    }
}

impl Drop for BodyWatch {
    #[inline]
    fn drop(&mut self) {
        // Many callers want only the status. If that did not count as a success, their breaker
        // would see nothing but failures.
        let is_satisfied = self.reader == Reader::NotStarted
            || matches!(self.kind, BodyKind::LongStream | BodyKind::Progressing);
        self.late.report(if is_satisfied { Outcome::success() } else { Outcome::neutral() });
    }
}
