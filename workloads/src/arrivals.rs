use crate::{Rng, exponential};

/// When independent calls are made. They arrive on schedule, however the server is doing.
#[derive(Clone, Debug)]
pub struct Arrivals(Vec<Stretch>);

#[derive(Clone, Copy, Debug)]
struct Stretch {
    pattern: Pattern,
    seconds: f64,
}

#[derive(Clone, Copy, Debug)]
enum Pattern {
    Even { rate: f64 },
    Poisson { rate: f64 },
    Batch { size: usize },
}

impl Arrivals {
    /// Evenly spaced calls, `rate` a second.
    pub fn even(rate: f64, seconds: f64) -> Self {
        Self(vec![Stretch { pattern: Pattern::Even { rate }, seconds }])
    }

    /// Calls at independent random times, on average `rate` a second.
    pub fn poisson(rate: f64, seconds: f64) -> Self {
        Self(vec![Stretch { pattern: Pattern::Poisson { rate }, seconds }])
    }

    /// `size` calls at once, and then none for `seconds`.
    pub fn batch(size: usize, seconds: f64) -> Self {
        Self(vec![Stretch { pattern: Pattern::Batch { size }, seconds }])
    }

    /// These arrivals, followed by `next`.
    #[must_use]
    pub fn then(mut self, next: Self) -> Self {
        self.0.extend(next.0);
        self
    }

    /// These arrivals, `times` over.
    #[must_use]
    pub fn repeat(self, times: usize) -> Self {
        Self(self.0.repeat(times))
    }

    /// The time of each call, in order.
    pub(crate) fn times(&self, rng: &mut Rng) -> Vec<f64> {
        let (mut times, mut start) = (Vec::new(), 0.0);
        for &Stretch { pattern, seconds } in &self.0 {
            let end = start + seconds;
            match pattern {
                Pattern::Even { rate } => {
                    let all = (0u32..).map(|call| start + f64::from(call) / rate);
                    times.extend(all.take_while(|&at| at < end));
                }
                Pattern::Poisson { rate } => {
                    let next = |at: &f64| Some(at + exponential(rng, 1.0 / rate));
                    let all = std::iter::successors(Some(start), next).skip(1);
                    times.extend(all.take_while(|&at| at < end));
                }
                Pattern::Batch { size } => times.extend(std::iter::repeat_n(start, size)),
            }
            start = end;
        }
        times
    }
}
