//! What production clusters and hosts have: CoreDNS, Docker, and other core utilities.
