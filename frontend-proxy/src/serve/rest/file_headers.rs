//! Headers that change what a request to a file route means. Each is one of the route's
//! headers, or asks for what happens anyway, or is refused here, whatever the executor's age.

use axum::body::Body;
use headers::{ContentLength, ContentRange, HeaderMapExt, IfUnmodifiedSince};
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, IF_RANGE, IF_UNMODIFIED_SINCE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};
use http_body::Body as _;
use towline_shared::api::{RequestBody, Route};
use towline_shared::{ApiError, Reason};

use crate::sandbox::options;

const ONLY_WHOLE: &str =
    "a request writes all of its content or none; to resume, use files/uploads";
const ONLY_SHA256: &str = "give the file's digest as sha256";

pub(super) fn check(route: &Route, request: &Parts) -> Result<(), ApiError> {
    for (name, value) in &request.headers {
        if !route.takes_header(name) {
            check_one(route.body, request, name.as_str(), value)?;
        }
    }
    // Without its date, the condition that was to guard the file would be lost.
    let headers = &request.headers;
    if headers.contains_key(IF_UNMODIFIED_SINCE)
        && headers.typed_get::<IfUnmodifiedSince>().is_none()
    {
        return Err(ApiError::invalid_parameter(
            "invalid If-Unmodified-Since: expected one date such as Sun, 06 Nov 1994 08:49:37 GMT",
        ));
    }
    Ok(())
}

/// The method by which an executor knows this kind of upload: `POST` for a form, and `PUT` for a
/// body that is the content.
pub(super) fn upload_method(request: &Parts, body: &Body) -> Result<Method, ApiError> {
    let content_type = request.headers.get(CONTENT_TYPE);
    let content_type = content_type.map_or(Vec::new(), |name| name.as_bytes().to_ascii_lowercase());
    if request.method == Method::PUT {
        return match content_type.starts_with(b"multipart/form-data") {
            true => Err(ApiError::new(
                Reason::WrongContentType,
                "PUT would write the form's framing into the file; send a form with POST",
            )),
            false => Ok(Method::PUT),
        };
    }
    // A POST with neither a body nor its type is a slip, and must not empty the file.
    let is_declared = request.headers.contains_key(CONTENT_LENGTH) && !content_type.is_empty();
    let has_body = !body.is_end_stream() || is_declared;
    let has_path = options::in_query(&request.uri).any(|(name, _)| name == "path");
    let is_raw = has_body && has_path && !content_type.starts_with(b"multipart/");
    Ok(if is_raw { Method::PUT } else { Method::POST })
}

fn check_one(
    takes: RequestBody,
    request: &Parts,
    name: &str,
    value: &HeaderValue,
) -> Result<(), ApiError> {
    let is = |text: &str| value.as_bytes().eq_ignore_ascii_case(text.as_bytes());
    let message = |advice: &str| format!("this route cannot honour {name}: {value:?}; {advice}");
    let refuse = |advice| Err(ApiError::invalid_parameter(message(advice)));
    let reads = request.method.is_safe();
    match name {
        _ if value.is_empty() && !name.starts_with("if-") => Ok(()),

        "content-range" if is_whole(&request.headers) => Ok(()),
        "content-range" => refuse(ONLY_WHOLE),
        "upload-offset"
            if matches!(takes, RequestBody::Upload | RequestBody::Archive) && !is("0") =>
        {
            refuse(ONLY_WHOLE)
        }
        "range" if !reads => refuse(ONLY_WHOLE),

        // These answers have no ETag or date. So no copy of one is current, and all of it is due.
        "range" if is("bytes=0-") || request.headers.contains_key(IF_RANGE) => Ok(()),
        "if-range" | "if-modified-since" if reads => Ok(()),
        "if-none-match" if reads && !is("*") => Ok(()),
        "range" | "if-range" | "if-modified-since" => refuse("only files/download takes it"),
        "if-match" | "if-none-match" | "if-unmodified-since" => {
            refuse("only files/upload and files/download take it")
        }

        "content-encoding" if takes == RequestBody::Nothing || is("identity") => Ok(()),
        "content-encoding" if takes == RequestBody::Archive && (is("gzip") || is("x-gzip")) => {
            Ok(())
        }
        "content-encoding" => {
            let message = message("send the content as it is to be stored");
            Err(ApiError::new(Reason::UnsupportedEncoding, message)
                .with_header(ACCEPT_ENCODING, HeaderValue::from_static("identity")))
        }
        "transfer-encoding" if is("chunked") => Ok(()),
        "transfer-encoding" => refuse("only chunked is taken"),

        "content-digest" | "repr-digest" | "digest" | "content-md5" | "upload-checksum"
            if takes != RequestBody::Nothing =>
        {
            match takes {
                RequestBody::Archive => refuse("an archive is unpacked as it arrives"),
                _ => refuse(ONLY_SHA256),
            }
        }
        "trailer" => refuse("trailers are not read"),
        "upload-concat" | "upload-defer-length" => refuse("that extension of tus is not served"),

        "x-http-method-override" | "x-http-method" | "x-method-override"
            if !is(request.method.as_str()) =>
        {
            refuse("use that method itself")
        }
        "expect" if !is("100-continue") => Err(ApiError::new(
            Reason::ExpectationFailed,
            message("only 100-continue is taken"),
        )),
        _ => Ok(()),
    }
}

/// Whether `Content-Range` says that the body is all of the content, as with `curl -C -`.
fn is_whole(headers: &HeaderMap) -> bool {
    let (Some(range), Some(ContentLength(length @ 1..))) =
        (headers.typed_get::<ContentRange>(), headers.typed_get())
    else {
        return false;
    };
    range.bytes_range() == Some((0, length - 1)) && range.bytes_len() == Some(length)
}
