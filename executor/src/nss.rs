//! Looking up hosts and users from a static binary, in somebody else's image.
//!
//! glibc loads the modules that the image's `/etc/nsswitch.conf` names. They were built for the
//! image's own libc, and can crash a static program. The two that are built in need no loading.

use std::ffi::{c_char, c_int};

#[allow(unsafe_code, reason = "no crate wraps this call")]
pub(crate) fn use_built_in_modules() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, modules: *const c_char) -> c_int;
    }
    for (database, modules) in [
        (c"hosts", c"files dns"),
        (c"passwd", c"files"),
        (c"group", c"files"),
    ] {
        // SAFETY: both strings end in NUL and last for ever, and no other thread is running yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), modules.as_ptr()) };
    }
}
