pub mod cluster_dns_down;
pub mod cluster_dns_mismatch;
pub mod name_unknown;
pub mod resolv_conf_missing;
pub mod server_unreachable;
pub mod wrong_answer;
