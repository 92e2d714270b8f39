//! Device lists, such as `cuda:1,0` and `host:4`.

use crate::error::{Error, Result};

/// The most devices that one list can name.
const MAX_DEVICES: usize = 256;
/// How much of a bad list an error repeats.
const SHOWN_CHARS: usize = 80;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::runtime) enum DeviceList {
    EveryGpu,
    Gpus(Vec<usize>),
    Hosts(usize),
}

pub(in crate::runtime) fn invalid(list: &str, reason: impl Into<String>) -> Error {
    Error::InvalidDeviceList {
        list: list.chars().take(SHOWN_CHARS).collect(),
        reason: reason.into(),
    }
}

/// Reads a list. Case and spaces do not matter, and a GPU may repeat the backend: `cuda:0,cuda:1`.
pub(in crate::runtime) fn parse(list: &str) -> Result<DeviceList> {
    let text = list.trim_start_matches('\u{feff}').trim().to_ascii_lowercase();
    let (backend, rest) = match text.split_once(':') {
        Some((backend, rest)) => (backend.trim(), Some(rest)),
        None => (text.as_str(), None),
    };
    let number = |item: &str| {
        let digits = item.trim();
        let value =
            digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()));
        let shown: String = digits.chars().take(SHOWN_CHARS).collect();
        value.ok_or_else(|| invalid(list, format!("{shown:?} is not a device number")))
    };
    let too_many = || invalid(list, format!("a list has from 1 to {MAX_DEVICES} devices"));
    match (backend, rest) {
        ("cuda", None) => Ok(DeviceList::EveryGpu),
        ("cuda", Some(rest)) if rest.split(',').count() > MAX_DEVICES => Err(too_many()),
        ("cuda", Some(rest)) => {
            let items =
                rest.split(',').map(|item| item.trim().strip_prefix("cuda:").unwrap_or(item));
            items.map(number).collect::<Result<_>>().map(DeviceList::Gpus)
        }
        ("host", None) => Ok(DeviceList::Hosts(1)),
        ("host", Some(rest)) if rest.contains(',') => {
            Err(invalid(list, "`host` takes one number, how many devices to open"))
        }
        ("host", Some(rest)) => match number(rest)? {
            count @ 1..=MAX_DEVICES => Ok(DeviceList::Hosts(count)),
            _ => Err(too_many()),
        },
        _ => Err(invalid(list, "it starts with neither `cuda` nor `host`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        for (text, list) in [
            ("cuda", DeviceList::EveryGpu),
            ("cuda:1,0", DeviceList::Gpus(vec![1, 0])),
            ("\u{feff} CUDA : 0, cuda:0\r\n", DeviceList::Gpus(vec![0, 0])),
            ("host", DeviceList::Hosts(1)),
            ("host:4", DeviceList::Hosts(4)),
        ] {
            assert_eq!(parse(text).unwrap(), list);
        }
    }

    #[test]
    fn a_bad_list_shows_the_valid_forms() {
        let long = format!("cuda:{}0", "0,".repeat(100_000));
        let bad = [
            "",
            "gpu",
            "0,1",
            "cuda:",
            "cuda:0,",
            "cuda:-1",
            "cuda:+1",
            "cuda:0;1",
            "cuda:0,host:1",
            "host:0",
            "host:1,2",
            "host:257",
            "host:99999999999999999999999",
            &long,
        ];
        for text in bad {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains("`cuda:1,0`") && message.contains("`host:4`"), "{message}");
            assert!(message.len() < 400, "{message}");
        }
    }
}
