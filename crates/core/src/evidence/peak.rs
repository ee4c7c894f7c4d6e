use crate::time::Time;

/// The highest recent value of something.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    value: f64,
    at: u64,
}

impl Peak {
    /// Takes in `value`. An older peak counts half as much after each `half_life`.
    pub fn note(&mut self, value: f64, half_life: u64, now: Time) {
        let age = now.since(Time(self.at)) as f64 / half_life as f64;
        *self = Self { value: value.max(self.value * (-age).exp2()), at: now.0 };
    }

    /// The peak, as of the last [`note`](Self::note).
    pub fn get(&self) -> f64 {
        self.value
    }
}
