//! The request headers that tell an overloaded server which requests to shed first.

use http::{HeaderMap, HeaderName, HeaderValue};
use stormbreak_core::Priority;
use stormbreak_core::internal::{COHORT_HEADER, PRIORITY_HEADER};

use super::set;

/// Every `u8` as three digits, so that sending a cohort allocates nothing.
static DIGITS: [[u8; 3]; 256] = {
    let mut table = [[0; 3]; 256];
    let mut index = 0;
    while index < table.len() {
        let number = index as u8;
        table[index] = [b'0' + number / 100, b'0' + number / 10 % 10, b'0' + number % 10];
        index += 1;
    }
    table
};

/// Writes a priority and a cohort. `Normal` and `None` write nothing, and so keep any value that
/// the request already has.
#[inline]
pub fn stamp_priority(headers: &mut HeaderMap, priority: Priority, cohort: Option<u8>) {
    if priority != Priority::Normal || cohort.is_some() {
        write(headers, priority, cohort);
    }
}

fn write(headers: &mut HeaderMap, priority: Priority, cohort: Option<u8>) {
    const PRIORITY: HeaderName = HeaderName::from_static(PRIORITY_HEADER);
    const COHORT: HeaderName = HeaderName::from_static(COHORT_HEADER);
    if priority != Priority::Normal {
        set(headers, PRIORITY, HeaderValue::from_static(priority.as_str()));
    }
    if let Some(cohort) = cohort {
        let leading_zeros = usize::from(cohort < 100) + usize::from(cohort < 10);
        let digits = str::from_utf8(&DIGITS[usize::from(cohort)][leading_zeros..]);
        set(headers, COHORT, HeaderValue::from_static(digits.unwrap_or_default()));
    }
}
