//! Expiry dates as people and spreadsheets write them. A date that can be read in two ways is refused.

use jiff::Timestamp;
use jiff::civil::Date;

use super::values::parse_time;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

#[derive(Debug, thiserror::Error)]
pub enum InvalidDate {
    #[error("{0:?} is not a date such as 2027-03-01 (year, month, day) or \"1 Mar 2027\"")]
    Unknown(String),
    #[error("{text:?} could be {day_first} or {month_first}; write it as one of those (year, month, day)")]
    Ambiguous { text: String, day_first: Date, month_first: Date },
}

/// A date means its first moment, and a time without an offset is UTC.
pub fn parse_date(text: &str) -> Result<Timestamp, InvalidDate> {
    if let Ok(time) = parse_time(text) {
        return Ok(time);
    }
    let unknown = || InvalidDate::Unknown(text.into());
    let (day, clock) =
        text.rsplit_once(' ').filter(|(_, last)| last.contains(':')).unwrap_or((text, "00:00"));
    let date = match readings(day)[..] {
        [date] => date,
        [day_first, month_first] => {
            return Err(InvalidDate::Ambiguous { text: text.into(), day_first, month_first });
        }
        _ => return Err(unknown()),
    };
    let padding = if clock.find(':') == Some(1) { "0" } else { "" };
    parse_time(&format!("{date}T{padding}{clock}")).map_err(|_| unknown())
}

/// Every date that the text could mean, with the day-first reading first. The year must have four digits.
fn readings(text: &str) -> Vec<Date> {
    let text = text.to_lowercase();
    let is_separator = |c: char| c.is_whitespace() || matches!(c, '/' | '.' | '-' | ',');
    let parts: Vec<_> = text.split(is_separator).filter(|part| !part.is_empty()).collect();
    let mut dates: Vec<_> = match parts[..] {
        [year, month, day] if date(year, month, day).is_some() => {
            date(year, month, day).into_iter().collect()
        }
        [first, second, year] => {
            date(year, second, first).into_iter().chain(date(year, first, second)).collect()
        }
        _ => Vec::new(),
    };
    dates.dedup();
    dates
}

fn date(year: &str, month: &str, day: &str) -> Option<Date> {
    let year = year.parse().ok().filter(|_| year.len() == 4)?;
    let named_month = MONTHS.iter().zip(1..).find(|(name, _)| month.len() >= 3 && name.starts_with(month));
    let month = named_month.map(|(_, number)| number).or_else(|| month.parse().ok())?;
    let day = ["st", "nd", "rd", "th"].iter().find_map(|ending| day.strip_suffix(ending)).unwrap_or(day);
    Date::new(year, month, day.parse().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_with_one_reading_is_read() {
        for (text, expected) in [
            ("2027/03/01", "2027-03-01T00:00:00Z"),
            ("2027.3.1", "2027-03-01T00:00:00Z"),
            ("1 Mar 2027", "2027-03-01T00:00:00Z"),
            ("01-MAR-2027", "2027-03-01T00:00:00Z"),
            ("March 1st, 2027", "2027-03-01T00:00:00Z"),
            ("25/03/2027", "2027-03-25T00:00:00Z"),
            ("3/25/2027 9:30", "2027-03-25T09:30:00Z"),
            ("03/03/2027", "2027-03-03T00:00:00Z"),
            ("2027/03/01 18:00:00+01:00", "2027-03-01T17:00:00Z"),
        ] {
            assert_eq!(parse_date(text).unwrap().to_string(), expected, "{text}");
        }
    }

    #[test]
    fn a_date_with_two_readings_or_none_is_refused() {
        let fault = parse_date("01/02/2027").unwrap_err().to_string();
        assert!(fault.contains("2027-02-01 or 2027-01-02"), "{fault}");
        for text in ["1 Mar 27", "27/03/01", "2027/25/03", "30 Feb 2027", "Mar 2027", "1 Ju 2027", "46447"] {
            assert!(matches!(parse_date(text), Err(InvalidDate::Unknown(_))), "{text}");
        }
    }
}
