//! YAML events in, JSON text out.
//!
//! Output is only ever appended or blanked: a member that a later one overrides is overwritten with
//! spaces, so every recorded offset stays true. Whatever an anchor or an alias copies is charged
//! to one budget of bytes and one of values, which is what stops an alias bomb.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_saphyr::granit_parser::{ErrorKind, Event, Marker, Options, Parser, ScalarStyle, StrInput, Tag};

use crate::scalar::{Plain, resolve};
use crate::{Cause, Dialect, Error, Location, MAX_BYTES};

/// Aliases may expand to this many bytes, plus [`ALIAS_FACTOR`] times the input.
const ALIAS_ALLOWANCE: usize = 16 << 20;
const ALIAS_FACTOR: usize = 4;
/// Aliases may copy this many values, plus one for every [`ALIAS_FACTOR`] bytes of input. Bytes alone
/// are no bound on memory: `{}` decodes into a toleration of a hundred.
const VALUE_ALLOWANCE: usize = 500_000;

/// How many duplicate keys are kept for reporting.
const DUPLICATES_KEPT: usize = 100;

/// Ties an offset in the JSON to the place in the YAML of a document, a key or a list's item.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    offset: u32,
    line: u32,
    column: u32,
}

impl Mark {
    /// The line and column of the last mark at or before `offset`.
    pub(crate) fn before(marks: &[Self], offset: usize) -> (usize, usize) {
        let earlier = &marks[..marks.partition_point(|mark| mark.offset as usize <= offset)];
        earlier.last().map_or((1, 1), |mark| (mark.line as usize, mark.column as usize))
    }
}

/// A key that its YAML map already had.
#[derive(Clone, Debug)]
pub struct DuplicateKey {
    /// The key, in quotes.
    pub key: String,
    /// Whether one of the two came from `<<`.
    pub merged: bool,
    pub(crate) offset: usize,
}

pub(crate) struct Output {
    pub json: String,
    pub marks: Vec<Mark>,
    pub duplicate_keys: Vec<DuplicateKey>,
}

pub(crate) fn to_json(name: &Arc<str>, text: &str, dialect: Dialect) -> Result<Output, Error> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    options.block_scalar_eof_without_line_feed = true;
    let mut transcoder = Transcoder {
        name,
        dialect,
        parser: Parser::new_from_str_with_options(text, options),
        at: Marker::new(0, 1, 0),
        json: Vec::new(),
        marks: Vec::new(),
        duplicate_keys: Vec::new(),
        anchors: HashMap::new(),
        values: 0,
        copied_values: 0,
        value_limit: VALUE_ALLOWANCE + text.len() / ALIAS_FACTOR,
        copied: 0,
        copy_limit: ALIAS_ALLOWANCE + text.len().saturating_mul(ALIAS_FACTOR),
    };
    if let Err(error) = transcoder.stream() {
        return Err(transcoder.detect_template(text, error));
    }
    let json = String::from_utf8(transcoder.json).map_err(|_| Location::file(name.clone()).error(Cause::Encoding))?;
    Ok(Output { json, marks: transcoder.marks, duplicate_keys: transcoder.duplicate_keys })
}

/// Whether what follows `{{` is Helm's, which shows even inside quotes.
fn is_helm_action(action: &str) -> bool {
    let action = action.trim_start_matches(['-', ' ', '$']);
    [".Values", ".Release", ".Chart", "include ", "template ", "tpl "].iter().any(|start| action.starts_with(start))
}

struct Transcoder<'a> {
    name: &'a Arc<str>,
    dialect: Dialect,
    parser: Parser<'a, StrInput<'a>>,
    /// Where the latest event starts.
    at: Marker,
    json: Vec<u8>,
    marks: Vec<Mark>,
    duplicate_keys: Vec<DuplicateKey>,
    anchors: HashMap<usize, Anchored>,
    /// The maps, lists and scalars written so far, copies included.
    values: usize,
    copied_values: usize,
    value_limit: usize,
    copied: usize,
    copy_limit: usize,
}

struct Anchored {
    json: Vec<u8>,
    values: usize,
}

/// One `"key":value,` of the map being written.
struct Member {
    key: Range<usize>,
    end: usize,
    merged: bool,
}

