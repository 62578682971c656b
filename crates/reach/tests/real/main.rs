//! Tests against real OpenSSH, sudo, shells and TLS, all on loopback.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[macro_use]
mod host;
mod listeners;

mod dial;
mod exec;
mod host_keys;
mod keys;
mod link_probe;
mod messages;
mod passwords;
mod revocation;
mod routes;
