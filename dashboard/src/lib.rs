//! A live dashboard, JSON API and metrics endpoint for Tensorweir jobs.
