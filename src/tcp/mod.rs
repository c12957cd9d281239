//! A model of Linux's TCP.
