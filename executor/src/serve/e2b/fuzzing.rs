//! Connect's envelopes, for `fuzz/`.

use axum::body::Body;
use axum::extract::{FromRequest, Request};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use towline_shared::api::e2b::CONNECT_STREAM;

use super::connect::{Call, Error};

/// In whatever pieces a stream arrives, its messages in their envelopes are the start of it, and
/// all of it unless it is refused.
pub async fn connect(body: &[u8]) {
    let [whole, pieced] = [read(body, usize::MAX).await, read(body, 3).await];
    assert_eq!(whole, pieced);
    let (is_accepted, envelopes) = whole;
    assert!(body.starts_with(&envelopes) && is_accepted == (envelopes == body));
}

async fn read(body: &[u8], piece: usize) -> (bool, Vec<u8>) {
    let pieces = body.chunks(piece).map(Bytes::copy_from_slice);
    let pieces = Vec::from_iter(pieces.map(std::io::Result::Ok));
    let request = Request::builder().header(CONTENT_TYPE, CONNECT_STREAM);
    let request = request.body(Body::from_stream(futures_util::stream::iter(pieces)));
    let call = Call::from_request(request.expect("it is valid"), &()).await;
    let (mut call, mut envelopes) = (call.expect("it is a stream"), Vec::new());
    (copy(&mut call, &mut envelopes).await.is_ok(), envelopes)
}

async fn copy(call: &mut Call, envelopes: &mut Vec<u8>) -> Result<(), Error> {
    while call.begin_message(1024).await? {
        let mut message = Vec::new();
        while let Some(piece) = call.piece().await? {
            message.extend_from_slice(&piece);
        }
        assert!(message.len() <= 1024);
        envelopes.push(0);
        envelopes.extend((message.len() as u32).to_be_bytes());
        envelopes.extend(message);
    }
    Ok(())
}
