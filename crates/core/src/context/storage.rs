//! The thread-local storage of the context.
//!
//! Every layer saves, sets and restores some of the context's fields in each poll, and that costs the
//! same for a `bool` as for a `u64`. So the narrow fields share words. Nothing outside this module and
//! the table in [`current`](super::current) depends on that.

use std::cell::Cell;
use std::marker::PhantomData;

use super::local;
use super::stack::{BudgetLink, CallId, Phase};
use crate::Priority;
use crate::time::Time;

const WORDS: usize = 7;

/// The alignment keeps the compiler from copying two words at once. A processor stalls when it reads in
/// one piece what has just been written in two.
#[repr(align(16))]
struct Word(Cell<u64>);

thread_local! {
    /// All zeros is the context outside any call.
    static STORED: [Word; WORDS] = const { [const { Word(Cell::new(0)) }; WORDS] };
}

/// The place of a `T`: `WIDTH` bits of word number `WORD`, from bit `START` on.
#[derive(Debug)]
pub struct Field<T, const WORD: usize, const START: u32, const WIDTH: u32>(PhantomData<T>);

impl<T: Bits, const WORD: usize, const START: u32, const WIDTH: u32> Field<T, WORD, START, WIDTH> {
    const MASK: u64 = (u64::MAX >> (u64::BITS - WIDTH)) << START;

    /// The field's value in the current context.
    #[inline(always)]
    pub fn get() -> T {
        T::from_bits((local(&STORED, |words| words[WORD].0.get()) & Self::MASK) >> START)
    }

    /// Sets the field until the guard is dropped. Guards must be dropped in reverse order.
    #[inline(always)]
    pub fn set(value: T) -> Restore<WORD> {
        let outer = local(&STORED, |words| words[WORD].0.get());
        let inner = outer & !Self::MASK | value.to_bits() << START;
        local(&STORED, |words| words[WORD].0.set(inner));
        Restore(outer)
    }
}

/// Puts a word of the outer context back.
#[derive(Debug)]
#[must_use]
pub struct Restore<const WORD: usize>(u64);

impl<const WORD: usize> Drop for Restore<WORD> {
    #[inline(always)]
    fn drop(&mut self) {
        local(&STORED, |words| words[WORD].0.set(self.0));
    }
}

/// A value that can be stored in a [`Field`]. Zero stands for its value outside any call.
pub trait Bits {
    /// The value as a number.
    fn to_bits(self) -> u64;
    /// The value that [`to_bits`](Self::to_bits) gave `bits` for.
    fn from_bits(bits: u64) -> Self;
}

macro_rules! bits {
    ($($type:ty: |$value:ident| $to:expr, |$bits:ident| $from:expr;)+) => {
        $(impl Bits for $type {
            #[inline(always)]
            fn to_bits(self) -> u64 {
                let $value = self;
                $to
            }

            #[inline(always)]
            fn from_bits($bits: u64) -> Self {
                $from
            }
        })+
    };
}

bits! {
    u64: |number| number, |bits| bits;
    u32: |number| number.into(), |bits| bits as u32;
    bool: |flag| flag.into(), |bits| bits & 1 == 1;
    Option<u8>: |byte| byte.map_or(0, |byte| 0x100 | u64::from(byte)), |bits| (bits & 0x100 != 0).then_some(bits as u8);
    CallId: |id| id.0, |bits| CallId(bits);
    Time: |time| !time.0, |bits| Time(!bits);
    Priority: |priority| priority as u64 ^ 1, |bits| match (bits ^ 1) & 3 {
        0 => Priority::Low,
        1 => Priority::Normal,
        _ => Priority::Critical,
    };
    Phase: |phase| phase as u64, |bits| match bits & 3 {
        0 => Phase::Closed,
        1 => Phase::Calling,
        2 => Phase::Polling,
        _ => Phase::Cancelling,
    };
    BudgetLink: |link| link as u64, |bits| match bits & 3 {
        0 => BudgetLink::None,
        1 => BudgetLink::Lent,
        2 => BudgetLink::Wanted,
        _ => BudgetLink::AlreadyUsed,
    };
}
