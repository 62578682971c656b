//! joinctl's operations as a library. The functions are in [`ops`].
//!
//! Each takes a [`Context`], returns typed outcomes, and can run on any thread. The decisions are `joinctl_core`'s: this
//! crate collects facts and runs steps. It knows nothing of flags, the terminal or signals.

pub mod api;
mod batch;
pub mod bundle;
mod capi;
pub mod clock;
pub mod collect;
pub mod confirm;
mod context;
mod error;
pub mod fleet;
pub mod kubeconfig;
pub mod leader;
mod offline;
pub mod ops;
pub mod progress;
mod random;
pub mod runner;
pub mod text_file;
mod transport;

pub use tokio_util::sync::CancellationToken;

pub use self::context::Context;
pub use self::error::Error;
pub use self::random::random_word;
pub use self::transport::Transport;
