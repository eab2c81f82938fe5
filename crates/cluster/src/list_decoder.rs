//! Decodes a list while it arrives, so that no page is ever in memory whole.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{ApiError, Page, Version, unreadable};

/// How many bytes are gathered before they are decoded. The object that is cut off is decoded again.
const BATCH_BYTES: usize = 512 << 10;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct ListMeta {
    pub(crate) resource_version: Version,
    pub(crate) r#continue: String,
}

#[derive(Default)]
pub(crate) struct ListDecoder {
    position: Position,
    /// The list without its items. Its metadata may come before or after them.
    envelope: Vec<u8>,
    /// What has arrived and is not yet decoded.
    pending: Vec<u8>,
    /// How much the last call of [`Self::decode`] left pending.
    left_over: usize,
}

#[derive(Default, PartialEq)]
enum Position {
    #[default]
    Head,
    Items,
    Tail,
}

impl ListDecoder {
    pub(crate) fn push(&mut self, chunk: &[u8]) {
        self.pending.extend_from_slice(chunk);
    }

    /// Whether enough has arrived for decoding to be worth while. Doubling keeps a huge object linear.
    pub(crate) fn has_batch(&self) -> bool {
        self.pending.len() >= BATCH_BYTES.max(self.left_over * 2)
    }

    /// Takes out the objects that are complete.
    pub(crate) fn decode<T: DeserializeOwned>(&mut self) -> Result<Page<T>, ApiError> {
        let (mut page, mut done) = (Page::default(), 0);
        if self.position == Position::Head
            && let Some(end) = start_of_items(&self.pending)
        {
            self.envelope.extend_from_slice(&self.pending[..end]);
            (self.position, done) = (Position::Items, end);
        }
        while self.position == Position::Items {
            let rest = &self.pending[done..];
            match rest.first() {
                None => break,
                Some(b']') => self.position = Position::Tail,
                Some(b',' | b' ' | b'\t' | b'\r' | b'\n') => done += 1,
                Some(_) => {
                    if let Some((object, length)) = first(rest) {
                        page.items.push(object);
                        done += length;
                        continue;
                    }
                    let Some((IgnoredAny, length)) = first(rest) else { break };
                    match unreadable::decode(&rest[..length])? {
                        Ok(object) => page.items.push(object),
                        Err(unreadable) => page.unreadable.push(*unreadable),
                    }
                    done += length;
                }
            }
        }
        self.pending.drain(..done);
        self.left_over = self.pending.len();
        Ok(page)
    }

    /// The list's metadata, once all has been pushed and decoded. It fails if the list was cut short.
    pub(crate) fn finish(mut self) -> Result<ListMeta, ApiError> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
            /// Only there to fail on any item that was not taken out.
            #[serde(rename = "items")]
            _items: Option<[IgnoredAny; 0]>,
        }
        self.envelope.append(&mut self.pending);
        Ok(serde_json::from_slice::<Envelope>(&self.envelope)?.metadata)
    }
}

/// The offset after the bracket that opens `items`, which is the one list at the top level.
fn start_of_items(json: &[u8]) -> Option<usize> {
    let closes = |end: &usize| serde_json::from_slice::<IgnoredAny>(&[&json[..*end], b"]}"].concat()).is_ok();
    memchr::memchr_iter(b'[', json).map(|bracket| bracket + 1).find(closes)
}

/// The value that `json` starts with, and its length.
fn first<T: DeserializeOwned>(json: &[u8]) -> Option<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    Some((values.next()?.ok()?, values.byte_offset()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::list::read_names;

    const ITEMS: &str = r#""items": [
        {"metadata": {"name": "a]}"}, "spec": 1.5},
        {"metadata": {"name": "bad", "namespace": "orchard"}, "spec": "many"},
        {"metadata": {"name": "worse", "labels": 7}} , {"metadata": {"name": "é"}, "spec": -3e1}]"#;
    const METADATA: &str = r#""metadata": {"resourceVersion": "7", "continue": "x[\"items\":["}"#;

    fn read(bytes: &[u8], chunk_size: usize) -> Result<(u64, Vec<String>), ApiError> {
        read_names::<f64>(bytes, chunk_size, None)
    }

    #[test]
    fn a_list_reads_the_same_however_it_is_cut_and_no_object_hides_another() {
        for json in [format!("{{{METADATA}, {ITEMS}}}"), format!("{{{ITEMS}, {METADATA}}}\n")] {
            for size in 1..=json.len() {
                assert_eq!(read(json.as_bytes(), size), Ok((7, ["a]}", "bad?", "worse?", "é"].map(Into::into).into())));
            }
        }
        assert_eq!(read(format!(r#"{{{METADATA}, "items": null}}"#).as_bytes(), 9), Ok((7, Vec::new())));
    }

    #[test]
    fn a_list_that_breaks_off_is_never_taken_for_a_shorter_one() {
        let json = format!("{{{METADATA}, {ITEMS}}}");
        for length in 0..json.len() {
            assert!(matches!(read(&json.as_bytes()[..length], 16), Err(ApiError::Decode(_))), "{length}");
        }
    }
}
