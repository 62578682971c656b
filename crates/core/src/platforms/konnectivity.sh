#!/bin/sh
# Reads Konnectivity's agent. collect/platforms.sh lists the hooks.

konnectivity_agents() { describe_pod konnectivity-agent '*_konnectivity-agent-*'; }
