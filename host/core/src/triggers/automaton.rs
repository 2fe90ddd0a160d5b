//! A regex as one finished table. A search costs one lookup for each byte, whatever the regex, and
//! allocates nothing, so a policy's pattern can run outside the sandbox.

use super::Truth;
use regex_automata::Anchored;
use regex_automata::dfa::{Automaton as _, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::primitives::StateID;
use regex_automata::util::start;
use regex_syntax::hir::Hir;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

const MOST_BUILD_BYTES: usize = 512 << 10;
/// More states than this mean Unicode classes, whose tables are huge. Those give up outside ASCII.
const MOST_UNICODE_STATES: usize = 250;
const GAVE_UP: u16 = u16::MAX - 2;
const FAILED: u16 = u16::MAX - 1;
const MATCHED: u16 = u16::MAX;

#[derive(Serialize, Deserialize)]
pub struct Automaton {
    /// The column of each byte. The one after the last stands for an end of the text.
    columns: Vec<u8>,
    end_column: usize,
    /// Each cell is the offset of a row, or an outcome. The first row gives the start, by the byte before it.
    cells: Vec<u16>,
}

impl Automaton {
    /// None if it would be too large. An anchored one matches only where its search starts.
    pub fn new(regex: &Hir, anchored: Anchored) -> Option<Self> {
        let dfa = determinized(regex, anchored)?;
        let classes = dfa.byte_classes();
        let bytes: Vec<Option<u8>> = classes.representatives(..).map(|unit| unit.as_u8()).collect();
        let mut states: Vec<StateID> = Vec::new();
        let mut rows: HashMap<StateID, usize> = HashMap::new();
        let mut cell = |state: StateID, states: &mut Vec<StateID>| match state {
            _ if dfa.is_match_state(state) => Some(MATCHED),
            _ if dfa.is_dead_state(state) => Some(FAILED),
            _ if dfa.is_quit_state(state) => Some(GAVE_UP),
            _ => {
                let row = *rows.entry(state).or_insert_with(|| {
                    states.push(state);
                    states.len()
                });
                u16::try_from(row * bytes.len()).ok().filter(|offset| *offset < GAVE_UP)
            }
        };
        let mut cells = Vec::new();
        for before in &bytes {
            let start = dfa.start_state(&start::Config::new().anchored(anchored).look_behind(*before));
            cells.push(start.map_or(Some(GAVE_UP), |state| cell(state, &mut states))?);
        }
        while let Some(&state) = states.get(cells.len() / bytes.len() - 1) {
            for byte in &bytes {
                let next = byte.map_or_else(|| dfa.next_eoi_state(state), |byte| dfa.next_state(state, byte));
                cells.push(cell(next, &mut states)?);
            }
        }
        let columns = (0..=u8::MAX).map(|byte| classes.get(byte)).collect();
        Some(Self { columns, end_column: bytes.len() - 1, cells })
    }

    pub fn table_bytes(&self) -> usize {
        self.columns.len() + size_of_val(&self.cells[..])
    }

    /// Whether a match ends within `reach` bytes of `start`. Each byte that is read uses up a step.
    pub fn search(&self, text: &str, start: usize, reach: usize, steps: &mut usize) -> Truth {
        let bytes = text.as_bytes();
        let column =
            |byte: Option<&u8>| byte.map_or(self.end_column, |byte| self.columns[usize::from(*byte)].into());
        let mut cell = self.cells[column(bytes[..start].last())];
        // A match shows only after the byte that follows it.
        let wanted = start..(bytes.len() - start).min(reach) + start + 1;
        let mut at = start;
        let end = wanted.end.min(start.saturating_add(*steps));
        while at < end && cell < GAVE_UP {
            cell = self.cells[usize::from(cell) + column(bytes.get(at))];
            at += 1;
        }
        *steps -= at - start;
        match cell {
            // Regex engines differ on an empty match inside a character.
            MATCHED if text.is_char_boundary(at - 1) => Truth::Yes,
            MATCHED | GAVE_UP => Truth::Unknown,
            FAILED => Truth::No,
            _ if at == wanted.end => Truth::No,
            _ => Truth::Unknown,
        }
    }
}

fn determinized(regex: &Hir, anchored: Anchored) -> Option<dense::DFA<Vec<u32>>> {
    let config = thompson::Config::new()
        .utf8(false)
        .which_captures(thompson::WhichCaptures::None)
        .nfa_size_limit(Some(MOST_BUILD_BYTES));
    let nfa = thompson::Compiler::new().configure(config).build_from_hir(regex).ok()?;
    let config = dense::Config::new()
        .start_kind(if anchored.is_anchored() { StartKind::Anchored } else { StartKind::Unanchored })
        .accelerate(false)
        .unicode_word_boundary(true)
        .dfa_size_limit(Some(MOST_BUILD_BYTES))
        .determinize_size_limit(Some(MOST_BUILD_BYTES));
    let not_ascii = (0x80..=u8::MAX).filter(|_| nfa.states().len() > MOST_UNICODE_STATES);
    let config = not_ascii.fold(config, |config, byte| config.quit(byte, true));
    dense::Builder::new().configure(config).build_from_nfa(&nfa).ok()
}
