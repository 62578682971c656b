//! The resources that pods may not use.

use std::fmt;
use std::str::FromStr;

use super::text::serde_as_text;
use crate::formats::quantity;

/// The kubelet's `--system-reserved`, such as `cpu=500m,memory=1Gi`.
#[derive(Clone, Debug, PartialEq)]
pub struct Reserved {
    text: String,
    cores: f64,
    memory_bytes: f64,
}

serde_as_text!(Reserved);

impl Reserved {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn cores(&self) -> f64 {
        self.cores
    }

    pub fn memory_bytes(&self) -> f64 {
        self.memory_bytes
    }
}

impl FromStr for Reserved {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut reserved = Self { text: text.replace(' ', ""), cores: 0.0, memory_bytes: 0.0 };
        for part in reserved.text.split(',') {
            let (resource, amount) = part.split_once('=').ok_or("write cpu=500m,memory=1Gi")?;
            let amount = quantity::parse(amount)
                .ok_or_else(|| format!("{amount:?} is not a quantity such as 500m, 2 or 1Gi"))?;
            match resource {
                "cpu" => reserved.cores = amount,
                "memory" => reserved.memory_bytes = amount,
                "ephemeral-storage" | "pid" => {}
                _ => return Err(format!("{resource:?} is not one of cpu, memory, ephemeral-storage or pid")),
            }
        }
        Ok(reserved)
    }
}

impl fmt::Display for Reserved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_cores_and_memory() {
        assert_eq!(
            "cpu=500m, memory=1Gi".parse(),
            Ok(Reserved { text: "cpu=500m,memory=1Gi".into(), cores: 0.5, memory_bytes: 1073741824.0 })
        );
        assert!("memory=1GB".parse::<Reserved>().is_err());
    }
}
