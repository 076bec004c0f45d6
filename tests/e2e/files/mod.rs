//! What headers, options and paths mean on the file routes.

mod home;
