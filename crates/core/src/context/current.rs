//! The current context.
//!
//! A future that has a context keeps it in thread-local storage for the length of each poll, as a
//! task-local does. It changes only the fields that concern it, and puts their old values back
//! afterwards.

use super::feedback::Feedback;
use super::inherited::Inherited;
use super::stack::StackLocal;

/// The context in which a piece of work runs.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// What every call made inside inherits.
    pub inherited: Inherited,
    /// What only the layers of the same stack use.
    pub stack: StackLocal,
}

/// Changes the named fields of the current [`Frame`] until the enclosing block ends, also if it ends
/// in a panic. The block must not contain an `.await`.
#[macro_export]
#[doc(hidden)]
macro_rules! set_context {
    ($($field:ident: $value:expr),+ $(,)?) => {
        $(let _restore = $crate::internal::fields::$field::set($value);)+
    };
}

/// Defines [`fields`], and for each part of a [`Frame`], the methods that read and replace all of its fields.
macro_rules! frame_fields {
    ($($part:ident {
        $($field:ident : $type:ty => word $word:literal, bits $start:literal .. $end:literal;)+
    })+) => {
        /// Where each field of the current [`Frame`] is stored.
        #[allow(missing_docs, non_camel_case_types)]
        pub mod fields {
            use crate::Priority;
            use crate::context::stack::{BudgetLink, CallId, Phase};
            use crate::context::storage::Field;
            use crate::time::Time;

            $($(pub type $field = Field<$type, $word, $start, { $end - $start }>;)+)+
        }

        $(impl $part {
            #[inline(always)]
            fn read_context() -> Self {
                Self { $($field: fields::$field::get()),+ }
            }

            /// Runs `work` with this as its part of the context. The other part stays as it is.
            #[inline(always)]
            pub fn enter<R>(self, work: impl FnOnce() -> R) -> R {
                set_context!($($field: self.$field),+);
                work()
            }
        })+
    };
}

frame_fields! {
    Inherited {
        deadline: Time => word 0, bits 0..64;
        caller_attempt: u32 => word 1, bits 0..32;
        loop_above_retries: bool => word 1, bits 32..40;
        priority: Priority => word 1, bits 40..48;
        cohort: Option<u8> => word 1, bits 48..64;
    }
    StackLocal {
        call: CallId => word 2, bits 0..64;
        now: Time => word 3, bits 0..64;
        allowed: u64 => word 4, bits 0..64;
        call_ends: Time => word 5, bits 0..64;
        attempt: u32 => word 6, bits 0..32;
        phase: Phase => word 6, bits 32..40;
        budget: BudgetLink => word 6, bits 40..48;
        under_loop: bool => word 6, bits 48..52;
        deadline_has_timer: bool => word 6, bits 52..56;
        observed: bool => word 6, bits 56..64;
    }
}

impl Frame {
    /// The context outside any call.
    pub const EMPTY: Self = Self { inherited: Inherited::NOTHING, stack: StackLocal::NONE };

    /// The current context.
    #[inline(always)]
    pub fn current() -> Self {
        Self { inherited: Inherited::read_context(), stack: StackLocal::read_context() }
    }

    /// Runs `work` in this context. Its feedback goes to the closest enclosing listener.
    #[inline(always)]
    pub fn enter<R>(self, work: impl FnOnce() -> R) -> R {
        self.inherited.enter(
            #[inline(always)]
            || self.stack.enter(work),
        )
    }

    /// A context with `inherited` that is outside any stack.
    #[inline]
    pub fn outside_stack(inherited: Inherited) -> Self {
        Self { inherited, stack: StackLocal::NONE }
    }

    /// The retry number that applies to work in this context.
    #[inline]
    pub fn retry_attempt(&self) -> u32 {
        self.stack.attempt.max(self.inherited.caller_attempt)
    }

    /// Runs `work` in this context, and adds its feedback to `heard`.
    #[inline(always)]
    pub fn listen<R>(self, heard: &mut Feedback, work: impl FnOnce() -> R) -> R {
        heard.listen(
            #[inline(always)]
            || self.enter(work),
        )
    }
}
