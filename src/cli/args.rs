//! The values of flags, read and written.

use std::{path::Path, time::Duration};

use crate::api::{SYSTEM_NAMESPACE, text};

pub fn duration(value: &str) -> Result<Duration, String> {
    let parsed = value.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    parsed
        .filter(|duration| !duration.is_zero() && duration.as_secs() <= 365 * 24 * 3600)
        .ok_or_else(|| "expected a duration such as 500ms, 30s or 2m, above zero and within a year".into())
}

/// A duration that may be zero.
pub fn pause(value: &str) -> Result<Duration, String> {
    match value.parse::<jiff::SignedDuration>() {
        Ok(zero) if zero.is_zero() => Ok(Duration::ZERO),
        _ => duration(value).map_err(|_| "expected a duration such as 0s, 5s or 1m, within a year".into()),
    }
}

pub fn token_lifetime(value: &str) -> Result<Duration, String> {
    duration(value).and_then(|lifetime| match lifetime >= crate::client::MIN_LIFETIME {
        true => Ok(lifetime),
        false => Err("an API server grants no token for less than 10m".into()),
    })
}

pub fn label(value: &str) -> Result<(String, String), String> {
    match value.split_once('=') {
        None => Err("expected KEY=VALUE".into()),
        Some((key, _)) if !text::is_label_key(key) => Err(format!("{key:?} is not a valid label key")),
        Some((_, value)) if !text::is_label_value(value) => Err(format!("{value:?} is not a valid label value")),
        Some((key, value)) => Ok((key.into(), value.into())),
    }
}

pub fn hub_id(value: &str) -> Result<String, String> {
    match !value.is_empty() && text::is_label_value(value) {
        true => Ok(value.into()),
        false => Err("expected a label value: up to 63 letters and digits, with '-', '_' or '.' between them".into()),
    }
}

pub fn member_name(value: &str) -> Result<String, String> {
    match value.len() <= 63 && text::is_dns_subdomain(value) {
        true => Ok(value.into()),
        false => Err("expected up to 63 lower-case letters and digits, with '-' or '.' between them".into()),
    }
}

/// A namespace that can hold copies.
pub fn namespace(value: &str) -> Result<String, String> {
    if value.len() > 63 || value.contains('.') || !text::is_dns_subdomain(value) {
        return Err("expected up to 63 lower-case letters and digits, with '-' between them".into());
    }
    if value == SYSTEM_NAMESPACE || value.starts_with("kube-") {
        return Err(format!("nothing in kube-* or {SYSTEM_NAMESPACE} is ever propagated"));
    }
    Ok(value.into())
}

pub fn host_and_port(value: &str) -> Result<String, String> {
    let value = value.to_ascii_lowercase();
    let fits = match value.parse::<std::net::SocketAddr>() {
        Ok(address) => address.port() != 0 && !address.ip().is_unspecified(),
        Err(_) => value.split_once(':').is_some_and(|(host, port)| {
            let is_port = !port.starts_with('+') && port.parse::<std::num::NonZeroU16>().is_ok();
            is_port && text::is_dns_subdomain(host)
        }),
    };
    fits.then_some(value).ok_or_else(|| "expected a HOST:PORT that the hub can dial, such as 10.0.0.5:8443".into())
}

/// A path in a command that a person will paste.
pub fn shell_word(path: &Path) -> String {
    let path = path.display().to_string();
    match path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        true => path,
        false => format!("'{}'", path.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_external_address_is_a_host_and_a_port_and_nothing_else() {
        for good in ["127.0.0.1:8443", "[::1]:443", "Lockstep.example.com:1"] {
            assert_eq!(host_and_port(good), Ok(good.to_lowercase()));
        }
        for bad in
            ["", "host", "host:0", "host:+1", "host:70000", "0.0.0.0:1", "https://h:1", "h:1/x", "u@h:1", "::1:1"]
        {
            assert!(host_and_port(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_duration_has_a_unit_and_is_positive() {
        assert_eq!(duration("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("500ms"), Ok(Duration::from_millis(500)));
        assert!(["", "5", "0s", "-1s", "99999999999h"].into_iter().all(|bad| duration(bad).is_err()));
    }
}
