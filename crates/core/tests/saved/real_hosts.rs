//! Hosts that kubeadm did not lay out, and tools that misbehave.
