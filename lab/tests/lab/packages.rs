//! Signing keys, repositories and the container runtime.
