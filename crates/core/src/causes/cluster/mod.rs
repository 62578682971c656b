pub mod config_mismatch;
pub mod no_control_plane;
pub mod not_kubeadm;
