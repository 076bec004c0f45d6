//! The settings of previews.

use crate::cors::Origin;
use crate::preview_url::PreviewUrl;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Previews")]
pub(crate) struct Settings {
    /// Such as https://sandbox.example.com. Each port of each sandbox is then served at
    /// PORT-ID.sandbox.example.com, on the API's listener
    #[arg(long, value_name = "URL")]
    pub(crate) preview_url: Option<PreviewUrl>,
    /// The origins whose pages may show a private preview in a frame
    #[arg(long, value_delimiter = ',', value_name = "ORIGINS")]
    pub(crate) preview_frame_origins: Vec<Origin>,
    /// Refuse previews that need no credential, including those already made
    #[arg(long)]
    pub(crate) no_public_previews: bool,
}
