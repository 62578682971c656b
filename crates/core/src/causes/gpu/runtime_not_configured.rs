use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, shared};

pub static CAUSE: Cause = Cause {
    name: "gpu.runtime-not-configured",
    title: "The container runtime is not set up for the GPU",
    explanation: "A pod reaches an NVIDIA GPU only through the NVIDIA Container Toolkit. The toolkit is not \
        installed, the runtime has no handler for it, or the device plugin does not run with that handler. k3s, RKE2 \
        and MicroK8s keep containerd's config and socket in other places.",
    check: "`nvidia-smi` works on the host, and `crictl info | grep -i nvidia` shows no handler, or shows that it is \
        not the default.",
    advice: "Install the NVIDIA Container Toolkit, add its handler to the runtime and restart the runtime. With the \
        GPU Operator, set CONTAINERD_CONFIG and CONTAINERD_SOCKET to the paths that this distribution uses.",
    command: Some("nvidia-ctk runtime configure --runtime=containerd --set-as-default && systemctl restart containerd"),
    explained_by: &["gpu.driver-mismatch"],
    recovered_by: &[r"Registered device plugin for 'nvidia|Successfully signaled containerd"],
    patterns: &[
        Pattern::new(
            97,
            concat!(
                r#"no runtime for "nvidia[\w-]*" is configured|failed to find runtime handler nvidia"#,
                r#"|RuntimeHandler "nvidia[\w-]*" not supported"#,
                r"|unknown (or invalid )?runtime (name|specified):? nvidia",
                r"|could not select device driver .*\bgpu\b",
                r#"|nvidia-container-(runtime|toolkit|cli)[\w.-]*"?:? .{0,20}(no such file"#,
                r"|executable file not found|not found)|no corresponding runtime configured.*nvidia",
                r#"|unresolvable CDI devices \S*nvidia|RuntimeClass "nvidia[\w-]*" not found"#
            ),
        ),
        Pattern::new(
            84,
            concat!(
                r"did you (configure the NVIDIA Container Toolkit|set the docker default runtime to)",
                r"|Incompatible (platform|strategy) detected|Detected non-NVML platform",
                r"|invalid device discovery strategy",
                r"|(Error signaling|unable to (signal|restart)) (containerd|docker|crio)",
                r"|nvidia-container-cli: (ldcache|mount) error|toolkit is not ready",
                r"|toolkit-validation.*(CrashLoop|failed)"
            ),
        ),
        Pattern::new(
            58,
            concat!(
                r#"Failed to initialize NVML: Unknown Error|"nvidia-smi": executable file not found"#,
                r"|libcuda\.so\S* cannot open shared object|No devices found\. Waiting indefinitely",
                r"|waiting for nvidia container stack to be setup|command terminated with exit status=(86)\b",
                r#"|"ExitCode": ?"(86)""#
            ),
        ),
        Pattern::new(44, r"Insufficient nvidia\.com/gpu").symptom(),
        shared::NVML_MISSING.odds(78),
        shared::ABOUT_GPUS.odds(15),
    ],
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};
