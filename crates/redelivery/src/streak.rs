//! Tells a message that always fails from an outage, in which every message does.

/// This many different messages that fail in a row show an outage. With fewer, two bad messages side
/// by side would wait for a good one. With more, an outage would park more of a quiet queue.
const OUTAGE: u32 = 3;

/// The messages that have begun to fail since one last succeeded.
#[derive(Default)]
pub(crate) struct Streak {
    messages: u32,
    has_succeeded: bool,
    /// The number of the delivery that failed last.
    last_count: u32,
}

impl Streak {
    pub(crate) fn succeeded(&mut self) {
        (self.messages, self.has_succeeded) = (0, true);
    }

    /// Notes that delivery number `count` of some message has failed, and says whether this is an outage.
    pub(crate) fn failed(&mut self, count: u32) -> bool {
        // A consumer that starts in an outage may see only redeliveries. One message's count keeps
        // rising, so a count that has not risen is another message's.
        let is_another = !self.has_succeeded && count <= self.last_count;
        if count == 1 || self.last_count == 0 || is_another {
            self.messages = self.messages.saturating_add(1);
        }
        self.last_count = count;
        self.messages >= OUTAGE
    }
}
