//! Kubernetes' quantities, such as `500m` and `1Gi`.

/// A Kubernetes quantity that is not negative.
pub fn parse(text: &str) -> Option<f64> {
    let (number, suffix) =
        text.split_at_checked(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))?;
    let power = |units: [&str; 5], base: f64| {
        units.iter().zip(1..).find(|(unit, _)| **unit == suffix).map(|(_, power)| base.powi(power))
    };
    let scale = match suffix {
        "" => 1.0,
        "m" => 0.001,
        _ => power(["Ki", "Mi", "Gi", "Ti", "Pi"], 1024.0).or_else(|| power(["k", "M", "G", "T", "P"], 1000.0))?,
    };
    Some(number.parse::<f64>().ok()? * scale)
}
