//! Lengths of time, as messages give them.

pub fn duration(seconds: i64) -> String {
    match seconds.unsigned_abs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86400),
    }
}

pub fn ago(now: i64, then: i64) -> String {
    let length = duration(now.saturating_sub(then));
    if then > now { format!("in {length}") } else { format!("{length} ago") }
}
