//! Signature Version 4, with the settings that S3 wants.

use std::time::SystemTime;

use aws_credential_types::Credentials as Keys;
use aws_sigv4::http_request::{
    self, PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::CONTENT_LENGTH;
use sha2::{Digest, Sha256};
use url::Url;

use crate::backend::client::Request;
use crate::{Error, ErrorKind, Result};

pub(super) fn sign(url: &Url, request: &mut Request, keys: Keys, region: &str) -> Result<()> {
    let mut settings = SigningSettings::default();
    // Unlike other services, S3 signs a path as it is sent.
    settings.percent_encoding_mode = PercentEncodingMode::Single;
    settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    let identity = keys.into();
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name("s3")
        .time(SystemTime::now())
        .settings(settings);

    // The server checks a write's bytes against this hash. A read has none to hash.
    let hash = request.body.iter().fold(Sha256::new(), Digest::chain_update).finalize();
    let body = SignableBody::Precomputed(format!("{hash:x}"));
    // A proxy may frame the body in another way.
    let headers = request.headers.iter().filter(|(name, _)| *name != CONTENT_LENGTH);
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let signable = SignableRequest::new(request.method.as_str(), url.as_str(), headers, body);

    let parameters = parameters.build().map_err(unsignable)?.into();
    let signed = http_request::sign(signable.map_err(unsignable)?, &parameters).map_err(unsignable)?;
    signed.output().headers().try_for_each(|(name, value)| request.set(name, value))
}

fn unsignable(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("cannot sign the request: {error}"))
}
