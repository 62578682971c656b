//! A host with a kernel of its own.
