# shellcheck shell=bash disable=SC2154
# Debian 13's OpenStack, and its empty databases.

# The services' own packages would set up a machine, so they are only unpacked.
make_openstack_root() {
  local packages=(python3-{keystone,glance,placement,nova,neutron,openstackclient,pymysql} {mariadb,rabbitmq}-server uwsgi-plugin-python3 nftables)
  mmdebstrap --quiet --variant=minbase --skip=cleanup/apt/lists --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --include="${packages[*]}" trixie "$out"
  cp /etc/resolv.conf /etc/hosts "$out/etc/"
  # shellcheck disable=SC2016
  chroot "$out" bash -ec 'cd /tmp; apt-get download -qq {glance,neutron,nova}-common nova-{conductor,scheduler,compute}
    for file in *.deb; do dpkg-deb -x $file /; done; rm *.deb'
}

make_openstack_databases() {
  in_openstack "$out" "$(folders openstack-root)" unshare -n /lab/services migrate || { tail "$out"/log/*; return 1; }
}
