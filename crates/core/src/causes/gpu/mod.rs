pub mod driver_mismatch;
pub mod runtime_not_configured;
