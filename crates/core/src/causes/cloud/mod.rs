pub mod bastion_unfit;
pub mod controller_conflict;
pub mod not_initialized;
pub mod permission_denied;
pub mod quota_exceeded;
pub mod template_invalid;
pub mod unreachable;
