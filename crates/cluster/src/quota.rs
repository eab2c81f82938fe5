//! Reads the amounts in a ResourceQuota's refusal, which the API server gives only as text.

const SUFFIXES: [(&str, f64); 15] = [
    ("n", 1e-9),
    ("u", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("Pi", 1_125_899_906_842_624.0),
    ("Ei", 1_152_921_504_606_846_976.0),
];

/// Whether deleting one pod cannot make room: the request alone is over the limit, or there are too many pods already.
pub(crate) fn is_too_small(message: &str) -> bool {
    let pods_used = amounts(message, "used: ").filter(|(resource, _)| ["pods", "count/pods"].contains(resource));
    amounts(message, "requested: ").chain(pods_used).any(|(resource, amount)| {
        amounts(message, "limited: ").any(|(limited, limit)| limited == resource && amount > limit)
    })
}

/// The list that follows `heading`, such as `pods=1,requests.cpu=500m`.
fn amounts<'a>(message: &'a str, heading: &str) -> impl Iterator<Item = (&'a str, f64)> {
    let list = message.split_once(heading).and_then(|(_, rest)| rest.split(' ').next()).unwrap_or_default();
    list.split(',').filter_map(|pair| {
        let (resource, quantity) = pair.split_once('=')?;
        let scaled = SUFFIXES.iter().find_map(|&(suffix, scale)| Some((quantity.strip_suffix(suffix)?, scale)));
        let (number, scale) = scaled.unwrap_or((quantity, 1.0));
        Some((resource, number.parse::<f64>().ok()? * scale))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_is_too_small_only_if_no_deletion_makes_room() {
        for (requested, limited, expected) in [
            ("pods=1", "pods=6", false),
            ("pods=1", "pods=1", false),
            ("pods=1", "pods=0", true),
            ("pods=1,requests.cpu=1500m", "pods=6,requests.cpu=1", true),
            ("requests.cpu=500m", "requests.cpu=2", false),
            ("limits.memory=1Gi", "limits.memory=1G", true),
            ("limits.memory=much", "limits.memory=1G", false),
        ] {
            let message = format!("exceeded quota: q, requested: {requested}, used: {limited}, limited: {limited}");
            assert_eq!(is_too_small(&message), expected, "{message}");
        }
        assert!(is_too_small("exceeded quota: q, requested: pods=1, used: pods=6, limited: pods=3"));
    }
}
