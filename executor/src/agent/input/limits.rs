//! How many attachments an input may have, and how large.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use towline_shared::limits::MB;
use towline_shared::units::{parse_size, show_size};
use towline_shared::{ApiError, Reason};

use crate::files::{OnPath, is_missing};

#[derive(Debug, Clone, Copy, clap::Args)]
#[group(skip)]
pub(in crate::agent) struct Limits {
    /// The most files in one input, unless .co/host.yaml says otherwise
    #[arg(
        id = "max_files_per_request",
        long = "max-files-per-request",
        default_value = "10",
        value_name = "N"
    )]
    pub(in crate::agent) files: usize,
    /// The largest file in an input, unless .co/host.yaml says otherwise
    #[arg(id = "max_file_size", long = "max-file-size", default_value = "10MB", value_parser = parse_size, value_name = "SIZE")]
    pub(in crate::agent) file_size: u64,
    /// The most images in one input
    #[arg(
        id = "max_images",
        long = "max-images",
        default_value = "10",
        value_name = "N"
    )]
    images: usize,
    /// The largest image in an input
    #[arg(id = "max_image_size", long = "max-image-size", default_value = "10MB", value_parser = parse_size, value_name = "SIZE")]
    image_size: u64,
}

/// Which of an input's two lists an attachment came in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Image,
}

/// The keys that Towline reads of ConnectOnion's host file. It has many more.
#[derive(Default, Deserialize)]
struct HostFile {
    max_files_per_request: Option<Value>,
    max_file_size: Option<Value>,
}

impl Limits {
    /// These limits with what the host file changes of them. Blocks.
    pub(super) fn with_host_file(mut self, path: &Path) -> Result<Self, ApiError> {
        let bytes = match std::fs::read(path) {
            Err(error) if is_missing(&error) => {
                return Ok(self);
            }
            read => read.on("read", path)?,
        };
        let broken = |cause: String| {
            let message = format!("{} is not valid: {cause}", path.display());
            ApiError::new(Reason::InvalidHostYaml, message)
        };
        // The two keys and their values are ASCII, whatever the encoding of the comments.
        let host = serde_saphyr::from_str::<Option<HostFile>>(&String::from_utf8_lossy(&bytes));
        // The lines around a mistake could hold a secret, and any token may ask for these limits.
        let host = host
            .map_err(|error| broken(error.without_snippet().to_string()))?
            .unwrap_or_default();
        if let Some(count) = host.max_files_per_request {
            self.files = as_written(&count).parse().map_err(|_| {
                broken("max_files_per_request: expected a whole number, 0 or more".to_owned())
            })?;
        }
        if let Some(size) = host.max_file_size {
            self.file_size = file_size(&as_written(&size))
                .map_err(|cause| broken(format!("max_file_size: {cause}")))?;
        }
        Ok(self)
    }

    pub(super) fn check_count(&self, kind: Kind, count: usize) -> Result<(), ApiError> {
        let (max, reason, noun) = match kind {
            Kind::File => (self.files, Reason::TooManyFiles, "files"),
            Kind::Image => (self.images, Reason::TooManyImages, "images"),
        };
        if count > max {
            let message = format!("Too many {noun}: {count} (max: {max})");
            return Err(ApiError::new(reason, message));
        }
        Ok(())
    }

    pub(super) fn max_size(&self, kind: Kind) -> u64 {
        match kind {
            Kind::File => self.file_size,
            Kind::Image => self.image_size,
        }
    }

    pub(super) fn check_size(&self, kind: Kind, name: &str, size: u64) -> Result<(), ApiError> {
        let max = self.max_size(kind);
        let (reason, noun) = match kind {
            Kind::File => (Reason::FileTooLarge, "File"),
            Kind::Image => (Reason::ImageTooLarge, "Image"),
        };
        if size > max {
            let (size, max) = (size as f64 / MB as f64, show_size(max));
            let message = format!("{noun} too large: {name} ({size:.1}MB, max: {max})");
            return Err(ApiError::new(reason, message));
        }
        Ok(())
    }
}

/// A number means the same in quotes.
fn as_written(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

/// A bare number is megabytes, as ConnectOnion reads it.
fn file_size(text: &str) -> Result<u64, String> {
    match text.parse::<f64>() {
        Ok(size) if size >= 0.0 => Ok((size * MB as f64) as u64),
        Ok(_) => Err("expected a number of megabytes, 0 or more".to_owned()),
        Err(_) => parse_size(text),
    }
}
