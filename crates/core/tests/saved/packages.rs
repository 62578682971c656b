//! Packages, signing keys and the container runtime.
