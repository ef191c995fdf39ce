//! A batch as one rkyv archive: written from borrowed buffers, validated once, then read where it lies.

use std::borrow::Cow;

use arrow_array::types::ByteArrayType;
use arrow_array::{
    Array, ArrowPrimitiveType, BinaryArray, BooleanArray, Decimal128Array, GenericByteArray, NullArray,
    PrimitiveArray,
};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use bytes::Bytes;
use rkyv::vec::ArchivedVec;
use rkyv::with::{AsOwned, AsVec, Map};
use rkyv::{Archive, Serialize, rancor};

use super::{Batch, Column, Lineage, Origins, Roots, cell};

const _: () = assert!(cfg!(target_endian = "little"), "archives are read in place, and are little-endian");

/// Memory aligned for an archive.
pub type WireBuffer = rkyv::util::AlignedVec<16>;

/// Bytes that are not the archive of a batch.
#[derive(Debug, thiserror::Error)]
#[error("malformed batch: {0}")]
pub struct WireError(String);

fn malformed(cause: impl ToString) -> WireError {
    WireError(cause.to_string())
}

fn ensure(holds: bool, cause: &str) -> Result<(), WireError> {
    holds.then_some(()).ok_or_else(|| malformed(cause))
}

#[derive(Archive, Serialize)]
struct Frame<'a> {
    rows: u32,
    columns: Vec<(Option<Vec<u8>>, Cells<'a>)>,
    #[rkyv(with = Map<AsVec>)]
    times: Option<&'a [i64]>,
    source: String,
    #[rkyv(with = Map<AsVec>)]
    positions: Option<&'a [u64]>,
    #[rkyv(with = Map<AsVec>)]
    roots: Option<&'a [u64]>,
    #[rkyv(with = Map<AsVec>)]
    root_offsets: Option<&'a [u32]>,
}

