//! The scratch in which a call packs its rows: for all of them, or under a cap for a piece at a time.

use std::ops::Range;

use hashaccel_core::meter::is_refusal;
use hashaccel_core::op::{self, Column, Pack, Unpack};
use hashaccel_core::{Address, Result};
use smallvec::SmallVec;

use super::batch::{padded, scratch_bytes};
use crate::Stream;
use crate::device::driver::Allocation;
use crate::fork::MutexGuard;
use crate::stream::{Loan, Packing};

/// A cap cuts pieces no smaller than this.
pub const LEAST_ROWS: u64 = 256;

/// Where each piece costs a pass over everything, it cuts no more than this many.
pub const MOST_COSTLY_PIECES: u64 = 64;

/// What a window starts with of a cap. The rest is for the backend.
pub fn share_of(cap: u64) -> u64 {
    (cap / 2) & !63
}

/// Where an array with an element per row is.
#[derive(Clone, Copy)]
pub enum Lane {
    /// All of it is at this address, with elements of so many bytes. Zero if it is absent.
    Whole(Address, u64),
    /// A piece of it is in the window, after so many other lanes.
    Window(usize),
}

impl Lane {
    pub const NONE: Self = Self::Whole(0, 0);
}

/// Keys to pack. `pack` lacks its columns and outputs.
pub struct Keys {
    pub columns: SmallVec<[Column; Pack::MAX_COLUMNS]>,
    pub pack: Pack,
    pub packed: Lane,
    pub complete: Lane,
}

/// The caller's array whose elements of `bytes` are padded in a lane.
#[derive(Clone, Copy)]
pub struct Padded {
    pub address: Address,
    pub bytes: u64,
    pub lane: Lane,
}

/// A call first adds its lanes, then [opens](Self::open) the window, and then works in it.
pub struct Window<'a> {
    stream: &'a Stream,
    /// The batch's rows, and those of a piece.
    pub rows: u64,
    size: u64,
    /// It is cut into no more pieces than this.
    pub most_pieces: u64,
    /// The bytes of a row in each lane.
    widths: SmallVec<[u64; 4]>,
    pub keys: Option<Keys>,
    pub values: Option<Padded>,
    pub outputs: SmallVec<[Padded; 2]>,
    reserved: Option<MutexGuard<'a, Packing>>,
    /// An allocation for each lane, since a device may limit the size of one.
    own: Option<(SmallVec<[Allocation; 4]>, Loan<'a>)>,
    is_recording: bool,
    /// Where each lane is, once it has memory.
    starts: SmallVec<[Address; 4]>,
}

impl<'a> Window<'a> {
    pub fn new(stream: &'a Stream, rows: u64) -> Self {
        Self {
            stream,
            rows,
            size: rows,
            most_pieces: u64::MAX,
            widths: SmallVec::new(),
            keys: None,
            values: None,
            outputs: SmallVec::new(),
            reserved: None,
            own: None,
            is_recording: false,
            starts: SmallVec::new(),
        }
    }

    /// A new lane, of `width` bytes a row.
    pub fn lane(&mut self, width: u64) -> Lane {
        self.widths.push(width);
        Lane::Window(self.widths.len() - 1)
    }

    /// A new lane for the caller's array.
    pub fn padded(&mut self, address: Address, bytes: u64) -> Padded {
        Padded { address, bytes, lane: self.lane(padded(bytes)) }
    }

    /// Takes the stream's reserved memory, which is locked before a table is.
    pub fn lock(&mut self) {
        self.reserved.get_or_insert_with(|| self.stream.packing());
    }

    /// Locks it if it has lanes, and chooses a first size.
    pub fn open(&mut self, is_recording: impl FnOnce() -> Result<bool>) -> Result<()> {
        self.size = self.rows;
        if self.widths.is_empty() || self.rows == 0 {
            return Ok(());
        }
        self.is_recording = is_recording()?;
        self.lock();
        if self.bytes()? <= self.reserved_bytes() {
            return Ok(());
        }
        let Some(cap) = self.stream.scratch_cap()? else {
            // Other threads' calls need not wait for one that has no use for it.
            self.reserved = None;
            return Ok(());
        };
        let mut share = share_of(cap);
        if self.is_recording {
            // Recorded work never gives memory back, so all such calls use one small reservation.
            let wanted = self.bytes()?.next_power_of_two().min((cap / 8) & !63);
            let wanted = wanted.max(self.bytes_for(self.least())?);
            (self.reserved, share) = (None, 0);
            self.stream
                .reserve_packing(wanted)
                .or_else(|e| if is_refusal(&e) { Ok(()) } else { Err(e) })?;
            self.lock();
        }
        let reserved = self.reserved_bytes();
        self.reserved.take_if(|_| reserved == 0);
        while self.bytes()? > reserved.max(share) && self.halve() {}
        Ok(())
    }

    /// Runs `work` with ever smaller pieces, until the cap allows it. Work that is refused must be
    /// safe to repeat.
    pub fn fit<T>(&mut self, mut work: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        loop {
            match self.find_memory().and_then(|()| work(self)) {
                Err(error) if is_refusal(&error) && self.halve() => {}
                done => return done,
            }
        }
    }

