//! Decodes a list in protobuf while it arrives, so that no page is ever in memory whole.
//!
//! ```text
//! magic, envelope { 1: type, 2: list { 1: metadata, 2: item, 2: item, ... }, ... }
//! ```

use bytes::{Buf, BytesMut};
use prost::Message;

use super::messages::{ListMetaMessage, version};
use super::{Decoder, MAGIC, decode_or_identify};
use crate::list_decoder::ListMeta;
use crate::{ApiError, Page};

/// The keys of fields 1 and 2, where those have a length.
const FIRST_FIELD: u8 = 1 << 3 | 2;
const SECOND_FIELD: u8 = 2 << 3 | 2;

#[derive(Default)]
pub(crate) struct ListDecoder {
    position: Position,
    pending: BytesMut,
    meta: Option<ListMeta>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    Start,
    Envelope,
    /// This many bytes of the list are still to come.
    List(usize),
}

impl ListDecoder {
    pub(crate) fn push(&mut self, chunk: &[u8]) {
        self.pending.extend_from_slice(chunk);
    }

    /// Takes out the objects that are complete.
    pub(crate) fn decode<T>(&mut self, decode: Decoder<T>) -> Result<Page<T>, ApiError> {
        let mut page = Page::default();
        if self.position == Position::Start && self.pending.starts_with(MAGIC) {
            self.pending.advance(MAGIC.len());
            self.position = Position::Envelope;
        }
        while !matches!(self.position, Position::Start | Position::List(0))
            && let Some((key, header, length)) = next_field(&self.pending)
        {
            if (self.position, key) == (Position::Envelope, SECOND_FIELD) {
                self.pending.advance(header);
                self.position = Position::List(length);
                continue;
            }
            let Some(whole) = header.checked_add(length).filter(|whole| *whole <= self.pending.len()) else { break };
            let field = self.pending.split_to(whole).freeze().split_off(header);
            let Position::List(left) = self.position else { continue };
            self.position = Position::List(left.checked_sub(whole).ok_or_else(malformed)?);
            match key {
                FIRST_FIELD => {
                    let ListMetaMessage { resource_version, token } = ListMetaMessage::decode(field)?;
                    self.meta = Some(ListMeta { resource_version: version(&resource_version), r#continue: token });
                }
                SECOND_FIELD => match decode_or_identify(field, decode)? {
                    Ok(object) => page.items.push(object),
                    Err(unreadable) => page.unreadable.push(*unreadable),
                },
                _ => return Err(malformed()),
            }
        }
        Ok(page)
    }

    /// The list's metadata, once all has been pushed and decoded. It fails if the list was cut short.
    pub(crate) fn finish(self) -> Result<ListMeta, ApiError> {
        self.meta.filter(|_| self.position == Position::List(0)).ok_or_else(malformed)
    }
}

/// The key of the field that `bytes` start with, the length of its header, and that of its contents.
fn next_field(bytes: &[u8]) -> Option<(u8, usize, usize)> {
    let (&key, mut rest) = bytes.split_first()?;
    let length = prost::decode_length_delimiter(&mut rest).ok()?;
    Some((key, bytes.len() - rest.len(), length))
}

fn malformed() -> ApiError {
    ApiError::Decode("the list is malformed, or was cut short".into())
}

#[cfg(test)]
mod tests {
    use berth_placement::NodeSpec;

    use super::*;
    use crate::list::read_names;

    fn field(number: u8, contents: &[u8]) -> Vec<u8> {
        let mut field = vec![number << 3 | 2];
        prost::encode_length_delimiter(contents.len(), &mut field).unwrap();
        [field, contents.to_vec()].concat()
    }

    /// Three nodes. The second has a number in place of its taints, and the last is too long for a one-byte length.
    fn list() -> Vec<u8> {
        let node = |name: &str, spec: &[u8]| field(2, &[field(1, &field(1, name.as_bytes())), field(2, spec)].concat());
        let nodes = [node("ash", &[]), node("bad", &[5 << 3, 1]), node("elm", &field(3, &[b'x'; 200]))].concat();
        [MAGIC.to_vec(), field(1, b"kind"), field(2, &[field(1, &field(2, b"7")), nodes].concat())].concat()
    }

    fn read(bytes: &[u8], chunk_size: usize) -> Result<(u64, Vec<String>), ApiError> {
        read_names::<NodeSpec>(bytes, chunk_size, Some(crate::protobuf::FromProtobuf::decode))
    }

    #[test]
    fn a_list_reads_the_same_however_it_is_cut_and_no_object_hides_another() {
        let whole = [list(), field(3, b""), field(4, b"")].concat();
        for size in 1..=whole.len() {
            assert_eq!(read(&whole, size), Ok((7, ["ash", "bad?", "elm"].map(Into::into).into())));
        }
    }

    #[test]
    fn a_list_that_breaks_off_is_never_taken_for_a_shorter_one() {
        for length in 0..list().len() {
            assert_eq!(read(&list()[..length], 16), Err(malformed()), "{length}");
        }
    }
}
