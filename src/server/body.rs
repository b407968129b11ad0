//! Reads a review within limits on size, time and memory.

use std::{pin::pin, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::admission::{Review, Unreadable};

/// An object and its old version of 3 MiB each, and the rest.
const MAX_BODY: usize = 7 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);
/// The hub writes a review's uid within this many bytes.
const OPENING: usize = 256;

pub(super) enum Arrival<'a> {
    /// With its share of the memory.
    Whole(Box<Review>, SemaphorePermit<'a>),
    /// Only the uid is known, which is enough for a verdict. The hub turns an HTTP error into silence.
    Unread {
        uid: String,
        why: Skipped,
    },
    Bad(StatusCode, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Skipped {
    #[error("the server is overloaded")]
    NoRoom,
    #[error("a review may have at most {} MiB", MAX_BODY >> 20)]
    TooLarge,
    #[error("{}", Unreadable::TooDeep)]
    TooDeep,
}

/// `memory` has a permit for each byte that reviews may hold together.
pub(super) async fn read(body: impl Body<Data = Bytes>, memory: &Semaphore) -> Arrival<'_> {
    let late = || Arrival::Bad(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".into());
    tokio::time::timeout(TIMEOUT, collect(body, memory)).await.unwrap_or_else(|_| late())
}

async fn collect(body: impl Body<Data = Bytes>, memory: &Semaphore) -> Arrival<'_> {
    let declared = body.size_hint().exact();
    let mut share = match declared.unwrap_or(MAX_BODY as u64) {
        size if size > MAX_BODY as u64 => Err(Skipped::TooLarge),
        size => memory.try_acquire_many(size as u32).map_err(|_| Skipped::NoRoom),
    };
    let mut bytes = Vec::with_capacity(declared.filter(|_| share.is_ok()).unwrap_or(0) as usize);
    let mut body = pin!(body);
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return Arrival::Bad(StatusCode::BAD_REQUEST, "the body cannot be read".into()) };
        let Ok(data) = frame.into_data() else { continue };
        if bytes.len() + data.len() > MAX_BODY {
            share = Err(Skipped::TooLarge);
            bytes = bytes[..bytes.len().min(OPENING)].into();
        }
        // The rest of a skipped body is read and dropped, since a client that is cut off may miss the answer.
        let room = if share.is_ok() { data.len() } else { OPENING.saturating_sub(bytes.len()).min(data.len()) };
        bytes.extend_from_slice(&data[..room]);
    }
    let why = match share.map(|share| (Review::parse(&bytes), share)) {
        Ok((Ok(review), share)) => return Arrival::Whole(review.into(), share),
        Ok((Err(Unreadable::TooDeep), _)) => Skipped::TooDeep,
        Ok((Err(problem), _)) => return Arrival::Bad(StatusCode::BAD_REQUEST, problem.to_string()),
        Err(why) => why,
    };
    match (uid(&bytes), why) {
        (Some(uid), _) => Arrival::Unread { uid, why },
        (None, Skipped::NoRoom) => Arrival::Bad(StatusCode::TOO_MANY_REQUESTS, why.to_string()),
        (None, Skipped::TooLarge) => Arrival::Bad(StatusCode::PAYLOAD_TOO_LARGE, why.to_string()),
        (None, Skipped::TooDeep) => Arrival::Bad(StatusCode::BAD_REQUEST, why.to_string()),
    }
}

fn uid(bytes: &[u8]) -> Option<String> {
    let opening = String::from_utf8_lossy(&bytes[..bytes.len().min(OPENING)]);
    Some(opening.split_once(r#""request":{"uid":""#)?.1.split_once('"')?.0.into())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::{StreamExt, stream};
    use http_body_util::{Full, StreamBody};
    use hyper::body::Frame;

    use super::*;

    /// In the order of fields that the hub uses.
    fn review(data: &str) -> Bytes {
        let head = r#"{"kind":"AdmissionReview","request":{"uid":"u1","kind":{"kind":"K"},"operation":"CREATE""#;
        let rest = r#""resource":{"version":"v1","resource":"ks"},"userInfo":{"username":"ann"}"#;
        format!(r#"{head},{rest},"object":{{"metadata":{{}},"data":{data}}}}}}}"#).into()
    }

    fn text(size: usize) -> Bytes {
        review(&format!("\"{}\"", "a".repeat(size)))
    }

    fn outcome(arrival: Arrival) -> String {
        match arrival {
            Arrival::Whole(review, _) => review.uid,
            Arrival::Unread { uid, why } => format!("{uid} {why:?}"),
            Arrival::Bad(status, _) => status.as_str().into(),
        }
    }

    #[tokio::test]
    async fn bodies_share_a_budget_and_one_that_finds_no_room_can_still_be_answered() {
        let memory = Semaphore::new(3000);
        let held = read(Full::new(text(2000)), &memory).await;
        assert_eq!(outcome(read(Full::new(text(2000)), &memory).await), "u1 NoRoom");
        assert_eq!(outcome(read(Full::new(text(10)), &memory).await), "u1");
        assert_eq!(outcome(held), "u1");
        assert_eq!(memory.available_permits(), 3000);
    }

    #[tokio::test(start_paused = true)]
    async fn size_nesting_and_time_are_limited() {
        let memory = Semaphore::new(MAX_BODY);
        let nested = |levels: usize| Full::new(review(&("[".repeat(levels - 1) + &"]".repeat(levels - 1))));
        assert_eq!(outcome(read(nested(125), &memory).await), "u1");
        assert_eq!(outcome(read(nested(126), &memory).await), "u1 TooDeep");
        assert_eq!(outcome(read(Full::new(text(MAX_BODY)), &memory).await), "u1 TooLarge");
        let chunks = |bytes: Bytes| {
            stream::iter([bytes.slice(..10), bytes.slice(10..)].map(Frame::data).map(Ok::<_, Infallible>))
        };
        assert_eq!(outcome(read(StreamBody::new(chunks(text(MAX_BODY))), &memory).await), "u1 TooLarge");
        assert_eq!(outcome(read(StreamBody::new(chunks(text(1)).chain(stream::pending())), &memory).await), "408");
        assert_eq!(memory.available_permits(), MAX_BODY);
    }
}
