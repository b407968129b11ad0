//! Who may send reviews, where the hub is set up to show a client certificate.
//!
//! It is checked for each request, since the front proxy shows another one on the same port.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use arc_swap::ArcSwap;
use rustls::server::{WebPkiClientVerifier, danger::ClientCertVerifier};

use super::{
    credential::{read, roots},
    upkeep::{Complaint, FILE_INTERVAL},
};
use crate::{client::crypto_provider, fleet_api::PeerCertificates, hub::Trust};

pub(super) struct ReviewClients {
    file: PathBuf,
    names: Vec<String>,
    verifier: ArcSwap<Arc<dyn ClientCertVerifier>>,
}

impl ReviewClients {
    pub async fn load(file: PathBuf, names: Vec<String>) -> Result<Self> {
        Ok(Self { verifier: ArcSwap::from_pointee(verifier(&file).await?), file, names })
    }

    /// An error says why not.
    pub fn admit(&self, peer: Option<&PeerCertificates>) -> Result<(), String> {
        peer.ok_or("the client showed no certificate")?.verify(&***self.verifier.load(), &self.names)
    }

    /// Follows the file, without end.
    pub async fn keep_current(&self) {
        let mut complaint = Complaint::new("the CAs for reviews' clients stay as they are");
        loop {
            tokio::time::sleep(FILE_INTERVAL).await;
            complaint.note(verifier(&self.file).await.map(|verifier| self.verifier.store(verifier.into())));
        }
    }
}

async fn verifier(file: &Path) -> Result<Arc<dyn ClientCertVerifier>> {
    let trust = Trust::parse(&read(file).await?).map_err(|problem| anyhow!("{} {problem}", file.display()))?;
    Ok(WebPkiClientVerifier::builder_with_provider(roots(&trust), crypto_provider()).build()?)
}
