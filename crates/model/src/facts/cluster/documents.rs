//! Remembers the YAML documents of a cluster's ConfigMaps, which rules read many times over.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::Value;

use crate::formats::yaml;

/// By their text, so that an entry is never out of date.
#[derive(Clone, Debug, Default)]
pub struct Documents(Arc<Mutex<HashMap<String, Value>>>);

impl Documents {
    pub(super) fn parse(&self, text: &str) -> Value {
        let mut parsed = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match parsed.get(text) {
            Some(document) => document.clone(),
            None => parsed.entry(text.to_owned()).or_insert_with(|| yaml::parse(text)).clone(),
        }
    }
}
