//! A call with all that it needs, in the one form that every test takes.

use std::any::Any;
use std::collections::BTreeMap;

use hashaccel::{Result, Stream};

/// What a table holds for each key's number, or what any other subject holds at each position.
pub type Entries = BTreeMap<u32, u64>;

pub struct Operation {
    pub name: String,
    /// Whether a call that is stopped half way may have changed some entries.
    pub has_entries: bool,
    pub start: Box<Start>,
}

/// Makes the subject of a call on about so many rows.
type Start = dyn Fn(&Stream, u32) -> Box<dyn Subject> + Send + Sync;

pub trait Subject {
    fn call(&mut self) -> Result<Box<dyn Answer>>;
    fn entries(&self) -> Entries;
}

pub trait Answer: Any {
    fn equals(&self, other: &dyn Answer) -> bool;
}

impl<T: PartialEq + Any> Answer for T {
    fn equals(&self, other: &dyn Answer) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }
}

struct Bound<T, A> {
    stream: Stream,
    thing: T,
    call: fn(&Stream, &mut T) -> Result<A>,
    entries: fn(&Stream, &T) -> Entries,
}

impl<T, A: Answer> Subject for Bound<T, A> {
    fn call(&mut self) -> Result<Box<dyn Answer>> {
        Ok(Box::new((self.call)(&self.stream, &mut self.thing)?))
    }

    fn entries(&self) -> Entries {
        (self.entries)(&self.stream, &self.thing)
    }
}

impl Operation {
    /// A call on something that holds entries. It may allocate only through the library.
    pub fn on<T: 'static, A: Answer>(
        name: impl Into<String>,
        make: impl Fn(&Stream, u32) -> T + Send + Sync + 'static,
        entries: fn(&Stream, &T) -> Entries,
        call: fn(&Stream, &mut T) -> Result<A>,
    ) -> Self {
        let start = move |stream: &Stream, rows| -> Box<dyn Subject> {
            Box::new(Bound { stream: stream.clone(), thing: make(stream, rows), call, entries })
        };
        Self { name: name.into(), has_entries: true, start: Box::new(start) }
    }

    /// The same under a cap on scratch, which cuts its batch so that a table grows in a later piece.
    pub fn capped(self) -> Self {
        // A float sum's launches, each of which is failed, grow as the square of its pieces.
        let row_bytes = if self.is_one_of(&["sum"]) { 16 } else { 3 };
        let start = move |stream: &Stream, rows: u32| {
            stream.set_scratch_cap(Some(14_000 + row_bytes * u64::from(rows))).unwrap();
            (self.start)(stream, rows)
        };
        Self { name: format!("capped_{}", self.name), start: Box::new(start), ..self }
    }

    /// Whether it makes one of these calls on a table.
    pub fn is_one_of(&self, calls: &[&str]) -> bool {
        self.name.rsplit_once("::").is_some_and(|(_, call)| calls.contains(&call))
    }

    /// A call that only gives an answer.
    pub fn asking<T: 'static, A: Answer>(
        name: &str,
        make: impl Fn(&Stream, u32) -> T + Send + Sync + 'static,
        call: fn(&Stream, &mut T) -> Result<A>,
    ) -> Self {
        Self { has_entries: false, ..Self::on(name, make, |_, _| Entries::new(), call) }
    }
}

pub fn is_soak() -> bool {
    std::env::var_os("HASHACCEL_SOAK").is_some()
}

/// Whether its shape is unlike the others. The slower benches leave the rest to the soak.
pub fn is_distinct(operation: &Operation) -> bool {
    !["index_8", "map_7"].iter().any(|shape| operation.name.starts_with(shape))
}

pub fn all() -> Vec<Operation> {
    [crate::tables::operations(), crate::attention::operations()].into_iter().flatten().collect()
}
