pub mod facts_missing;
pub mod version_unsupported;
