//! PostgreSQL's WAL format: making it and verifying it. Nothing here touches a file or a clock.

mod mix;
mod version;

pub use mix::Mix;
pub use version::PgVersion;
