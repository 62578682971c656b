use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, shared};

pub static CAUSE: Cause = Cause {
    name: "gpu.driver-mismatch",
    title: "The GPU driver is not loaded, or does not match its libraries or the kernel",
    explanation: "NVIDIA's kernel module and its libraries must have the same version, and the module must be built \
        for the running kernel. An unattended upgrade of the driver or the kernel breaks this until the module is \
        rebuilt and loaded again. An image can also need a newer driver.",
    check: "`nvidia-smi` on the host. Compare `cat /proc/driver/nvidia/version` with `modinfo -F version nvidia`, \
        and see `dkms status`.",
    advice: "Drain and reboot the node, so that it loads the installed module. If that does not help, install one \
        driver version that suits the kernel and the image's CUDA version.",
    recovered_by: &[r"Registered device plugin for 'nvidia"],
    patterns: &[
        Pattern::sure(r"Driver/library version mismatch|NVRM: API mismatch|ERROR_LIB_RM_VERSION_MISMATCH"),
        Pattern::new(
            95,
            concat!(
                r"CUDA driver version is insufficient|unsatisfied condition: cuda ?>=",
                r"|forward compatibility was attempted on non supported HW",
                r"|unsupported display driver / cuda driver combination|NVIDIA driver on your system is too old",
                r"|CUDA_ERROR_(SYSTEM_DRIVER_MISMATCH|COMPAT_NOT_SUPPORTED)|cudaErrorInsufficientDriver",
                r"|couldn't communicate with the NVIDIA driver|nvml\b.*Driver Not Loaded|ERROR_DRIVER_NOT_LOADED",
                r"|Module nvidia\S* not found|could not insert 'nvidia",
                r"|nvidia\S*: (disagrees about version|version magic|Unknown symbol)",
                r"|kernel version \S+ does not match DSO version",
                r"|fabric manager.* (don't|doesn't|does not) match with (the )?driver",
                r"|Unable to load the (kernel module 'nvidia|'nvidia\S+ kernel module)",
                r"|Failed to (build|load) the nvidia kernel module|Nouveau kernel driver is currently in use",
                r"|NVRM: .*(is not supported by|probe routine was not called|requires use of the NVIDIA open)"
            ),
        ),
        Pattern::new(
            74,
            concat!(
                r"Could not resolve Linux kernel version",
                r"|nvidia-container-cli: (initialization|detection) error: (driver|nvml|cuda) error",
                r"|Bad return status for module build.*nvidia|nvidia-installer.*(failed|error)",
                r"|NVRM: .*RmInitAdapter failed|NVIDIA driver (is )?not (loaded|installed|detected)",
                r"|Found no NVIDIA driver|failed to validate the driver"
            ),
        ),
        Pattern::new(
            56,
            concat!(
                r"waiting for nvidia drivers to be loaded|command terminated with exit status=(84|85)\b",
                r#"|"ExitCode": ?"(84|85)""#
            ),
        ),
        // The toolkit runs on the host, so the host itself lacks the library.
        Pattern::new(88, r"nvidia-container-cli: .*load library failed"),
        shared::NVML_MISSING.odds(40),
        shared::ABOUT_GPUS.odds(14),
    ],
    details: &[
        Detail::new(
            concat!(
                r"client has the version (?<library>[\d.]*\d), but.*kernel module has the version",
                r" (?<module>[\d.]*\d)"
            ),
            "the libraries have version {library}, and the loaded module has {module}",
        ),
        Detail::new(r"unsatisfied condition: cuda ?>= ?(?<cuda>[\d.]*\d)", "the image needs CUDA {cuda} or later")
            .check("`nvidia-smi` shows the newest CUDA version that the driver supports.")
            .advice("Install a driver that supports CUDA {cuda}, or use an image that is built for an older version."),
    ],
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};
