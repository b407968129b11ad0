//! A serving certificate that is known to work, and the two places that it can come from.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use rustls::{
    CertificateError, RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::CertifiedKey,
};

use super::authority;
use crate::{
    api::{HubConfig, SYSTEM_NAMESPACE},
    client::{Client, crypto_provider},
    hub::{Trust, tend_secret},
};

/// What tls.crt, tls.key and ca.crt hold.
pub(super) struct Material {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
    pub authorities: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Credential {
    pub key: Arc<CertifiedKey>,
    /// What clients should trust while this is served.
    pub trust: Trust,
    pub ends: Timestamp,
    /// The public part of what it was made from.
    basis: String,
}

impl Credential {
    /// Fails unless a client that trusts the authorities would accept it now, under each of `names`.
    pub fn new(material: &Material, names: &[String], basis: String) -> Result<Self> {
        let trust = Trust::parse(&material.authorities).map_err(|problem| anyhow!("ca.crt {problem}"))?;
        let chain = CertificateDer::pem_slice_iter(&material.chain).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        let parsed = chain.first().and_then(|leaf| x509_parser::parse_x509_certificate(leaf).ok());
        let ends =
            parsed.context("tls.crt is not a whole certificate chain in PEM")?.1.validity().not_after.timestamp();
        let ends = Timestamp::from_second(ends).unwrap_or(Timestamp::MAX);
        let verifier = WebPkiServerVerifier::builder_with_provider(roots(&trust), crypto_provider()).build()?;
        for name in names {
            let server = ServerName::try_from(name.as_str())?;
            match verifier.verify_server_cert(&chain[0], &chain[1..], &server, &[], UnixTime::now()) {
                Ok(_) => {}
                Err(rustls::Error::InvalidCertificate(
                    CertificateError::UnknownIssuer | CertificateError::BadSignature,
                )) => {
                    bail!("no CA in ca.crt has signed the certificate")
                }
                Err(error) => bail!("the certificate does not work for {name}: {error}"),
            }
        }
        let key = PrivateKeyDer::from_pem_slice(&material.key).ok().context("tls.key is not a whole key in PEM")?;
        let key = CertifiedKey::from_der(chain, key, &crypto_provider()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => anyhow!("tls.key is not the key of tls.crt"),
            _ => anyhow!("tls.key is not an RSA key of 2048 bits or more, nor a P-256, P-384 or Ed25519 key"),
        })?;
        Ok(Self { key: key.into(), trust, ends, basis })
    }
}

pub(super) fn roots(trust: &Trust) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trust.pem().as_bytes()).flatten());
    roots.into()
}

pub(super) async fn read(path: &Path) -> Result<Vec<u8>> {
    tokio::fs::read(path).await.with_context(|| format!("cannot read {}", path.display()))
}

/// The names under which clients dial the server.
pub(super) fn names(config: &HubConfig, fleet_api: bool) -> Vec<String> {
    let service = (fleet_api || config.external.is_none()).then(|| format!("lockstep.{SYSTEM_NAMESPACE}.svc"));
    let addresses = config.external.iter().chain(&config.agent_address);
    let hosts = addresses.filter_map(|address| Some(address.rsplit_once(':')?.0.trim_matches(['[', ']']).to_owned()));
    std::collections::BTreeSet::from_iter(hosts.chain(service)).into_iter().collect()
}

pub(super) enum Origin {
    /// The CA that the replicas share in a hub Secret.
    Own(Client),
    Mounted(PathBuf),
}

impl Origin {
    /// What should be served now, unless that is `served`.
    pub async fn newer(&self, served: Option<&Credential>, names: &[String]) -> Result<Option<Credential>> {
        match self {
            Self::Own(client) => {
                let now = Timestamp::now();
                let damaged = || {
                    format!(
                        "the Secret {SYSTEM_NAMESPACE}/{} is damaged (`lockstep rotate ca` mends it)",
                        authority::SECRET
                    )
                };
                let data =
                    tend_secret(client, authority::SECRET, |data| authority::tend(data, now).with_context(damaged))
                        .await?;
                let basis = authority::basis(&data);
                if served.is_some_and(|it| it.basis == basis && it.ends.duration_since(now) > authority::RENEW_AT) {
                    return Ok(None);
                }
                let issued = authority::issue(&data, names, now).and_then(|it| Credential::new(&it, names, basis));
                issued.map(Some).with_context(damaged)
            }
            // Read by path each time, which follows the kubelet's swap of a symbolic link. A read that straddles a
            // change fails the checks, and the next one is whole.
            Self::Mounted(dir) => {
                let [chain, key, authorities] = ["tls.crt", "tls.key", "ca.crt"].map(|name| dir.join(name));
                let material = Material {
                    chain: read(&chain).await?,
                    key: read(&key).await?,
                    authorities: read(&authorities).await?,
                };
                let basis =
                    String::from_utf8_lossy(&[&material.chain[..], &material.authorities].concat()).into_owned();
                if served.is_some_and(|served| served.basis == basis) {
                    return Ok(None);
                }
                let checked = Credential::new(&material, names, basis);
                checked.map(Some).with_context(|| format!("cannot use the files in {}", dir.display()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demo::Authority;

    #[test]
    fn files_that_would_fail_a_handshake_are_refused_with_the_cause() {
        let (ours, other) = (Authority::new("ours").unwrap(), Authority::new("other").unwrap());
        let (good, stranger, ca) = (ours.server().unwrap(), other.server().unwrap(), ours.pem());
        let check = |chain: &str, key: &str, authorities: &str, name: &str| {
            let material = Material { chain: chain.into(), key: key.into(), authorities: authorities.into() };
            Credential::new(&material, &[name.into()], String::new()).map_err(|error| error.to_string())
        };
        let (chain, key) = (&*good.certificate, &*good.key);
        // A key that has strayed into ca.crt is not published.
        assert_eq!(check(chain, key, &(ca.clone() + key), "localhost").unwrap().trust.pem(), ca);
        for (outcome, cause) in [
            (check("", key, &ca, "localhost"), "tls.crt is not a whole"),
            (check(&chain[..200], key, &ca, "localhost"), "tls.crt is not a whole"),
            (check(chain, &key[..100], &ca, "localhost"), "tls.key is not a whole"),
            (check(chain, &stranger.key, &ca, "localhost"), "not the key of tls.crt"),
            (
                check(chain, key, &(ca.clone() + &other.pem()[..200]), "localhost"),
                "ca.crt has a PEM block that is cut off",
            ),
            (check(chain, key, &other.pem(), "localhost"), "no CA in ca.crt"),
            (check(chain, key, &ca, "elsewhere.example"), "does not work for elsewhere.example"),
        ] {
            let error = outcome.unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
