//! `POST` and `PUT /files/upload`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use data_url::forgiving_base64;
use headers::{HeaderMapExt, IfUnmodifiedSince};
use http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, Uri};
use towline_shared::api::Mode;
use towline_shared::api::files::{UPLOAD, UPLOAD_FORM, Upload};
use towline_shared::limits::{MAX_HEAD_SIZE, UPLOAD_FRAMING};
use towline_shared::{ApiError, EntityTags, Reason, parse_flag};

use super::content;
use crate::files::digest::{Algorithm, Digest};
use crate::files::upload::{self, Committed, Content};
use crate::files::{AbsolutePath, CommitOptions, Settings};
use crate::multipart::{self, Form};
use crate::users::User;

/// Those of RFC 9530, and the older one of RFC 3230. With no coding and no range, all three are
/// digests of the body.
const DIGEST_HEADERS: [&str; 3] = ["content-digest", "repr-digest", "digest"];

/// The bytes are the body.
pub(super) async fn raw(
    State(settings): State<Arc<Settings>>,
    user: User,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    let query = UPLOAD.query(&uri)?;
    let path = AbsolutePath::resolve(&query.path.0, &user).await?;
    let options = commit_options(&query, &headers)?;
    let Committed { written, etag } =
        upload::upload(&settings, path, options, content::of(body)).await?;
    Ok(([(ETAG, etag)], UPLOAD.respond(written)).into_response())
}

/// The fields `path`, `mode`, `sha256`, `in_place` and `file`. Nothing is committed before the
/// closing boundary.
pub(super) async fn form(
    State(settings): State<Arc<Settings>>,
    user: User,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    const MAX_FIELD: u64 = MAX_HEAD_SIZE as u64;
    let query = UPLOAD_FORM.query(&uri)?;
    let mut options = commit_options(&query, &headers)?;
    if !options.other_digests.is_empty() {
        return Err(ApiError::invalid_parameter(
            "a digest header would cover the form's framing; give the file's digest as sha256",
        ));
    }
    let limit = settings.max_upload_size.saturating_add(UPLOAD_FRAMING);
    let mut form = Form::new(&headers, body, limit)?;
    let mut path = match query.path {
        Some(text) => Some(AbsolutePath::resolve(&text.0, &user).await?),
        None => None,
    };
    let mut received = None;
    while let Some(part) = form.next().await? {
        match part.name() {
            name @ ("path" | "file") if received.is_some() => {
                return Err(multipart::invalid(format_args!(
                    "the field {name} follows a file; send one path and then one file"
                )));
            }
            "path" => {
                path = Some(AbsolutePath::resolve(&part.text(MAX_FIELD).await?, &user).await?)
            }
            "mode" => options.mode = Mode::parse(&part.text(MAX_FIELD).await?)?.or(options.mode),
            "sha256" => {
                options.sha256 =
                    Digest::parse_sha256(&part.text(MAX_FIELD).await?)?.or(options.sha256)
            }
            "in_place" => match &*part.text(MAX_FIELD).await? {
                "" => {}
                text => options.in_place = parse_flag("in_place", text)?,
            },
            "user" => {
                return Err(multipart::invalid("user goes in the query, not in a field"));
            }
            "file" => {
                let path = path.take().ok_or_else(|| {
                    ApiError::new(Reason::InvalidPath, "the field path must come before file")
                })?;
                let content = Content {
                    chunks: part,
                    declared_size: 0,
                };
                received = Some(upload::receive(&settings, path, options.clone(), content).await?);
            }
            _ => drop(part.skip().await?),
        }
    }
    let received = received.ok_or_else(multipart::missing_file)?;
    let Committed { written, etag } = received.commit(options).await?;
    Ok(([(ETAG, etag)], UPLOAD_FORM.respond(written)).into_response())
}

fn commit_options<P>(query: &Upload<P>, headers: &HeaderMap) -> Result<CommitOptions, ApiError> {
    let given = DIGEST_HEADERS
        .into_iter()
        .filter(|&name| headers.contains_key(name));
    Ok(CommitOptions {
        mode: Mode::parse(query.mode.as_ref().map_or("", |text| &text.0))?,
        sha256: Digest::parse_sha256(query.sha256.as_deref().unwrap_or_default())?,
        other_digests: given
            .map(|name| digest(headers, name))
            .collect::<Result<_, _>>()?,
        in_place: query.in_place,
        if_match: EntityTags::of(headers, IF_MATCH),
        if_none_match: EntityTags::of(headers, IF_NONE_MATCH),
        if_unmodified_since: headers.typed_get::<IfUnmodifiedSince>().map(Into::into),
        ..CommitOptions::default()
    })
}

/// The header must offer an algorithm that is known here. Others beside it are not needed.
fn digest(headers: &HeaderMap, name: &str) -> Result<Digest, ApiError> {
    let lists = headers.get_all(name).into_iter();
    let mut members = lists.flat_map(|list| list.to_str().unwrap_or_default().split(','));
    let known = members.find_map(|member| {
        let (key, value) = member.trim().split_once('=')?;
        Some((Algorithm::named(key)?, value.trim_matches(':')))
    });
    let digest = known.and_then(|(algorithm, value)| {
        let bytes = forgiving_base64::decode_to_vec(value.as_bytes()).ok()?;
        Digest::new(algorithm, bytes)
    });
    digest.ok_or_else(|| {
        ApiError::invalid_parameter(format!(
            "invalid {name}: expected sha-256=:BASE64: or sha-512=:BASE64:"
        ))
    })
}
