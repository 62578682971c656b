pub mod ambiguous;
pub mod bad_config;
pub mod cgroup_driver_mismatch;
pub mod cri_disabled;
pub mod down;
pub mod image_pull;
pub mod too_old;
