//! What a link does to a packet.
