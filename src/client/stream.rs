//! Answers that are read while they arrive.

use futures::{Stream, stream};
use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use super::{ApiError, Call, Client, Lane, User};

impl User {
    /// The headers that make a request this user's.
    pub fn impersonation(&self) -> Result<HeaderMap, ApiError> {
        let mut headers = Call::path("/").impersonating(self).build()?.into_parts().0.headers;
        headers.remove(http::header::ACCEPT);
        Ok(headers)
    }
}

impl Client {
    /// An answer that may never end, if it is a success.
    pub(super) async fn open(&self, call: Call) -> Result<Response<Incoming>, ApiError> {
        let response = self.raw(call.build()?, Lane::Stream).await?;
        let status = response.status();
        if !status.is_success() {
            let body = response.into_body().collect().await.unwrap_or_default().to_bytes();
            return Err(ApiError::from_answer(status.as_u16(), &body));
        }
        Ok(response)
    }

    /// Opens a watch. Its events end when the server ends it or the connection fails.
    pub async fn events(&self, call: Call) -> Result<impl Stream<Item = Value> + Send + use<>, ApiError> {
        let response = self.open(call.query("watch", "true")).await?;
        Ok(stream::unfold((response, Vec::new()), async |(mut response, mut unread): (_, Vec<u8>)| {
            loop {
                if let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                    let event = serde_json::from_slice(unread.drain(..=end).as_slice()).ok()?;
                    return Some((event, (response, unread)));
                }
                let frame = response.body_mut().frame().await?.ok()?;
                unread.extend_from_slice(&frame.into_data().unwrap_or_default());
            }
        }))
    }
}
