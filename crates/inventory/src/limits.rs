//! The bounds on what is read. docs/inventory.md lists them.

pub const MAX_TOTAL_MEBIBYTES: usize = 64;
pub const MAX_FILES: usize = 100_000;
pub const MAX_HOSTS: usize = 50_000;
pub const MAX_GROUPS: usize = 50_000;
pub const MAX_NAME_BYTES: usize = 253;
/// Pairs of a host and a group that it is in, directly or through children.
pub const MAX_MEMBERSHIPS: usize = 2_000_000;
/// The depth of groups, values, directories and references between variables.
pub const MAX_NESTING: usize = 32;
/// Values in one YAML or JSON file, with aliases expanded.
pub const MAX_VALUES: usize = 5_000_000;
pub const MAX_TEXT_BYTES: usize = 16 * 1024;
/// Roughly the bytes produced while resolving the variables of all hosts.
pub const MAX_TOTAL_WORK: usize = 256 * 1024 * 1024;
/// The same, for one variable of one host.
pub const MAX_WORK_PER_VALUE: usize = 8 * 1024 * 1024;
/// One unit pays for an instruction of a template, or for about 64 bytes of data.
pub const MAX_TEMPLATE_FUEL: u64 = 100_000;
/// A template's fuel lets it nest expressions and lists many thousands deep, and the engine recurses over them.
pub const STACK_BYTES: usize = 256 * 1024 * 1024;
