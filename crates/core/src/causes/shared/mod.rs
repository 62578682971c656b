//! Wordings that fit several causes. Each cause lists them with its own odds.

mod hints;
mod network;
mod node;
mod platform;

pub use self::hints::*;
pub use self::network::*;
pub use self::node::*;
pub use self::platform::*;