impl<'a> Transcoder<'a> {
    fn stream(&mut self) -> Result<(), Error> {
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(()),
                Event::DocumentEnd => self.json.push(b'\n'),
                event if event.is_node() => {
                    self.mark()?;
                    self.value(event)?;
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<Event<'a>, Error> {
        match self.parser.next_event() {
            None => Ok(Event::StreamEnd),
            Some(Ok((event, span))) => {
                self.at = span.start;
                Ok(event)
            }
            Some(Err(error)) => Err(self.location(error.marker()).error(match error.kind() {
                ErrorKind::RecursionLimitExceeded => Cause::TooDeep,
                _ => Cause::Yaml(error.info()),
            })),
        }
    }

    /// The parser's own nesting limits bound this recursion.
    fn value(&mut self, event: Event<'a>) -> Result<(), Error> {
        let (start, values_before, anchor) = (self.json.len(), self.values, event.anchor_id());
        self.values += 1;
        match event {
            Event::Scalar(text, style, _, tag) => self.scalar(&text, style, tag.as_deref())?,
            Event::SequenceStart(..) => self.list()?,
            Event::MappingStart(..) => self.map()?,
            Event::Alias(id) => {
                let copy = self.anchors.get(&id).ok_or_else(|| self.malformed("an alias is inside its own anchor"))?;
                self.json.extend_from_slice(&copy.json);
                self.values += copy.values - 1;
                self.copied_values += copy.values;
                self.charge(start)?;
            }
            _ => return Err(self.malformed("expected a value")),
        }
        if let Some(id) = anchor {
            self.charge(start)?;
            self.anchors
                .insert(id, Anchored { json: self.json[start..].to_vec(), values: self.values - values_before });
        }
        Ok(())
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<(), Error> {
        let ansible = self.dialect == Dialect::Ansible;
        if ansible && let Some(tag @ ("vault" | "unsafe")) = tag.map(Tag::suffix) {
            // This is how Ansible itself spells these tags in JSON.
            return self.write(&BTreeMap::from([(format!("__ansible_{tag}"), text)]));
        }
        let typed = tag.map_or(style == ScalarStyle::Plain, |tag| tag.core_suffix().is_some_and(|name| name != "str"));
        match if typed { resolve(text, self.dialect) } else { Plain::Text } {
            Plain::Null => self.write(&()),
            Plain::Bool(value) => self.write(&value),
            Plain::Integer(value) => self.write(&value),
            // `1e3` and `30.0` are good integers to Kubernetes.
            Plain::Float(value) if value.fract() == 0.0 && value.abs() < 1e18 => {
                write!(self.json, "{value}").map_err(|error| self.error(error.into()))
            }
            Plain::Float(value) if value.is_finite() => self.write(&value),
            Plain::Float(_) if !ansible => Err(self.malformed(&format!("JSON has no number {text}; put it in quotes"))),
            Plain::Float(_) | Plain::Text => self.write(&text),
        }
    }

    fn list(&mut self) -> Result<(), Error> {
        self.json.push(b'[');
        loop {
            let event = self.next()?;
            if event == Event::SequenceEnd {
                self.json.pop_if(|last| *last == b',');
                self.json.push(b']');
                return Ok(());
            }
            self.mark()?;
            self.value(event)?;
            self.json.push(b',');
        }
    }

    fn map(&mut self) -> Result<(), Error> {
        self.json.push(b'{');
        let mut members = Vec::new();
        loop {
            let event = self.next()?;
            if event == Event::MappingEnd {
                break;
            }
            self.mark()?;
            if event.scalar() == Some(("<<", ScalarStyle::Plain)) {
                self.merge(&mut members)?;
                continue;
            }
            let key = self.key(event)?;
            self.json.push(b':');
            let event = self.next()?;
            self.value(event)?;
            self.json.push(b',');
            members.push(Member { key, end: self.json.len(), merged: false });
        }
        self.blank_overridden(&mut members);
        if let Some(comma @ b',') = self.json.iter_mut().rfind(|byte| **byte != b' ') {
            *comma = b' ';
        }
        self.json.pop_if(|last| *last == b' ');
        self.json.push(b'}');
        Ok(())
    }

    fn key(&mut self, event: Event<'a>) -> Result<Range<usize>, Error> {
        let (start, marks, at) = (self.json.len(), self.marks.len(), self.at);
        self.value(event)?;
        // A key is no value of its own.
        self.values -= 1;
        match self.json.get(start) {
            Some(b'"') => {}
            // Unquoted Jinja reads as a map with a map for a key. It matters only if the variable does.
            Some(b'{' | b'[' | b'n') if self.dialect == Dialect::Ansible => {
                self.json.truncate(start);
                self.marks.truncate(marks);
                self.write(&"{{")?;
            }
            Some(b'{' | b'[' | b'n') | None => {
                self.at = at;
                return Err(self.malformed("a key must be a string, a number or a boolean"));
            }
            Some(_) => {
                self.json.insert(start, b'"');
                self.json.push(b'"');
            }
        }
        Ok(start..self.json.len())
    }

    /// Writes the members of the maps that follow `<<`. Messages about them point at the `<<`.
    fn merge(&mut self, members: &mut Vec<Member>) -> Result<(), Error> {
        type Map<'a> = BTreeMap<String, &'a RawValue>;

        let (start, marks) = (self.json.len(), self.marks.len());
        let event = self.next()?;
        self.value(event)?;
        self.marks.truncate(marks);
        let value = self.json.split_off(start);
        let maps = serde_json::from_slice(&value)
            .map(|map: Map| vec![map])
            .or_else(|_| serde_json::from_slice(&value))
            .map_err(|_| self.malformed("`<<` takes a map or a list of maps"))?;
        // The first map of a list wins, so it is written last.
        for (key, value) in maps.into_iter().rev().flatten() {
            let start = self.json.len();
            self.write(&key)?;
            let key = start..self.json.len();
            self.json.push(b':');
            self.write(&value)?;
            self.json.push(b',');
            members.push(Member { key, end: self.json.len(), merged: true });
        }
        Ok(())
    }

    /// Of the members that share a key, keeps the last.
    fn blank_overridden(&mut self, members: &mut [Member]) {
        let outranks = |member: &Member| self.dialect == Dialect::Ansible && !member.merged;
        members.sort_by_key(|member| (&self.json[member.key.clone()], outranks(member)));
        for [earlier, later] in members.array_windows() {
            if self.json[earlier.key.clone()] == self.json[later.key.clone()] {
                if self.duplicate_keys.len() < DUPLICATES_KEPT {
                    let key = String::from_utf8_lossy(&self.json[later.key.clone()]).into_owned();
                    self.duplicate_keys.push(DuplicateKey {
                        key,
                        merged: earlier.merged || later.merged,
                        offset: later.key.start,
                    });
                }
                self.json[earlier.key.start..earlier.end].fill(b' ');
            }
        }
    }

    fn write(&mut self, value: &impl serde::Serialize) -> Result<(), Error> {
        serde_json::to_writer(&mut self.json, value).map_err(|error| self.malformed(&error.to_string()))
    }

    fn mark(&mut self) -> Result<(), Error> {
        let [Ok(offset), Ok(line), Ok(column)] =
            [self.json.len(), self.at.line(), self.at.col() + 1].map(u32::try_from)
        else {
            return Err(self.error(Cause::TooLarge { limit: MAX_BYTES }));
        };
        self.marks.push(Mark { offset, line, column });
        Ok(())
    }

    /// Counts the output from `start` on as copied.
    fn charge(&mut self, start: usize) -> Result<(), Error> {
        self.copied += self.json.len() - start;
        if self.copied > self.copy_limit {
            return Err(self.error(Cause::AliasExpansion { limit: self.copy_limit }));
        }
        if self.copied_values > self.value_limit {
            return Err(self.error(Cause::AliasValues { limit: self.value_limit }));
        }
        Ok(())
    }

    /// Valid YAML may hold `{{`, as alert rules do, so only the lines that failed are searched for it.
    fn detect_template(&self, text: &str, error: Error) -> Error {
        let (Cause::Yaml(_), Dialect::Kubernetes, Some(failed)) = (&error.cause, self.dialect, error.location.line)
        else {
            return error;
        };
        let suspects =
            (1..).zip(text.lines()).take(failed.max(self.at.line())).skip(failed.min(self.at.line()).saturating_sub(1));
        for (number, line) in suspects {
            if let Some((before, after)) = line.split_once("{{")
                && !before.contains('#')
                && (!before.contains(['"', '\'']) || is_helm_action(after))
            {
                return Location::at(self.name, number, before.chars().count() + 1).error(Cause::Template);
            }
        }
        error
    }

    fn location(&self, marker: &Marker) -> Location {
        Location::at(self.name, marker.line(), marker.col() + 1)
    }

    fn error(&self, cause: Cause) -> Error {
        self.location(&self.at).error(cause)
    }

    fn malformed(&self, message: &str) -> Error {
        self.error(Cause::Yaml(message.to_owned()))
    }
}
