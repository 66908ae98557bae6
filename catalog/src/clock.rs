//! The clock that leases, records and snapshots go by.

/// Returns the milliseconds since 1970.
pub(crate) fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}
