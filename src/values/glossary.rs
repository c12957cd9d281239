//! The words that reports use, each with its paragraph. `walsim explain` and the manual are made from them.

/// A word, and its paragraph in Markdown. Line breaks in the paragraph mean nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub word: &'static str,
    pub text: &'static str,
}

impl Entry {
    pub const fn new(word: &'static str, text: &'static str) -> Self {
        Self { word, text }
    }

    /// The paragraph on one line.
    pub fn paragraph(&self) -> String {
        self.text.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// As `keywords!`, and the doc comment of each variant is its paragraph in the enum's `GLOSSARY`.
macro_rules! explained {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$attribute:ident $(= $text:literal)?])+ $variant:ident = $word:literal,)+
    }) => {
        $crate::values::units::keywords! {
            $(#[$meta])* pub enum $name { $($(#[$attribute $(= $text)?])+ $variant = $word,)+ }
        }

        impl $name {
            pub(crate) const GLOSSARY: &[$crate::values::glossary::Entry] =
                &[$($crate::values::glossary::Entry::new($word, concat!($($($text,)?)+))),+];
        }
    };
}
pub(crate) use explained;
