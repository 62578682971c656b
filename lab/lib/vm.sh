# shellcheck shell=bash disable=SC2154
# A host with a kernel of its own, under QEMU's software emulation.

is_vm() { [[ -L $live/host/$1/image ]]; }

add_vm() { # add_vm NAME ADDRESS
  local dir=$live/host/$1 image
  image=$(readlink -e "$cache/image-own-kernel") || die "the image own-kernel is not built: run $here/build --own-kernel"
  locked claim "$1" "$2"
  ln -s "$image" "$dir/image"
  cp --sparse=always "$image/disk" /proc/sys/kernel/random/uuid "$dir"
  locked publish "$1" "$2" "$(cut -d' ' -f1,2 "$image/ssh_host_ed25519_key.pub")"
  boot_vm "$1"
}

boot_vm() {
  local dir=$live/host/$1 address
  address=$(<"$dir/address")
  router ip tuntap add "v-$1" mode tap
  router ip link set "v-$1" master "br-${address%%.*}" up
  router qemu-system-x86_64 -accel tcg -machine q35 -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes -smp 2 -m 2048 \
    -uuid "$(<"$dir/uuid")" -nodefaults -display none -daemonize -pidfile "$dir/pid" -serial "file:$dir/console.log" \
    -drive "file=$dir/disk,format=raw,if=virtio,cache=unsafe" -device virtio-rng-pci \
    -netdev "tap,id=net,ifname=v-$1,script=no,downscript=no" -device "virtio-net-pci,netdev=net,mac=$(mac_of "$address")" \
    -kernel "$dir/image/vmlinuz" -initrd "$dir/image/initrd.img" \
    -append "root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 systemd.hostname=$1 ip=$address::${address%.*}.1:255.255.255.0::eth0:none" \
    </dev/null
  until_ok 600 vm_answers "$1" || { tail "$dir/console.log" >&2; return 1; }
}

vm_answers() { on_vm "$1" true </dev/null || { sleep 2; false; }; }

on_vm() { desk ssh -o BatchMode=yes -o ConnectTimeout=60 "$1" sudo "$(printf '%q ' "${@:2}")"; }

# QEMU removes its pid file when SIGTERM ends it. The guest is not told.
power_off_vm() {
  local file=$live/host/$1/pid
  [[ -e $file ]] && pkill -F "$file" qemu-system || return 0
  until_ok 30 test ! -e "$file"
}
