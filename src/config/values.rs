//! Sizes, durations, dates and addresses, as people type them.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use http::{HeaderName, Method};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

use crate::policy::{Authority, Host, HostPattern, Rate, Scheme, split_url};

/// A `host` as typed: in any case, in Unicode, with a port, with `*.` in front, or as a bare URL.
pub struct TypedHost {
    pub pattern: HostPattern,
    pub port: Option<u16>,
    pub scheme: Option<Scheme>,
}

pub fn parse_host(text: &str) -> Result<TypedHost, String> {
    let (scheme, authority, rest) = split_url(text.trim())?;
    if authority.contains('@') {
        return Err("a host cannot have a user name or password".into());
    } else if !matches!(rest, "" | "/") {
        return Err(format!("give the host alone, {authority:?}; an allow entry takes its paths in `paths`"));
    }
    let (is_wildcard, name) = authority.strip_prefix("*.").map_or((false, authority), |name| (true, name));
    if name.contains('*') || name.starts_with('.') {
        return Err(format!("{text:?}: the only wildcard is a leading \"*.\", as in \"*.example.com\""));
    }
    let Authority { host, port } = match name.parse::<Ipv6Addr>() {
        Ok(address) => Authority { host: IpAddr::from(address).into(), port: None },
        Err(_) => name.parse().map_err(|fault| format!("{text:?}: {fault}"))?,
    };
    if is_wildcard && host.address().is_some() {
        return Err(format!("{text:?}: an address has no names beneath it"));
    }
    let pattern = if is_wildcard { HostPattern::Beneath(host) } else { HostPattern::Exact(host) };
    Ok(TypedHost { pattern, port, scheme })
}

/// As the log spells it.
pub fn parse_logged_host(text: &str) -> Result<String, String> {
    let host = text.parse().map(|address: IpAddr| address.into()).or_else(|_| text.parse::<Host>());
    host.map(|host| host.address().map_or(host.to_string(), |address| address.to_string()))
        .map_err(|e| e.to_string())
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = number_and_unit(text).and_then(|(number, unit)| {
        let unit = unit.strip_suffix('b').unwrap_or(&unit);
        let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000_f64), |prefix| (prefix, 1024.0));
        let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix)?;
        Some(number * base.powi(power as i32))
            .filter(|bytes| *bytes < 2e18 && (power > 0 || bytes.fract() == 0.0))
    });
    size.map(|bytes| bytes.round() as u64)
        .ok_or_else(|| format!("{text:?} is not a size such as \"10MB\", \"10 MiB\" or 4096"))
}

/// One or more numbers, each with its unit, as in `90m` or `1h 30m`. A month is a twelfth of 365 days.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = duration_terms(text).and_then(|terms| {
        terms.iter().map(|(number, unit)| Some(number * seconds_in(unit)?)).sum::<Option<f64>>()
    });
    seconds
        .filter(|seconds| (0.001..1e10).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| format!("{text:?} is not a duration such as \"30s\", \"15m\", \"12h\" or \"400d\""))
}

/// How long to keep the log. A bare `m` is refused, because reading months as minutes would delete the log.
pub fn parse_retention(text: &str) -> Result<Duration, String> {
    let terms = duration_terms(text).unwrap_or_default();
    match terms.iter().find(|(_, unit)| unit == "m") {
        Some((number, _)) => Err(format!(
            "{text:?} could mean months or minutes; write \"{number} months\" or \"{number} minutes\""
        )),
        None => parse_duration(text),
    }
}

/// Splits a duration into its numbers, each with its unit in lower case.
fn duration_terms(text: &str) -> Option<Vec<(f64, String)>> {
    let mut terms = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let unit_start = rest.find(char::is_alphabetic)?;
        let next_number = rest[unit_start..].find(|c: char| c.is_ascii_digit() || c == '.');
        let (term, after) = rest.split_at(next_number.map_or(rest.len(), |offset| unit_start + offset));
        terms.push(number_and_unit(term)?);
        rest = after;
    }
    Some(terms)
}

fn seconds_in(unit: &str) -> Option<f64> {
    const DAY: f64 = 86_400.0;
    Some(match unit {
        "ms" => 0.001,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => DAY,
        "w" | "wk" | "wks" | "week" | "weeks" => 7.0 * DAY,
        "mo" | "mos" | "month" | "months" => 365.0 * DAY / 12.0,
        "y" | "yr" | "yrs" | "year" | "years" => 365.0 * DAY,
        _ => return None,
    })
}