#[derive(Archive, Serialize)]
enum Cells<'a> {
    Null,
    Bool(Vec<u8>),
    Int(#[rkyv(with = AsVec)] &'a [i64]),
    Float(#[rkyv(with = AsVec)] &'a [f64]),
    Decimal(#[rkyv(with = AsVec)] &'a [i128], u8, i8),
    String(Spans<'a>),
    Bytes(Spans<'a>),
    Date(#[rkyv(with = AsVec)] &'a [i32]),
    Timestamp(#[rkyv(with = AsVec)] &'a [i64]),
    Any(Spans<'a>),
}

#[derive(Archive, Serialize)]
struct Spans<'a> {
    #[rkyv(with = AsOwned)]
    offsets: Cow<'a, [i32]>,
    #[rkyv(with = AsVec)]
    bytes: &'a [u8],
}

impl<'a> Spans<'a> {
    /// Leaves out the parts of a sliced array's buffer that its rows do not use.
    fn of<T: ByteArrayType<Offset = i32>>(array: &'a GenericByteArray<T>) -> Self {
        let offsets = array.value_offsets();
        let (start, end) = (offsets[0], offsets[array.len()]);
        Self {
            offsets: if start == 0 { offsets.into() } else { offsets.iter().map(|at| at - start).collect() },
            bytes: &array.value_data()[start as usize..end as usize],
        }
    }
}

fn bits(flags: &BooleanBuffer) -> Vec<u8> {
    flags.sliced()[..flags.len().div_ceil(8)].to_vec()
}

impl Batch {
    /// The batch and its lineage as an archive.
    pub fn to_wire(&self) -> WireBuffer {
        let columns = self.columns().iter().map(|column| {
            let cells = match column {
                Column::Null(_) => Cells::Null,
                Column::Bool(array) => Cells::Bool(bits(array.values())),
                Column::Int(array) => Cells::Int(array.values()),
                Column::Float(array) => Cells::Float(array.values()),
                Column::Decimal(array) => Cells::Decimal(array.values(), array.precision(), array.scale()),
                Column::String(array) => Cells::String(Spans::of(array)),
                Column::Bytes(array) => Cells::Bytes(Spans::of(array)),
                Column::Date(array) => Cells::Date(array.values()),
                Column::Timestamp(array) => Cells::Timestamp(array.values()),
                Column::Any(array) => Cells::Any(Spans::of(array)),
            };
            (column.as_arrow().nulls().map(|nulls| bits(nulls.inner())), cells)
        });
        let Lineage { times, origins, roots } = &self.lineage;
        let frame = Frame {
            rows: self.len() as u32,
            columns: columns.collect(),
            times: times.as_deref(),
            source: origins.as_ref().map(|origins| origins.source.to_string()).unwrap_or_default(),
            positions: origins.as_ref().map(|origins| &origins.positions[..]),
            roots: roots.as_ref().map(|roots| &roots.all[..]),
            root_offsets: roots.as_ref().and_then(|roots| roots.offsets.as_deref()),
        };
        let buffer = WireBuffer::with_capacity(self.size() + 96 * self.columns().len() + 256);
        rkyv::api::high::to_bytes_in::<_, rancor::Error>(&frame, buffer).expect("a batch is under 2 GiB")
    }

    /// Validates an archive. The batch's columns point into `buffer`.
    pub fn from_wire(buffer: WireBuffer) -> Result<Self, WireError> {
        let bytes = Bytes::from_owner(buffer);
        let frame = rkyv::access::<ArchivedFrame<'_>, rancor::Error>(&bytes).map_err(malformed)?;
        let reader = Reader { whole: Buffer::from(bytes.clone()), rows: frame.rows.to_native() as usize };
        let columns = frame.columns.iter().map(|column| {
            let nulls = column.0.as_ref().map(|valid| reader.bits(valid)).transpose()?;
            reader.column(&column.1, nulls.map(NullBuffer::new))
        });
        let mut batch = Self::new(columns.collect::<Result<_, _>>()?, reader.rows);
        batch.lineage = reader.lineage(frame)?;
        Ok(batch)
    }
}

struct Reader {
    whole: Buffer,
    rows: usize,
}

impl Reader {
    /// Shares the memory of an archived vector, whose items have the layout of `T`.
    fn shared<A, T: ArrowNativeType>(&self, items: &ArchivedVec<A>) -> ScalarBuffer<T> {
        let start = items.as_ptr().addr() - self.whole.as_ptr().addr();
        self.whole.slice_with_length(start, size_of_val(items.as_slice())).into()
    }

    fn per_row<A, T: ArrowNativeType>(&self, items: &ArchivedVec<A>) -> Result<ScalarBuffer<T>, WireError> {
        ensure(items.len() == self.rows, "a column has the wrong length")?;
        Ok(self.shared(items))
    }

    fn bits(&self, bytes: &ArchivedVec<u8>) -> Result<BooleanBuffer, WireError> {
        ensure(bytes.len() == self.rows.div_ceil(8), "a bitmap has the wrong length")?;
        Ok(BooleanBuffer::new(self.shared::<_, u8>(bytes).into_inner(), 0, self.rows))
    }

    fn numbers<A, T: ArrowPrimitiveType>(
        &self,
        items: &ArchivedVec<A>,
        nulls: Option<NullBuffer>,
    ) -> Result<PrimitiveArray<T>, WireError> {
        Ok(PrimitiveArray::new(self.per_row(items)?, nulls))
    }

    /// rkyv accepts any numbers, and Arrow panics on offsets that fall.
    fn offsets<A, T: ArrowNativeType>(&self, offsets: &ArchivedVec<A>) -> Result<ScalarBuffer<T>, WireError> {
        let offsets: ScalarBuffer<T> = self.shared(offsets);
        let is_valid = offsets.len() == self.rows + 1 && offsets[0] == T::default() && offsets.is_sorted();
        ensure(is_valid, "offsets are out of order")?;
        Ok(offsets)
    }

    fn spans<T: ByteArrayType<Offset = i32>>(
        &self,
        spans: &ArchivedSpans<'_>,
        nulls: Option<NullBuffer>,
    ) -> Result<GenericByteArray<T>, WireError> {
        let offsets = OffsetBuffer::new(self.offsets(&spans.offsets)?);
        GenericByteArray::try_new(offsets, self.shared::<_, u8>(&spans.bytes).into_inner(), nulls)
            .map_err(malformed)
    }

    fn column(&self, cells: &ArchivedCells<'_>, nulls: Option<NullBuffer>) -> Result<Column, WireError> {
        Ok(match cells {
            ArchivedCells::Null => Column::Null(NullArray::new(self.rows)),
            ArchivedCells::Bool(flags) => Column::Bool(BooleanArray::new(self.bits(flags)?, nulls)),
            ArchivedCells::Int(items) => Column::Int(self.numbers(items, nulls)?),
            ArchivedCells::Float(items) => Column::Float(self.numbers(items, nulls)?),
            ArchivedCells::Decimal(items, precision, scale) => {
                ensure(*scale >= 0, "a decimal's scale is negative")?;
                let array: Decimal128Array = self.numbers(items, nulls)?;
                Column::Decimal(array.with_precision_and_scale(*precision, *scale).map_err(malformed)?)
            }
            ArchivedCells::String(spans) => Column::String(self.spans(spans, nulls)?),
            ArchivedCells::Bytes(spans) => Column::Bytes(self.spans(spans, nulls)?),
            ArchivedCells::Date(items) => Column::Date(self.numbers(items, nulls)?),
            ArchivedCells::Timestamp(items) => Column::Timestamp(self.numbers(items, nulls)?),
            ArchivedCells::Any(spans) => {
                let array: BinaryArray = self.spans(spans, nulls)?;
                let is_cell = |bytes| matches!(cell::decode(bytes), Some((_, [])));
                ensure(array.iter().flatten().all(is_cell), "a value does not decode")?;
                Column::Any(array)
            }
        })
    }

    fn lineage(&self, frame: &ArchivedFrame<'_>) -> Result<Lineage, WireError> {
        let roots = match (frame.roots.as_ref(), frame.root_offsets.as_ref()) {
            (None, _) => None,
            (Some(all), None) => Some(Roots { all: self.per_row(all)?, offsets: None }),
            (Some(all), Some(offsets)) => {
                let offsets: ScalarBuffer<u32> = self.offsets(offsets)?;
                ensure(offsets[self.rows] as usize == all.len(), "roots and their offsets disagree")?;
                Some(Roots { all: self.shared(all), offsets: Some(offsets) })
            }
        };
        let positions = frame.positions.as_ref().map(|positions| self.per_row(positions)).transpose()?;
        Ok(Lineage {
            times: frame.times.as_ref().map(|times| self.per_row(times)).transpose()?,
            origins: positions.map(|positions| Origins { source: frame.source.as_str().into(), positions }),
            roots,
        })
    }
}
