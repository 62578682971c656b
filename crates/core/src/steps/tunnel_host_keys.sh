#!/bin/sh
# Prints the public host keys that sshd serves.

for key in $(PATH=$PATH:/usr/sbin sshd -T | sed -n 's/^hostkey //p'); do
  ssh-keygen -y -P '' -f "$key" 2>/dev/null || true
done
