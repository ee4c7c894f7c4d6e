//! The shared handles that belong to the context. They are not `Copy`, so a scope lends them by moving
//! them into thread-local storage and back.

use std::cell::Cell;
use std::sync::Arc;

use super::current::Frame;
use super::hop::HopMark;
use super::stack::BudgetLink;
use crate::engine::Observer;
use crate::engine::budget::Budget;
use crate::shared::striped::Local;

/// A share of the observer that a telemetry layer lends to its stack.
pub type Observed = Local<Arc<dyn Observer>>;

struct Handles {
    hop: Cell<Option<HopMark>>,
    budget: Cell<Option<Local<Budget>>>,
    observer: Cell<Option<Observed>>,
}

thread_local! {
    static HANDLES: Handles = const {
        Handles { hop: Cell::new(None), budget: Cell::new(None), observer: Cell::new(None) }
    };
}

/// Picks one of the handles.
trait Slot<T>: Fn(&Handles) -> &Cell<Option<T>> + Copy {}

impl<T, F: Fn(&Handles) -> &Cell<Option<T>> + Copy> Slot<T> for F {}

#[inline]
fn hop_slot(handles: &Handles) -> &Cell<Option<HopMark>> {
    &handles.hop
}

#[inline]
fn budget_slot(handles: &Handles) -> &Cell<Option<Local<Budget>>> {
    &handles.budget
}

fn observer_slot(handles: &Handles) -> &Cell<Option<Observed>> {
    &handles.observer
}

/// Exchanges `value` with what is in `slot`. While the thread is exiting, this does nothing.
#[inline(always)]
fn swap<T>(slot: impl Slot<T>, value: &mut Option<T>) {
    let _ = HANDLES.try_with(|handles| *value = slot(handles).replace(value.take()));
}

/// Moves `value` into `slot`. Dropping the guard moves back whatever is in the slot then.
#[inline(always)]
fn lend<T, S: Slot<T>>(slot: S, value: &mut Option<T>) -> SwapBack<'_, T, S> {
    swap(slot, value);
    SwapBack(slot, value)
}

struct SwapBack<'a, T, S: Slot<T>>(S, &'a mut Option<T>);

impl<T, S: Slot<T>> Drop for SwapBack<'_, T, S> {
    #[inline(always)]
    fn drop(&mut self) {
        swap(self.0, self.1);
    }
}

#[inline]
fn cloned<T: Clone>(slot: impl Slot<T>) -> Option<T> {
    let clone = |handles: &Handles| {
        let value = slot(handles).take()?;
        slot(handles).set(Some(value.clone()));
        Some(value)
    };
    HANDLES.try_with(clone).ok().flatten()
}

/// The mark of the inbound request that the current work is for.
#[inline]
pub fn current_hop() -> Option<HopMark> {
    cloned(hop_slot)
}

pub(super) fn with_hop<R>(hop: &mut Option<HopMark>, work: impl FnOnce() -> R) -> R {
    let _lent = lend(hop_slot, hop);
    work()
}

/// Makes `budget` the context's budget until the guard is dropped. A retry loop that wants a budget passes
/// `None`, and finds in it afterwards what a budget layer below [has offered](offer_budget_to_loop).
#[inline(always)]
#[must_use]
pub fn lend_budget(budget: &mut Option<Local<Budget>>) -> impl Drop {
    lend(budget_slot, budget)
}

/// The budget that a layer above lends, if one does.
pub fn lent_budget() -> Option<Budget> {
    let is_lent =
        matches!(Frame::current().stack.budget, BudgetLink::Lent | BudgetLink::AlreadyUsed);
    cloned(budget_slot).filter(|_| is_lent).map(|budget| Budget::clone(&budget))
}

/// Hands `budget` to the enclosing loop. Only call this if the link is [`BudgetLink::Wanted`].
pub fn offer_budget_to_loop(budget: Local<Budget>) {
    swap(budget_slot, &mut Some(budget));
}

/// Makes `observer` available to a retry loop inside `work`. If one takes it, `observer` is `None`
/// afterwards.
pub fn lend_observer<R>(observer: &mut Option<Observed>, work: impl FnOnce() -> R) -> R {
    let _lent = lend(observer_slot, observer);
    work()
}

/// Takes the observer that a telemetry layer above lends. Only call this if the stack is `observed`.
pub fn take_observer() -> Option<Observed> {
    let mut observer = None;
    swap(observer_slot, &mut observer);
    observer
}
