pub mod ca_mismatch;
pub mod cert_expired;
pub mod cert_expiring;
pub mod intercepted;
pub mod name_mismatch;
