//! PostgreSQL's WAL format: making it and verifying it.
