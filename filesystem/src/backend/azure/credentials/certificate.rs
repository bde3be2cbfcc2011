//! The signed statement with which a service principal shows that it holds its certificate's key.

use std::time::UNIX_EPOCH;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;

use super::denied;
use crate::Result;
use crate::backend::write::random_name;

const LIFETIME_SECONDS: u64 = 600;

/// A JWT for the token service at `audience`.
pub(super) fn assertion(pem: &[u8], client_id: &str, audience: &str) -> Result<String> {
    let unusable = || {
        denied(
            "AZURE_CLIENT_CERTIFICATE_PATH must hold a certificate and its unencrypted RSA key in PEM format; \
             `openssl pkcs12 -nodes -in FILE` converts a PFX file",
        )
    };
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let certificate = CertificateDer::from_pem_slice(pem).map_err(|_| unusable())?;
    let key = match PrivateKeyDer::from_pem_slice(pem).map_err(|_| unusable())? {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
        other => RsaKeyPair::from_pkcs8(other.secret_der()),
    };
    let key = key.map_err(|_| unusable())?;

    // The service finds the certificate by this digest, which proves nothing by itself.
    let thumbprint = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &certificate));
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let header = json!({ "alg": "RS256", "typ": "JWT", "x5t": thumbprint });
    let claims = json!({
        "aud": audience, "iss": client_id, "sub": client_id, "jti": random_name(), "nbf": now, "exp": now + LIFETIME_SECONDS,
    });
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
        .map_err(|_| unusable())?;
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
