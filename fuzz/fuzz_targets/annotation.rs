//! Tolerations survive being written and read again, and an annotation that may be written never
//! turns out to be malformed when a pod arrives.

#![no_main]

use berth_placement::Labels;
use berth_placement::admission::{
    AnnotationKey, ClusterConfig, Namespace, Pod, Problem, Rules, Settings, parse_tolerations,
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(list) = parse_tolerations(text) {
        assert_eq!(parse_tolerations(&serde_json::to_string(&list).unwrap()), Ok(list));
    }
    let (settings, config) = (&Settings::default(), &ClusterConfig::default());
    for key in AnnotationKey::ALL.iter().filter(|key| key.is_read(settings)) {
        let namespace = &Namespace::new("orchard".into(), Labels::new(), &[(key.name, text)].into());
        let may_be_written = namespace.validate_write(None, settings).is_admitted();
        let (reservations, now) = (berth_placement::policy::Reservations::NONE, Default::default());
        for reason in (Rules { settings, config, namespace, policies: &[], reservations, now }).mutate(&mut Pod::default()).refusals {
            assert!(!(may_be_written && matches!(reason.problem, Problem::Malformed(_))));
            assert!(!reason.to_string().contains(char::is_control));
        }
    }
});
