use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, recovery};

pub static CAUSE: Cause = Cause {
    name: "host.filesystem-unsupported",
    title: "The runtime or the kubelet cannot use this file system",
    explanation: "The runtime's overlay snapshots need a local file system such as ext4, or XFS with ftype=1. They \
        fail on NFS, on another overlay and on older ZFS. The kubelet must also find the device behind its folder, \
        and some pods need a shared mount.",
    check: "`findmnt -T /var/lib/containerd`, `findmnt -o TARGET,FSTYPE,PROPAGATION -T /var/lib/kubelet`, and `dmesg \
        | grep overlayfs`.",
    advice: "Put the folder on ext4, or on XFS made with ftype=1. Or choose a snapshotter that suits the file \
        system, such as zfs, btrfs or native.",
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::new(
            95,
            concat!(
                r"not supported as upperdir|formatted without d_type|does not support d_type",
                r"|upper fs needs to support d_type|'?overlay2?'? is not supported over \w+",
                r"|backing file ?system is unsupported|upper fs missing required features",
                r"|maximum fs stacking depth exceeded"
            ),
        )
        .unless(r"level=info"),
        Pattern::new(
            85,
            concat!(
                r"snapshotter cannot be enabled|failed to mount overlay: invalid argument",
                r"|failed to mount rootfs component.*invalid argument",
                r"|error creating overlay mount.*invalid argument",
                r"|failed to mount \S*containerd-mount\d+.*invalid argument",
                r"|fstype: overlay.*err: invalid argument",
                r"|could not find device with major: \d+, minor: \d+ in cached partitions map",
                r"|cannot find filesystem info for device|but it is not a shared (or slave )?mount",
                r"|(setxattr|lsetxattr|setting extended attribute)\b.*operation not supported",
                r"|must be a (zfs|btrfs) filesystem to be used with|prerequisites for driver not satisfied",
                r"|is mounted but has a different filesystem than BPFFS",
                r"|multiple mount points detected at /sys/fs/bpf",
                r"|filesystem (type )?\S+ is (not supported|unsupported)|unsupported (backing |root )?file ?system"
            ),
        )
        .unless(concat!(
            r"no such device|not permitted|permission denied|level=info|Failed to (update stats|get the info)",
            r"|Partial failure"
        )),
        Pattern::new(
            58,
            concat!(
                r"error initializing graphdriver: driver not supported",
                r"|failed to get rootfs info: failed to get (device|mount point)",
                r"|(flock|fallocate|mmap)\b[^:]{0,80}: (operation not supported|no locks available",
                r"|function not implemented)|failed to (create|convert) whiteout.*not supported",
                r"|failed to (register|extract) layer.*(not supported|invalid argument)"
            ),
        ),
        Pattern::new(40, r"overlayfs: upper fs does not support|invalid capacity 0 on image filesystem").warning(),
    ],
    details: &[
        Detail::new(
            r#"path "?(?<path>/[\w./-]*)"? is mounted on "?(?<mount>/[\w./-]*)"? but it is not a shared"#,
            "{path} is on the mount {mount}, which is not shared",
        )
        .check("`findmnt -o TARGET,PROPAGATION {mount}`")
        .advice("Make the mount shared, now and at every boot.")
        .command("mount --make-rshared {mount}"),
        Detail::new(r#"(enabled for|filesystem on|device for dir) ["']?(?<path>/[\w./-]+)"#, "the folder is {path}")
            .check("`findmnt -T {path}` shows the type of its file system."),
    ],
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};
