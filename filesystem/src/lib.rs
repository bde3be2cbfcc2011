//! Cached, version-consistent access to object storage and local files.
