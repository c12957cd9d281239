//! Runs grouped into cells and compared.
