use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, shared};

pub static CAUSE: Cause = Cause {
    name: "boot.user-data-invalid",
    title: "The machine rejected its user data",
    explanation: "cloud-init or Ignition could not parse its input, so the join commands never ran. Indentation, a \
        missing `#cloud-config` line, double encoding and size limits are the usual reasons.",
    check: "`cloud-init schema --system` on the machine, or `ignition-validate` on the file.",
    advice: "Correct the user data and create the machine again: it is read only at first boot.",
    patterns: &[
        Pattern::new(
            94,
            concat!(
                r"Failed to parse user-?data|Failed loading yaml blob|Failed at merging in cloud config part",
                r"|Unhandled non-multipart .*userdata|Failed to shellify",
                r"|(ignition|failed to (parse|fetch|acquire) config).*(config is not valid",
                r"|unsupported config version|invalid config version|not a config \(|invalid character)",
                r"|error at line \d+ col(umn)? \d+.*invalid character|User data is limited to \d+ bytes",
                r"|InvalidUserData\.Malformed|Invalid BASE64 encoding of user data",
                r"|Custom data .*(Base64|maximum length)",
                r"|user.?data.* (is too (large|long)|exceeds the (max|limit))|Unhandled unknown content-type",
                r"|could not find NodeConfig within UserData|not in the MIME multipart format",
                r"|empty cloud config|Invalid format at line \d+ column \d+|Failed to decode user.?data",
                r"|yaml\.(scanner\.ScannerError|parser\.ParserError).*user.?data",
                r"|nodeadm.*failed to (decode|parse) (node ?config|user)",
                r"|failed to parse (the )?ignition config|user.?data.* (is invalid|is not valid|malformed)"
            ),
        ),
        Pattern::new(
            62,
            concat!(
                r"Invalid cloud-config provided|cloud-config failed schema validation",
                r"|Cloud config schema errors|Invalid user-data |Ignition failed: |Ignition has failed"
            ),
        ),
        Pattern::new(30, r"Failed to run module scripts.user|Failed running /var/lib/cloud/instance/scripts").symptom(),
        Pattern::new(
            85,
            concat!(
                r"error at \$\.(storage|systemd|passwd|ignition)",
                r"|cloud-?init.*(could not find expected ':'|mapping values are not allowed",
                r"|found character .* that cannot start)"
            ),
        ),
        Pattern::new(
            86,
            concat!(
                r"Unrecognized user-data header",
                r"|Failed to (load|decompress|validate) (the )?(user.?data|cloud.config)|Failed to render jinja",
                r"|Ignoring jinja template|Unable to render Jinja template|Failed to convert part",
                r"|Unable to shellify type|Failed calling handler (CloudConfig|ShellScript)",
                r"|Cloud config at \S+ is not valid YAML|File \S+ is not valid yaml",
                r#"|needs to begin with .#cloud-config""#,
                r"|failed to (parse|unmarshal|decode|validate) (the )?(ignition|user.?data)",
                r"|parsing Ignition config failed|user.?data.*(must be|is not) (a )?(valid )?(base64|MIME|TOML)",
                r"|Error parsing TOML user data|user.?data.*(is limited to|maximum (size|length)|too big)",
                r"|Encoded User data is limited"
            ),
        ),
        Pattern::new(
            60,
            concat!(
                r"ignition\[\d+\]: .*(files failed|disks failed|failed to (create|write|resolve) )",
                r"|Failed to start .*Ignition \(|Failed to start Load cloud-config",
                r"|Failed to run module (write.files|runcmd)",
                r"|(runcmd|part-\d+|user-data\S*): (line )?\d+: (Syntax error|unexpected EOF)|/bin/(ba)?sh\^M"
            ),
        ),
        Pattern::new(
            80,
            concat!(
                r#"failed to decode (node config|"\w+" \(wrong Kind\))|MIME type is not multipart"#,
                r"|JSON did not match any supported media type"
            ),
        ),
        shared::EKS_JOIN_FAILED.odds(12),
        shared::JOIN_TIMED_OUT.odds(27),
        shared::ABOUT_USER_DATA.odds(14),
    ],
    log_weight: LogWeight::Decisive,
    ..Cause::BLANK
};
