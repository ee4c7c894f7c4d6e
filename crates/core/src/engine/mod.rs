//! The engine: a state machine for one call, which makes every decision about it. It does no I/O, sets
//! no timer and is given the time.

pub(crate) mod call;
pub(crate) mod patience;
pub(crate) mod policy;
