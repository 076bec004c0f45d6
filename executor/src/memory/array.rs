//! A JSON array that may be too long to hold.

use std::io::{self, Write};

use serde::Serialize;
use towline_shared::ApiError;

use super::{Spool, Spooled};

/// It blocks. After a failure it takes nothing more, and `finish` gives the cause.
pub(crate) struct JsonArray {
    spool: io::Result<Spool>,
    json: Vec<u8>,
}

impl JsonArray {
    pub(crate) fn new() -> Self {
        Self {
            spool: Ok(Spool::new()),
            json: Vec::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.json.is_empty()
    }

    pub(crate) fn push(&mut self, item: &impl Serialize) {
        let separator = if self.is_empty() { b'[' } else { b',' };
        let Ok(spool) = &mut self.spool else { return };
        self.json.clear();
        self.json.push(separator);
        let encoded = serde_json::to_writer(&mut self.json, item).map_err(io::Error::from);
        if let Err(cause) = encoded.and_then(|()| spool.write_all(&self.json)) {
            self.spool = Err(cause);
        }
    }

    pub(crate) fn finish(self) -> Result<Spooled, ApiError> {
        let end = if self.is_empty() { "[]" } else { "]" };
        let mut spool = self.spool.map_err(Spool::failure)?;
        spool.write_all(end.as_bytes()).map_err(Spool::failure)?;
        Ok(spool.finish())
    }
}
