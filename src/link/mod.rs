//! Links between a sender's and a receiver's network namespace.