pub fn parse_rate(text: &str) -> Result<Rate, String> {
    let rate = text.split_once('/').and_then(|(count, per)| {
        let per = parse_duration(per.trim()).or_else(|_| parse_duration(&format!("1{per}"))).ok()?;
        Some(Rate { count: parse_count(count.trim()).ok()?, per })
    });
    rate.ok_or_else(|| format!("{text:?} is not a rate such as \"1000/s\", \"60/m\" or \"10/5s\""))
}

pub fn parse_count(text: &str) -> Result<u32, String> {
    text.parse()
        .ok()
        .filter(|count| *count > 0)
        .ok_or_else(|| format!("{text:?} is not a whole number from 1 up"))
}

/// A date means its first moment, and a time without an offset is UTC.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>()?);
    text.parse()
        .or_else(|_| in_utc())
        .map_err(|_| format!("{text:?} is not a date such as 2027-03-01 (year, month, day)"))
}

/// A time, or how long ago.
pub fn parse_moment(text: &str) -> Result<Timestamp, String> {
    let ago = parse_duration(text).ok().and_then(|ago| Timestamp::now().checked_sub(ago).ok());
    ago.map_or_else(|| parse_time(text), Ok).map_err(|fault| format!("{fault}, nor a duration such as 15m"))
}

/// The end of a span of time. It is read like [`parse_moment`], but a date alone means that day's last moment.
pub fn parse_until(text: &str) -> Result<Timestamp, String> {
    let has_no_time = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    match text.parse::<Date>() {
        Ok(date) if has_no_time => {
            Ok(Offset::UTC.to_timestamp(date.to_datetime(Time::MAX)).unwrap_or(Timestamp::MAX))
        }
        _ => parse_moment(text),
    }
}

pub fn parse_bool(text: &str) -> Result<bool, String> {
    text.to_lowercase().parse().map_err(|_| format!("{text:?} is neither true nor false"))
}

pub fn parse_port(text: &str) -> Result<u16, String> {
    text.parse()
        .ok()
        .filter(|port| *port > 0)
        .ok_or_else(|| format!("{text:?} is not a port from 1 to 65535"))
}

pub fn parse_method(text: &str) -> Result<Method, String> {
    let is_word = text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    match text.to_ascii_uppercase().parse() {
        Ok(Method::CONNECT) => {
            Err("CONNECT needs no listing: `methods` is about the requests inside it".into())
        }
        Ok(method) if is_word => Ok(method),
        _ => Err(format!("{text:?} is not a method; list them one by one, as in [\"GET\", \"POST\"]")),
    }
}

pub fn parse_header(text: &str) -> Result<HeaderName, String> {
    let name = text.parse().ok().filter(|_| !text.contains('*'));
    name.ok_or_else(|| format!("{text:?} is not a header's name, such as \"authorization\""))
}

pub fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    let address = text.replace("localhost:", "127.0.0.1:").parse();
    address.map_err(|_| format!("{text:?} is not an address and port, such as 127.0.0.1:3128 or [::1]:3128"))
}

pub fn parse_resolver(text: &str) -> Result<SocketAddr, String> {
    text.parse().map(|address| SocketAddr::new(address, 53)).or_else(|_| parse_listen(text))
}

fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retention_takes_months_and_years_but_no_bare_m() {
        for text in ["12M", "6m", "6 m", "1y 6m"] {
            assert!(parse_retention(text).unwrap_err().contains("months or minutes"), "{text}");
        }
        for text in ["12mo", "12 Months", "1y", "1 yr", "365d", "52w 1d"] {
            assert_eq!(parse_retention(text), Ok(Duration::from_hours(365 * 24)), "{text}");
        }
        assert_eq!(parse_retention("90 minutes"), parse_duration("1h30m"));
        for text in ["", "h", "1h30", "1h -5s", "2027-03-01", "2027-03-01T09:30:00Z"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_date_as_the_end_of_a_span_includes_that_day() {
        assert_eq!(parse_until("2027-03-01"), parse_time("2027-03-01T23:59:59.999999999Z"));
        assert_eq!(parse_until("2027-03-01T00:00"), parse_time("2027-03-01"));
    }
}
