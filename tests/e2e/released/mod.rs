//! The last release against today: what it stored opens, and its programs still work.
