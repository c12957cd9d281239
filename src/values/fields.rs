//! The fields of a JSON result, each with its doc comment. `walsim explain` and the manual are made from them.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Eq)]
pub struct Field {
    pub name: &'static str,
    /// In Markdown. "See above." stands for the text of the field before.
    pub text: &'static str,
    pub place: Place,
    /// Empty unless it holds objects.
    pub members: &'static [Field],
}

/// Where serde puts a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Own,
    /// Its members stand in its place.
    Flattened,
    Skipped,
}

/// A type that a result holds. [`documented!`] implements it for a struct, and a plain value has no fields.
pub trait Fields {
    const FIELDS: &'static [Field] = &[];
}

impl Fields for bool {}
impl Fields for f64 {}
impl Fields for i64 {}
impl Fields for u32 {}
impl Fields for u64 {}
impl Fields for usize {}
impl Fields for &str {}
impl Fields for String {}
impl<A, B> Fields for (A, B) {}
impl<K, V> Fields for BTreeMap<K, V> {}

impl<T: Fields> Fields for Option<T> {
    const FIELDS: &'static [Field] = T::FIELDS;
}

impl<T: Fields> Fields for Box<T> {
    const FIELDS: &'static [Field] = T::FIELDS;
}

impl<T: Fields> Fields for Vec<T> {
    const FIELDS: &'static [Field] = T::FIELDS;
}

/// Declares structs, and keeps the doc comment of each field for users to read.
macro_rules! documented {
    ($($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$($attribute:tt)+])* pub $field:ident: $type:ty,)+
    })+) => {$(
        $(#[$meta])*
        pub struct $name { $($(#[$($attribute)+])* pub $field: $type,)+ }

        impl $crate::values::fields::Fields for $name {
            const FIELDS: &'static [$crate::values::fields::Field] =
                &[$($crate::values::fields::field!($field: $type, Own, "", $([$($attribute)+])*)),+];
        }
    )+};
}
pub(crate) use documented;

/// Makes a [`Field`] by reading its attributes one at a time.
macro_rules! field {
    ($name:ident: $type:ty, $place:ident, $text:expr, [doc = $line:literal] $($rest:tt)*) => {
        $crate::values::fields::field!($name: $type, $place, concat!($text, $line), $($rest)*)
    };
    ($name:ident: $type:ty, $place:ident, $text:expr, [serde(flatten $($more:tt)*)] $($rest:tt)*) => {
        $crate::values::fields::field!($name: $type, Flattened, $text, $($rest)*)
    };
    ($name:ident: $type:ty, $place:ident, $text:expr, [serde(skip)] $($rest:tt)*) => {
        $crate::values::fields::field!($name: bool, Skipped, $text,)
    };
    ($name:ident: $type:ty, $place:ident, $text:expr, $other:tt $($rest:tt)*) => {
        $crate::values::fields::field!($name: $type, $place, $text, $($rest)*)
    };
    ($name:ident: $type:ty, $place:ident, $text:expr,) => {
        $crate::values::fields::Field {
            name: stringify!($name),
            text: $text.trim_ascii(),
            place: $crate::values::fields::Place::$place,
            members: <$type as $crate::values::fields::Fields>::FIELDS,
        }
    };
}
pub(crate) use field;
