pub mod no_node;
pub mod none_idle;
pub mod not_created;
pub mod not_provisioned;
pub mod provider_id_mismatch;
