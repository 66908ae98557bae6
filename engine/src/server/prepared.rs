//! Prepared statements. Each keeps its text, and runs as that text with literals for its parameters.

use std::collections::HashMap;

use mysql_common::constants::{ColumnFlags, ColumnType};
use mysql_common::io::ParseBuf;
use mysql_common::value::{BinValue, Value, ValueDeserializer};
use tideload_base::{Error, Result, catch_panic};
use tideload_planner::{
    Backslashes, MAX_SCRIPT_BYTES, count_parameters, quote_text, standard_text,
};

/// All that a connection's statements hold, their long data included.
const MAX_HELD_BYTES: usize = 8 * MAX_SCRIPT_BYTES;
const MAX_STATEMENTS: usize = 16_382;
/// The flags and the count of iterations, which follow the id in a request to execute.
const UNUSED_BYTES: usize = 5;
const IS_UNSIGNED: u8 = 0x80;

/// The prepared statements of one connection.
#[derive(Default)]
pub(super) struct PreparedStatements {
    by_id: HashMap<u32, Prepared>,
    last_id: u32,
}

pub(super) struct Prepared {
    text: String,
    backslashes: Backslashes,
    pub parameters: u16,
    /// Each parameter has two bytes here. A client sends them only when they change.
    types: Vec<u8>,
    /// These values were sent ahead, in pieces.
    long_data: HashMap<u16, Vec<u8>>,
    /// Sending a piece gets no answer, so its failure waits for the next execution.
    has_lost_data: bool,
}

fn malformed() -> Error {
    Error::statement("the parameters of the prepared statement do not follow the protocol")
}

/// Splits a packet about a statement into its id and the rest.
fn split_id(argument: &[u8]) -> Result<(u32, &[u8])> {
    let (id, rest) = argument.split_first_chunk().ok_or_else(malformed)?;
    Ok((u32::from_le_bytes(*id), rest))
}

impl PreparedStatements {
    fn held_bytes(&self) -> usize {
        let of_one =
            |one: &Prepared| one.text.len() + one.long_data.values().map(Vec::len).sum::<usize>();
        self.by_id.values().map(of_one).sum()
    }

    fn find(&mut self, id: u32) -> Result<&mut Prepared> {
        self.by_id
            .get_mut(&id)
            .ok_or_else(|| Error::statement(format_args!("there is no prepared statement {id}")))
    }

    /// Keeps a statement, and returns its id.
    pub(super) fn add(&mut self, statement: Prepared) -> Result<u32> {
        if self.by_id.len() >= MAX_STATEMENTS
            || self.held_bytes() + statement.text.len() > MAX_HELD_BYTES
        {
            return Err(Error::statement(
                "the connection has too many prepared statements: close some",
            ));
        }
        self.last_id = self.last_id.wrapping_add(1);
        self.by_id.insert(self.last_id, statement);
        Ok(self.last_id)
    }

    pub(super) fn close(&mut self, argument: &[u8]) {
        if let Ok((id, _)) = split_id(argument) {
            self.by_id.remove(&id);
        }
    }

    /// Forgets the values that were sent ahead.
    pub(super) fn reset(&mut self, argument: &[u8]) -> Result<()> {
        let statement = self.find(split_id(argument)?.0)?;
        statement.long_data.clear();
        statement.has_lost_data = false;
        Ok(())
    }

    /// Adds a piece to the value of a parameter.
    pub(super) fn add_long_data(&mut self, argument: &[u8]) -> Result<()> {
        let (id, rest) = split_id(argument)?;
        let (index, piece) = rest.split_first_chunk().ok_or_else(malformed)?;
        let has_room = self.held_bytes() + piece.len() <= MAX_HELD_BYTES;
        let statement = self.find(id)?;
        if has_room {
            statement
                .long_data
                .entry(u16::from_le_bytes(*index))
                .or_default()
                .extend(piece);
        } else {
            statement.has_lost_data = true;
        }
        Ok(())
    }