    /// Runs `work` on each piece in turn, between its packing and its unpacking.
    pub fn each(&mut self, mut work: impl FnMut(&Piece<'_>) -> Result<()>) -> Result<()> {
        self.fit(|window| window.pieces().try_for_each(|piece| piece.run(&mut work)))
    }

    /// Has `work` submit the whole batch in one operation, so that a failure takes all of it back.
    /// If it is in pieces, the backend packs them, and an output is an erase's values.
    pub fn at_once(
        &mut self,
        mut work: impl FnMut(&Piece<'_>, op::Window) -> Result<()>,
    ) -> Result<()> {
        self.fit(|window| {
            let (whole, mut op) = (window.piece(0..window.rows), bytemuck::Zeroable::zeroed());
            if window.is_whole() {
                return whole.run(|whole| work(whole, op));
            }
            op.rows = window.size;
            if let Some(Keys { columns, pack, .. }) = &window.keys {
                (op.columns, op.column_count) = (columns.as_ptr() as u64, columns.len() as u32);
                op.null_bits = pack.null_bits;
            }
            if let Some(values) = window.values.iter().chain(&window.outputs).next() {
                (op.values, op.value_bytes) = (values.address, values.bytes);
            }
            work(&whole, op)
        })
    }

    /// Whether it has never been cut, so that its lanes hold what was last put there.
    pub fn is_whole(&self) -> bool {
        self.size == self.rows
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let firsts = (0..self.rows).step_by(self.size.max(1) as usize);
        firsts.map(|first| self.piece(first..self.rows.min(first + self.size)))
    }

    fn piece(&self, rows: Range<u64>) -> Piece<'_> {
        Piece { window: self, first: rows.start, rows: rows.end - rows.start }
    }

    fn bytes_for(&self, rows: u64) -> Result<u64> {
        self.widths.iter().map(|&width| scratch_bytes(rows, width)).sum()
    }

    fn bytes(&self) -> Result<u64> {
        self.bytes_for(self.size)
    }

    /// The rows of the smallest pieces.
    fn least(&self) -> u64 {
        self.rows.div_ceil(self.most_pieces).max(LEAST_ROWS).min(self.rows)
    }

    fn reserved_bytes(&self) -> u64 {
        let memory = self.reserved.as_ref().and_then(|reserved| reserved.memory.as_ref());
        memory.map_or(0, |memory| memory.bytes)
    }

    /// Says whether the pieces could get smaller. Memory that recorded work may use stays.
    fn halve(&mut self) -> bool {
        let size = self.size.div_ceil(2).max(self.least());
        if size >= self.size {
            return false;
        }
        self.size = size;
        if !self.is_recording {
            (self.starts, self.own) = (SmallVec::new(), None);
        }
        true
    }

    fn find_memory(&mut self) -> Result<()> {
        let bytes = self.bytes()?;
        if bytes == 0 || !self.starts.is_empty() {
            return Ok(());
        }
        let lanes = self.widths.iter().map(|&width| scratch_bytes(self.size, width));
        if let Some(Packing { memory: Some(memory), is_recorded, .. }) =
            self.reserved.as_deref_mut()
            && bytes <= memory.bytes
        {
            *is_recorded |= self.is_recording;
            let mut next = memory.address;
            for bytes in lanes {
                self.starts.push(next);
                next += bytes?;
            }
            return Ok(());
        }
        let mut loan = Loan::new(self.stream);
        loan.add(bytes)?;
        let allocate = |bytes: Result<u64>| Allocation::new(self.stream.driver(), bytes?);
        let memory: SmallVec<_> = lanes.map(allocate).collect::<Result<_>>()?;
        self.starts = memory.iter().map(|lane: &Allocation| lane.address).collect();
        if self.is_recording {
            memory.into_iter().for_each(|lane| self.stream.retire(lane));
            loan.keep();
        } else {
            self.own = Some((memory, loan));
        }
        Ok(())
    }
}

/// Adjacent rows of a batch.
pub struct Piece<'a> {
    window: &'a Window<'a>,
    pub first: u64,
    pub rows: u64,
}

impl Piece<'_> {
    /// Where its part of an array is.
    pub fn at(&self, lane: Lane) -> Address {
        match lane {
            Lane::Whole(0, _) => 0,
            Lane::Whole(address, width) => address + self.first * width,
            Lane::Window(number) => self.window.starts[number],
        }
    }

    /// The same for an array of flags.
    pub fn flags(&self, address: Address) -> Address {
        self.at(Lane::Whole(address, 1))
    }

    /// Runs `work` between its packing and its unpacking.
    pub fn run(&self, work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let Window { stream, keys, values, outputs, .. } = self.window;
        if let Some(Keys { columns, pack, packed, complete }) = keys {
            self.pack(
                columns,
                Pack { packed: self.at(*packed), complete: self.at(*complete), ..*pack },
            )?;
        }
        if let &Some(Padded { address, bytes, lane }) = values {
            let column = Column { address, bytes, validity: bytemuck::Zeroable::zeroed() };
            let pack =
                Pack { packed: self.at(lane), packed_bytes: padded(bytes), ..Default::default() };
            self.pack(&[column], pack)?;
        }
        work(self)?;
        outputs.iter().try_for_each(|&Padded { address, bytes, lane }| {
            let (rows, packed, out) =
                (self.rows, self.at(lane), self.at(Lane::Whole(address, bytes)));
            // SAFETY: both ends have these rows.
            unsafe { stream.submit(Unpack { rows, bytes, packed, out, ..Default::default() }) }
                .map(drop)
        })
    }

    /// Submits `pack` for its part of the batch's columns and mask.
    fn pack(&self, columns: &[Column], pack: Pack) -> Result<()> {
        let pack =
            Pack { columns: columns.as_ptr() as u64, column_count: columns.len() as u32, ..pack };
        let rows = self.first..self.first + self.rows;
        // SAFETY: the columns have the batch's rows, and the outputs have the piece's.
        unsafe { pack.piece(rows, |&pack| self.window.stream.submit(pack)) }.map(drop)
    }
}
