//! A set of CAs, written the same way by every replica.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{
    api::{json::Object, text},
    plan::Bundle,
};

const END: &str = "-----END CERTIFICATE-----\n";

/// Each entry is one certificate in PEM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trust(BTreeSet<String>);

impl Trust {
    /// Keeps the certificates that have not expired, and nothing else. An error completes a sentence about the input.
    pub fn parse(pem: &[u8]) -> Result<Self, String> {
        let mut bundle = Bundle::default();
        match bundle.add(pem, jiff::Timestamp::now())? {
            0 => Err("holds no certificate that is still valid".into()),
            _ => Ok(Self::split(bundle.pem())),
        }
    }

    /// What a webhook configuration or an APIService has the hub trust.
    pub fn registered(object: &Value) -> Self {
        let encoded = [object.text("/webhooks/0/clientConfig/caBundle"), object.text("/spec/caBundle")].concat();
        Self::split(&String::from_utf8_lossy(&BASE64_STANDARD.decode(encoded).unwrap_or_default()))
    }

    fn split(pem: &str) -> Self {
        Self(pem.split_inclusive(END).map(String::from).collect())
    }

    pub fn pem(&self) -> String {
        self.0.iter().map(String::as_str).collect()
    }

    /// When the first of those that are still valid ends.
    pub fn ends(&self) -> Option<jiff::Timestamp> {
        let mut bundle = Bundle::default();
        // A client passes over what it cannot read, too.
        self.0.iter().for_each(|pem| drop(bundle.add(pem.as_bytes(), jiff::Timestamp::now())));
        bundle.expires()
    }

    pub fn ids(&self) -> BTreeSet<String> {
        self.0.iter().map(|pem| text::short_digest(pem)).collect()
    }

    pub fn with(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.0.is_superset(&other.0)
    }

    /// Those whose id is `wanted`.
    pub(super) fn only(mut self, wanted: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|pem| wanted(&text::short_digest(pem)));
        self
    }
}
