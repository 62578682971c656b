#!/bin/sh
# What every step starts with.
# shellcheck disable=SC2034 # the functions in the other files read these

umask 022
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
only_ipv4=false
scratch=/run/joinctl