    /// Returns the text that a request to execute stands for.
    pub(super) fn bind(&mut self, argument: &[u8]) -> Result<String> {
        let (id, rest) = split_id(argument)?;
        let statement = self.find(id)?;
        let long_data = std::mem::take(&mut statement.long_data);
        if std::mem::take(&mut statement.has_lost_data) {
            return Err(Error::statement(
                "the parameters are longer than a statement may be. Load rows from a file",
            ));
        }
        let literals =
            statement.literals(rest.get(UNUSED_BYTES..).ok_or_else(malformed)?, long_data)?;
        standard_text(&statement.text, statement.backslashes, &literals)
    }
}

impl Prepared {
    pub(super) fn new(text: &str, backslashes: Backslashes) -> Result<Self> {
        let Ok(parameters) = u16::try_from(count_parameters(text, backslashes)?) else {
            return Err(Error::statement(format_args!(
                "a statement has at most {} parameters",
                u16::MAX
            )));
        };
        Ok(Self {
            text: text.to_owned(),
            backslashes,
            parameters,
            types: Vec::new(),
            long_data: HashMap::new(),
            has_lost_data: false,
        })
    }

    /// Returns the text with NULL for each parameter.
    pub(super) fn with_nulls(&self) -> Result<String> {
        standard_text(
            &self.text,
            self.backslashes,
            &vec!["NULL".to_owned(); self.parameters.into()],
        )
    }

    fn literals(
        &mut self,
        packet: &[u8],
        mut long_data: HashMap<u16, Vec<u8>>,
    ) -> Result<Vec<String>> {
        let count = usize::from(self.parameters);
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut rest = ParseBuf(packet);
        let nulls = rest.checked_eat(count.div_ceil(8)).ok_or_else(malformed)?;
        if rest.checked_eat_u8().ok_or_else(malformed)? == 1 {
            self.types = rest.checked_eat(2 * count).ok_or_else(malformed)?.to_vec();
        }
        if self.types.is_empty() {
            return Err(malformed());
        }
        let mut literals = Vec::new();
        for (index, kind) in self.types.chunks(2).enumerate() {
            let column_type = ColumnType::try_from(kind[0]).map_err(|_| malformed())?;
            let mut flags = ColumnFlags::empty();
            flags.set(ColumnFlags::UNSIGNED_FLAG, kind[1] & IS_UNSIGNED != 0);
            let value = if let Some(bytes) = long_data.remove(&(index as u16)) {
                Value::Bytes(bytes)
            } else if nulls[index / 8] & (1 << (index % 8)) != 0 {
                Value::NULL
            } else {
                // The parser panics at a type that no client sends.
                match catch_panic(|| {
                    rest.parse::<ValueDeserializer<BinValue>>((column_type, flags))
                }) {
                    Ok(Ok(value)) => value.0,
                    _ => return Err(malformed()),
                }
            };
            literals.push(literal(value, column_type));
        }
        Ok(literals)
    }
}

/// JavaScript sends every number as a double, even that of a LIMIT.
fn float_literal(number: f64, shortest: String) -> String {
    if !number.is_finite() {
        format!("CAST('{shortest}' AS DOUBLE)")
    } else if number.fract() == 0.0 && number.abs() < 2_f64.powi(53) && shortest != "-0.0" {
        (number as i64).to_string()
    } else if shortest.len() > f64::DIGITS as usize && !shortest.contains('e') {
        // Without an exponent it would be a decimal, and so many digits may round to another double.
        format!("{shortest}e0")
    } else {
        shortest
    }
}

fn is_decimal(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text).replacen('.', "", 1);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

/// Spells a value as SQL.
fn literal(value: Value, kind: ColumnType) -> String {
    let is_number = matches!(
        kind,
        ColumnType::MYSQL_TYPE_NEWDECIMAL | ColumnType::MYSQL_TYPE_DECIMAL
    );
    match value {
        Value::NULL => "NULL".to_owned(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => float_literal(number.into(), format!("{number:?}")),
        Value::Double(number) => float_literal(number, format!("{number:?}")),
        Value::Bytes(bytes) => match String::from_utf8(bytes) {
            Ok(text) if is_number && is_decimal(&text) => text,
            Ok(text) => quote_text(&text),
            Err(error) => {
                let digits: String = error
                    .as_bytes()
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect();
                format!("X'{digits}'")
            }
        },
        temporal @ (Value::Date(..) | Value::Time(..)) => temporal.as_sql(false),
    }
}
