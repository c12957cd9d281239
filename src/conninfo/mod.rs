//! Connection strings as libpq takes them.
