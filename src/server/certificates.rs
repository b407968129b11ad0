//! The server's own CA and serving certificate, kept in a hub Secret that all replicas share.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context;
use arc_swap::ArcSwap;
use k8s_openapi::api::core::v1::Secret;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{ClientHello, ParsedCertificate, ResolvesServerCert},
    sign::CertifiedKey,
};
use serde_json::json;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{
    api::{Resource, SYSTEM_NAMESPACE},
    client::{Call, crypto_provider as provider},
    hub::{Hub, shared_secret},
    metrics::METRICS,
};

const SECRET: &str = "lockstep-tls";
const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_DAYS: u32 = 3650;
const SERVING_DAYS: u32 = 90;
const CHECK_INTERVAL: Duration = Duration::from_secs(3600);

type Data = BTreeMap<String, String>;

pub(super) struct Certificates {
    hub: Arc<Hub>,
    authority: watch::Sender<String>,
    serving: Arc<Serving>,
}

#[derive(Debug)]
struct Serving(ArcSwap<CertifiedKey>);

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

impl Certificates {
    pub async fn load(hub: Arc<Hub>) -> anyhow::Result<Self> {
        let (authority, serving) = current(&hub).await?;
        Ok(Self {
            hub,
            authority: watch::Sender::new(authority),
            serving: Arc::new(Serving(ArcSwap::from_pointee(serving))),
        })
    }

    /// The CAs that clients should trust, in PEM.
    pub fn bundle(&self) -> watch::Receiver<String> {
        self.authority.subscribe()
    }

    pub fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(super::peer::AnyPeer(provider().signature_verification_algorithms)))
            .with_cert_resolver(self.serving.clone());
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(TlsAcceptor::from(Arc::new(config)))
    }

    /// Renews the serving certificate in good time, without end.
    pub async fn keep_current(&self) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            match current(&self.hub).await {
                Ok((authority, serving)) if authority == *self.authority.borrow() => {
                    self.serving.0.store(Arc::new(serving))
                }
                Ok(_) => tracing::warn!("the CA in the Secret {SECRET} was replaced: restart every replica to use it"),
                Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot renew the serving certificate"),
            }
        }
    }
}

/// The stored CA and serving certificate. The latter is issued anew if it is old or lacks one of the server's names.
async fn current(hub: &Hub) -> anyhow::Result<(String, CertifiedKey)> {
    let mut names = vec![format!("lockstep.{SYSTEM_NAMESPACE}.svc")];
    let external = hub.config.external.as_ref().and_then(|address| address.rsplit_once(':'));
    names.extend(external.map(|(host, _)| host.trim_matches(['[', ']']).to_owned()));
    let mut data = shared_secret(&hub.client, SECRET, || issue(authority()?, &names)).await?;
    if lasts_until(&data, &names)
        .is_none_or(|end| end - jiff::Timestamp::now().as_second() < (DAY * SERVING_DAYS / 3).as_secs() as i64)
    {
        data = issue(data, &names)?;
        // Replicas that race each keep a certificate that the shared CA has signed.
        let patch = json!({"stringData": {"tls.crt": data["tls.crt"], "tls.key": data["tls.key"]}});
        hub.client.send(Call::object(&Resource::of::<Secret>(), Some(SYSTEM_NAMESPACE), SECRET).merge(&patch)).await?;
    }
    METRICS.certificate_expiry.set(lasts_until(&data, &names).unwrap_or(0));
    let chain = vec![CertificateDer::from_pem_slice(entry(&data, "tls.crt")?.as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(entry(&data, "tls.key")?.as_bytes())?;
    Ok((entry(&data, "ca.crt")?.into(), CertifiedKey::from_der(chain, key, &provider())?))
}

fn entry<'a>(data: &'a Data, key: &str) -> anyhow::Result<&'a str> {
    data.get(key)
        .map(String::as_str)
        .with_context(|| format!("the Secret {SECRET} lacks {key}; delete it to have a new one made"))
}

/// When the serving certificate ends, if it is good for all of `names`.
fn lasts_until(data: &Data, names: &[String]) -> Option<i64> {
    let der = CertificateDer::from_pem_slice(data.get("tls.crt")?.as_bytes()).ok()?;
    let parsed = ParsedCertificate::try_from(&der).ok()?;
    for name in names {
        rustls::client::verify_server_name(&parsed, &ServerName::try_from(name.as_str()).ok()?).ok()?;
    }
    Some(x509_parser::parse_x509_certificate(&der).ok()?.1.validity().not_after.timestamp())
}

fn params(common_name: &str, names: &[String], days: u32) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = std::time::SystemTime::now();
    // A day back, for clocks that differ.
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + DAY * days).into());
    Ok(params)
}

fn authority() -> anyhow::Result<Data> {
    let (mut params, key) = (params("Lockstep CA", &[], AUTHORITY_DAYS)?, KeyPair::generate()?);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok([("ca.crt".into(), params.self_signed(&key)?.pem()), ("ca.key".into(), key.serialize_pem())].into())
}

fn issue(mut data: Data, names: &[String]) -> anyhow::Result<Data> {
    let issuer = Issuer::from_ca_cert_pem(entry(&data, "ca.crt")?, KeyPair::from_pem(entry(&data, "ca.key")?)?)?;
    let (mut params, key) = (params("lockstep", names, SERVING_DAYS)?, KeyPair::generate()?);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    data.extend([("tls.crt".into(), params.signed_by(&key, &issuer)?.pem()), ("tls.key".into(), key.serialize_pem())]);
    Ok(data)
}
