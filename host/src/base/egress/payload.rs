//! A request's body, in pieces that are written together and never joined.

use bytes::{Buf, Bytes};
use std::io::IoSlice;

#[derive(Clone, Default)]
pub struct Payload(pub [Bytes; 3]);

impl From<Bytes> for Payload {
    fn from(whole: Bytes) -> Self {
        Self([whole, Bytes::new(), Bytes::new()])
    }
}

impl Buf for Payload {
    fn remaining(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    fn chunk(&self) -> &[u8] {
        self.0.iter().find(|piece| !piece.is_empty()).map_or(&[], |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let pieces = self.0.iter().filter(|piece| !piece.is_empty());
        slices.iter_mut().zip(pieces).map(|(slice, piece)| *slice = IoSlice::new(piece)).count()
    }

    fn advance(&mut self, mut count: usize) {
        for piece in &mut self.0 {
            let taken = count.min(piece.len());
            piece.advance(taken);
            count -= taken;
        }
    }
}
