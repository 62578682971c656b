//! The kernel's reason for a failure, as Go, libc and systemd word it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errno {
    NotFound,
    PermissionDenied,
    NotPermitted,
    ReadOnly,
    NoSpace,
    /// No new process or thread could be made.
    TryAgain,
    NoMemory,
    TooManyFiles,
    FileTooLarge,
    ExecFormat,
    /// A file where a folder is needed, or the reverse, or a loop of links.
    WrongType,
    Exists,
    Busy,
    InputOutput,
    NoDevice,
    NotSupported,
    AddressInUse,
    Unreachable,
    Refused,
    TimedOut,
}

const WORDINGS: &[(&str, Errno)] = &[
    ("no such file or directory", Errno::NotFound),
    ("file not found", Errno::NotFound),
    ("file does not exist", Errno::NotFound),
    ("command not found", Errno::NotFound),
    ("permission denied", Errno::PermissionDenied),
    ("operation not permitted", Errno::NotPermitted),
    ("read-only file system", Errno::ReadOnly),
    ("no space left on device", Errno::NoSpace),
    ("disk quota exceeded", Errno::NoSpace),
    ("resource temporarily unavailable", Errno::TryAgain),
    ("failed to create new os thread", Errno::TryAgain),
    ("pthread_create failed", Errno::TryAgain),
    ("cannot allocate memory", Errno::NoMemory),
    ("out of memory", Errno::NoMemory),
    ("oom-kill", Errno::NoMemory),
    ("too many open files", Errno::TooManyFiles),
    ("file too large", Errno::FileTooLarge),
    ("file size limit exceeded", Errno::FileTooLarge),
    ("exec format error", Errno::ExecFormat),
    ("not a directory", Errno::WrongType),
    ("is a directory", Errno::WrongType),
    ("too many levels of symbolic links", Errno::WrongType),
    ("file exists", Errno::Exists),
    ("device or resource busy", Errno::Busy),
    ("text file busy", Errno::Busy),
    ("input/output error", Errno::InputOutput),
    ("structure needs cleaning", Errno::InputOutput),
    ("stale file handle", Errno::InputOutput),
    ("transport endpoint is not connected", Errno::InputOutput),
    ("no such device", Errno::NoDevice),
    ("link not found", Errno::NoDevice),
    ("operation not supported", Errno::NotSupported),
    ("protocol not supported", Errno::NotSupported),
    ("address family not supported", Errno::NotSupported),
    ("function not implemented", Errno::NotSupported),
    ("address already in use", Errno::AddressInUse),
    ("network is unreachable", Errno::Unreachable),
    ("no route to host", Errno::Unreachable),
    ("network is down", Errno::Unreachable),
    ("connection refused", Errno::Refused),
    ("i/o timeout", Errno::TimedOut),
    ("connection timed out", Errno::TimedOut),
    ("deadline exceeded", Errno::TimedOut),
];

impl Errno {
    /// The last one in the text, since each caller puts its own words before those of the error that it wraps.
    pub fn last_in(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let found = WORDINGS.iter().filter_map(|(words, errno)| Some((text.rfind(words)?, *errno)));
        found.max_by_key(|(position, _)| *position).map(|(_, errno)| errno)
    }

    /// Whether it says that the machine lacks a resource or has a broken file system, whoever asked.
    pub fn is_resource_failure(self) -> bool {
        matches!(self, Self::ReadOnly | Self::NoSpace | Self::TryAgain | Self::TooManyFiles | Self::InputOutput)
    }
}
