//! Inventories as people keep them, against real hosts.
