//! Kubernetes' rules for names, and text that must fit somewhere.

use std::fmt::Display;

fn is_word(text: &str, limit: usize, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= limit
        && bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn lower_or_digit(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, 253, lower_or_digit, b"-"))
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_word(text, 63, u8::is_ascii_alphanumeric, b"-_.")
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix_fits, name) =
        text.split_once('/').map_or((true, text), |(prefix, name)| (is_dns_subdomain(prefix), name));
    prefix_fits && !name.is_empty() && is_label_value(name)
}

/// Whether any API server could hold an object of this name.
pub fn is_path_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '%'])
}

/// A URL's path, decoded, unless it could climb out of a path that is put before it, as behind a gateway.
pub fn confined_path(path: &str) -> Option<String> {
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let plain = decoded(&decoded(path));
    let climbs = plain.split(['/', '\\', ';']).any(|step| matches!(step, "." | ".."));
    (path.starts_with('/') && !climbs && !plain.starts_with("//") && !plain.contains(char::is_control)).then_some(plain)
}

/// One line of at most `limit` bytes, ending in an ellipsis if it was cut.
pub fn clip(text: &str, limit: usize) -> String {
    let mut line: String = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    if line.len() > limit {
        line.truncate(line.floor_char_boundary(limit.saturating_sub('…'.len_utf8())));
        line.push('…');
    }
    line
}

/// A message with these secret values blanked, apart from those too short to tell from other words.
pub fn redact(message: &str, values: &[String]) -> String {
    // A message may quote a value with escapes, or only one of its lines.
    let quoted = |value: &String| serde_json::json!(value).to_string().trim_matches('"').to_owned();
    let forms = values.iter().flat_map(|value| value.lines().map(|line| line.trim().to_owned()).chain([quoted(value)]));
    let mut forms: Vec<String> = forms.filter(|form| form.len() >= 4).collect();
    forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
    forms.iter().fold(message.into(), |message: String, form| message.replace(form, "***"))
}

/// `a, b, c and 7 more`.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(5).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A short, stable digest for use in names. It is not keyed, so it is never taken of a secret.
pub fn short_digest(text: &str) -> String {
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref()[..8])
}

/// An error with its causes, on one line.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(error.source(), |error| error.source()).fold(error.to_string(), |text, cause| {
        let cause = cause.to_string();
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// The present, as Kubernetes writes times.
pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipped_text_is_one_line_cut_between_characters() {
        assert_eq!(clip("a\nb", 10), "a b");
        assert_eq!(clip("ééééé", 8), "éé…");
    }

    #[test]
    fn label_keys_follow_kubernetes_rules() {
        assert!(["app", "a.b/c_d", "A"].into_iter().all(is_label_key));
        assert!(!["", "a/", "/a", "A/b", "a/b/c", "-a", "a b"].into_iter().any(is_label_key));
    }
}
