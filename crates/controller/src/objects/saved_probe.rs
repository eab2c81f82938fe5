//! A probe's result, in the form that is saved on a revision.

use berth_placement::probe::ProbeResult;
use serde::{Deserialize, Serialize};

/// The revision annotation that holds it.
pub(crate) const PROBE_ANNOTATION: &str = "berth.dev/admission";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    #[serde(flatten)]
    result: ProbeResult,
}

pub(crate) fn encode(result: &ProbeResult) -> String {
    serde_json::to_string(&Saved { version: FORMAT, result: result.clone() }).unwrap_or_default()
}

/// A damaged result, or one in a later format, is as good as none: the next probe replaces it.
pub(super) fn decode(text: &str) -> Option<ProbeResult> {
    serde_json::from_str::<Saved>(text).ok().filter(|saved| saved.version == FORMAT).map(|saved| saved.result)
}

#[cfg(test)]
mod tests {
    use berth_placement::probe::{Pin, ProbeMethod};

    use super::*;

    /// Every later release must open this text.
    const FORMAT_1: &str = concat!(
        r#"{"version":1,"adjustment":{"nodeName":"ash","nodeSelector":{"pool":"red"},"affinity":{"nodeSelectorTerms":"#,
        r#"[{"matchExpressions":[{"key":"disk","operator":"In","values":["fast"]}]}]},"tolerations":[{"key":"fence","#,
        r#""operator":"Exists"}],"droppedTolerations":[{"operator":"Exists"}]},"pin":"Hostname","source":"Anchor"}"#,
    );

    #[test]
    fn format_1_opens_whole() {
        let result = decode(FORMAT_1).unwrap();
        assert_eq!((result.pin, result.method), (Pin::Hostname, ProbeMethod::GatedPod));
        assert_eq!(encode(&result), FORMAT_1);
    }

    #[test]
    fn a_damaged_or_later_result_is_none() {
        for text in ["", "{}", "[1]", r#"{"version":2}"#, r#"{"version":1,"pin":"Glue"}"#] {
            assert_eq!(decode(text), None, "{text}");
        }
    }
}
