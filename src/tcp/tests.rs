//! Two sockets over a link.
