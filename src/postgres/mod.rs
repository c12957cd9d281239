//! Real PostgreSQL servers.
