# shellcheck shell=bash disable=SC2154
# The top layer of each host image.

hand_over() { # hand_over MIRROR-FOLDER PART...: mounts the parts at ./root and points them at the lab
  mount_layer "$out" "${@:2}"
  rm -rf root/var/lib/apt/lists/* root/var/cache/apt/*.bin root/etc/ssh/ssh_host_* root/etc/apt/sources.list.d/* root/var/lib/dbus/machine-id
  install -Dm644 "$cache/pki/repo.asc" root/etc/apt/keyrings/mirror.asc
  echo "deb [signed-by=/etc/apt/keyrings/mirror.asc] http://mirror.test/$1 ./" >root/etc/apt/sources.list
  cp "$cache/pki/ca.crt" root/usr/local/share/ca-certificates/lab.crt
  chroot root sh -ec 'update-ca-certificates; useradd -m -s /bin/bash ops
    systemctl -q mask console-getty getty@tty1 getty-static apt-daily.timer apt-daily-upgrade.timer fstrim.timer
    systemctl -q disable nftables'
  echo 'ops ALL=(ALL) NOPASSWD:ALL' >root/etc/sudoers.d/ops
  install -d -o 1000 -g 1000 -m 700 root/home/ops/.ssh
  install -o 1000 -g 1000 -m 600 "$cache/pki/id_ed25519.pub" root/home/ops/.ssh/authorized_keys
  : >root/etc/machine-id
}

share_kernel() { # keeps the host at ./root from changing this machine's kernel
  local name
  chroot root systemctl -q mask systemd-binfmt systemd-modules-load systemd-pstore sys-kernel-{debug,tracing,config}.mount
  # No path leads to the real swapon and swapoff.
  for name in swapon swapoff; do ln -sf /usr/local/sbin/$name root/usr/sbin/$name; done
  printf 'path-exclude=%s\n' {/usr,}/sbin/swap{on,off} >root/etc/dpkg/dpkg.cfg.d/no-swap
}

make_image_debian_13() { hand_over debian base-13; share_kernel; umount root; }
make_image_debian_12() { hand_over bookworm base-12; share_kernel; umount root; }

make_image_cloud() {
  hand_over debian with-cloud-init base-13
  share_kernel
  cp "$files/cloud.cfg" root/etc/cloud/cloud.cfg.d/99-lab.cfg
  umount root
}

make_image_rpm() {
  hand_over debian with-dnf base-13
  share_kernel
  rm -rf root/usr/bin/{apt,apt-*,dpkg,dpkg-*} root/usr/sbin/dpkg-* root/etc/{apt,dpkg,debian_version} root/var/lib/{apt,dpkg}
  # Debian ships every dnf plugin in one package, some of them broken.
  find root/usr/lib/python3/dist-packages/dnf-plugins -type f ! -name 'config_manager*' ! -name 'versionlock*' -delete
  ln -sf bash root/usr/bin/sh
  mkdir -p root/etc/{sysconfig,yum.repos.d,rpm,dnf} root/var/lib/rpm
  printf '%s\n' 'NAME="Rocky Linux"' 'VERSION="9.6 (Blue Onyx)"' 'ID="rocky"' 'ID_LIKE="rhel centos fedora"' 'VERSION_ID="9.6"' \
    'PLATFORM_ID="platform:el9"' 'PRETTY_NAME="Rocky Linux 9.6 (Blue Onyx)"' >root/usr/lib/os-release
  echo 'Rocky Linux release 9.6 (Blue Onyx)' >root/etc/redhat-release
  echo '%_dbpath /var/lib/rpm' >root/etc/rpm/macros
  printf '%s\n' '[main]' gpgcheck=1 best=True skip_if_unavailable=False >root/etc/dnf/dnf.conf
  install -Dm644 "$cache/pki/repo.asc" root/etc/pki/rpm-gpg/RPM-GPG-KEY-Rocky-9
  # shellcheck disable=SC2016
  printf '%s\n' '[baseos]' 'name=BaseOS' 'baseurl=http://mirror.test/rocky/$releasever/BaseOS/$basearch/os/' gpgcheck=1 \
    gpgkey=file:///etc/pki/rpm-gpg/RPM-GPG-KEY-Rocky-9 >root/etc/yum.repos.d/rocky.repo
  cp -r "$cache/www-rpm/preinstalled" root/tmp/rpms
  chroot root sh -ec 'rpm --import /etc/pki/rpm-gpg/RPM-GPG-KEY-Rocky-9; rpm -i --justdb /tmp/rpms/*.rpm; rm -r /tmp/rpms'
  umount root
}

# A disk for QEMU, with the kernel beside it. The host's name and address come from the kernel's command line.
make_image_own_kernel() {
  out=$PWD/upper hand_over debian with-kernel base-13
  chroot root systemctl -q enable systemd-networkd systemd-network-generator
  rm -f root/etc/hostname
  echo '127.0.0.1 localhost' >root/etc/hosts
  echo "nameserver $web" >root/etc/resolv.conf
  ssh-keygen -q -t ed25519 -N '' -C own-kernel -f root/etc/ssh/ssh_host_ed25519_key
  cp -L root/vmlinuz root/initrd.img root/etc/ssh/ssh_host_ed25519_key.pub "$out"
  mke2fs -q -t ext4 -d root "$out/disk" 12G
  umount root
}
