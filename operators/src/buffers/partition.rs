//! The buffered rows of one partition, oldest first.

use std::collections::VecDeque;

use tideload_routing::PartitionKey;

use super::stored::Piece;

/// So many rows or so many bytes, whichever comes first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    pub rows: usize,
    pub bytes: usize,
}

impl Amount {
    pub(crate) const ALL: Self = Self {
        rows: usize::MAX,
        bytes: usize::MAX,
    };

    pub(crate) fn reaches(self, limit: Self) -> bool {
        self.rows >= limit.rows || self.bytes >= limit.bytes
    }

    fn add(&mut self, piece: &Piece) {
        self.rows += piece.rows as usize;
        self.bytes += piece.bytes();
    }
}

#[derive(Default)]
pub(crate) struct Partition {
    pub key: PartitionKey,
    pub(super) spilled: VecDeque<Piece>,
    pub(super) pieces: VecDeque<Piece>,
    /// How much of it is in memory.
    pub in_memory: Amount,
}

impl Partition {
    pub(crate) fn push(&mut self, piece: Piece) {
        self.in_memory.add(&piece);
        self.pieces.push_back(piece);
    }

    /// Whether [`Self::take`] would find no rows.
    pub(crate) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// The pieces that are in memory, newest first.
    pub(crate) fn newest_pieces(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().rev()
    }

    /// Takes up to `limit` of the oldest rows in memory.
    pub(crate) fn take(&mut self, limit: Amount) -> Vec<Piece> {
        let mut taken = Vec::new();
        let mut amount = Amount::default();
        while !amount.reaches(limit)
            && let Some(mut piece) = self.pieces.pop_front()
        {
            let row_bytes = (piece.stored.bytes / piece.stored.rows as usize).max(1);
            let room =
                (limit.rows - amount.rows).min((limit.bytes - amount.bytes).div_ceil(row_bytes));
            if room < piece.rows as usize {
                let front = piece.take_front(room as u32);
                self.pieces.push_front(piece);
                piece = front;
            }
            amount.add(&piece);
            taken.push(piece);
        }
        self.in_memory.rows = self.in_memory.rows.saturating_sub(amount.rows);
        self.in_memory.bytes = self.in_memory.bytes.saturating_sub(amount.bytes);
        // The shares of a piece that was cut are rounded, and may not add up.
        if self.pieces.is_empty() {
            self.in_memory.bytes = 0;
        }
        taken
    }

    /// Lets [`Self::take`] reach the spilled rows too. Do it partition by partition, in order: then each spill is
    /// read once from start to end, with one of its batches in memory at a time.
    pub(crate) fn recall(&mut self) {
        if !self.spilled.is_empty() {
            self.spilled.append(&mut self.pieces);
            self.pieces = std::mem::take(&mut self.spilled);
        }
    }
}
