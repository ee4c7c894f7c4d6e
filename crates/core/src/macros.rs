//! Boilerplate that every layer crate needs.

/// Implements `Debug` as the type's name alone, for types whose fields are users' or secret.
#[macro_export]
#[doc(hidden)]
macro_rules! opaque_debug {
    ($name:ident $(<$($param:ident),+>)?) => {
        impl $(<$($param),+>)? ::std::fmt::Debug for $name $(<$($param),+>)? {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

/// Tower's customary accessors, inside the `impl` of a service with an `inner: S` field, or with
/// an `S` at the path given.
#[macro_export]
#[doc(hidden)]
macro_rules! inner_accessors {
    () => {
        $crate::inner_accessors!(inner);
    };
    ($($field:ident).+) => {
        /// The wrapped service.
        pub fn get_ref(&self) -> &S {
            &self.$($field).+
        }

        /// The wrapped service, mutably.
        pub fn get_mut(&mut self) -> &mut S {
            &mut self.$($field).+
        }

        /// Unwraps the service.
        pub fn into_inner(self) -> S {
            self.$($field).+
        }
    };
}
