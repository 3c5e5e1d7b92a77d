// Shapes of data, each drawn from a seed, and the rows that have them.
import { createCipheriv } from 'node:crypto';

export const MIB = 2 ** 20;
export const DESTINATIONS = ['duckdb', 'files', 'postgres', 'clickhouse', 'iceberg'];

/** A draw's rows take about this share of its `memoryLimit`, which is more than any one stage may hold. */
const DATA_SHARE = 0.75;
/** Many small values cost much time, and show nothing that this many do not. */
const MAX_VALUES = 1_500_000;
const MAX_CELLS = 20_000_000;
/** A sparse row has one column in this many. */
const SPARSE_STEP = 50;
/** In uneven data, the rows from here to there, as shares of all rows, have the large values. The rest have small ones. */
const LARGE_ROWS = [0.6, 0.62];
/** PostgreSQL's own limits: 1,600 columns, and 8 KB for a row after long values have become pointers of 18 bytes. */
const POSTGRES_COLUMNS = { sparse: 1500, dense: 300 };

/** Shapes that strain one part of a load each. A name stands in for the seed. */
export const HARD_SHAPES = [
  { seed: 'huge', format: 'rows', rows: 1000, columns: 1, valueBytes: MIB },
  { seed: 'huge-tight', format: 'rows', rows: 400, columns: 1, valueBytes: MIB, memoryMiB: 256 },
  { seed: 'row-groups', format: 'parquet', rows: 250_000, columns: 1, valueBytes: 1000, memoryMiB: 512 },
  { seed: 'texts', format: 'rows', rows: 100_000, columns: 100, valueBytes: 40, memoryMiB: 512, storageMiB: 64 },
  { seed: 'sparse', format: 'rows', rows: 1000, columns: 1000, valueBytes: 8, isSparse: true, memoryMiB: 256 },
];

/** Gives a function for numbers in [0, 1). */
function seededRandom(seed) {
  const stream = keyStream(seed);
  return () => stream(4).readUInt32LE() / 2 ** 32;
}

/** Gives a function for bytes that no compression shrinks. */
function keyStream(seed) {
  const cipher = createCipheriv('aes-128-ctr', Buffer.from(String(seed).padStart(16)), Buffer.alloc(16));
  return (length) => cipher.update(Buffer.alloc(length));
}

const valuesInRow = ({ columns, isSparse }) => (isSparse ? Math.ceil(columns / SPARSE_STEP) : columns);

export const largestRowBytes = (shape) => valuesInRow(shape) * shape.valueBytes;

/** The seeds take the destinations in turn. */
export function drawShape(seed, scale = 1) {
  const random = seededRandom(seed);
  const pick = (...choices) => choices[Math.floor(random() * choices.length)];
  /** Each order of magnitude is as likely as the next. */
  const upTo = (most) => Math.round(most ** random());

  const destination = DESTINATIONS[seed % DESTINATIONS.length];
  const format = pick('rows', 'csv', 'jsonl', 'parquet');
  const memoryMiB = pick(256, 256, 320, 384, 512, 1024);
  const isSparse = pick(false, false, true);
  const maxColumns = destination === 'postgres' ? POSTGRES_COLUMNS[isSparse ? 'sparse' : 'dense'] : 2000;
  const columns = upTo(maxColumns);
  const values = valuesInRow({ columns, isSparse });
  // A few rows are over a twentieth of the limit, and may be refused.
  const valueBytes = upTo(Math.min(8 * MIB, (memoryMiB * MIB) / 12 / values));
  const isUneven = pick(false, false, false, true);

  const evenRows = Math.ceil((memoryMiB * MIB * DATA_SHARE) / (values * valueBytes));
  const wantedRows = isUneven ? evenRows / (LARGE_ROWS[1] - LARGE_ROWS[0]) : evenRows;
  const rows = Math.ceil(scale * Math.min(wantedRows, MAX_VALUES / (values + 2), MAX_CELLS / columns));
  const storageMiB = Math.max(pick(64, 128, 256), Math.ceil((16 * values * valueBytes) / MIB));
  return {
    seed,
    destination,
    format,
    rows,
    columns,
    valueBytes,
    isSparse,
    isUneven,
    isNested: format !== 'csv' && pick(false, false, true),
    isCompressible: pick(false, true),
    isMerged: pick(false, true) && destination !== 'files',
    memoryMiB,
    storageMiB: pick(undefined, storageMiB),
  };
}

export function describeShape(shape) {
  const { rows, columns, valueBytes, format, destination, memoryMiB, storageMiB } = shape;
  const traits = ['Sparse', 'Uneven', 'Nested', 'Compressible', 'Merged'].filter((trait) => shape[`is${trait}`]);
  const limits = `${memoryMiB ? `${memoryMiB}Mi` : 'the default'}${storageMiB ? ` and ${storageMiB}Mi of disk` : ''}`;
  const words = [`${rows} × ${columns} × ${valueBytes} B`, ...traits.map((trait) => trait.toLowerCase())];
  return `${words.join(', ')}: ${format} into ${destination} under ${limits}`;
}

/** The length of each of a row's values. */
function valueLength({ rows, valueBytes, isUneven }, id) {
  const isLarge = !isUneven || (id >= rows * LARGE_ROWS[0] && id < rows * LARGE_ROWS[1]);
  return isLarge ? valueBytes : Math.min(valueBytes, 8);
}

const firstColumn = ({ isSparse, columns }, id) => (isSparse ? id % Math.min(columns, SPARSE_STEP) : 0);

/** What the lengths of the column `c0` add up to. */
export function firstColumnLength(shape) {
  let length = 0;
  for (let id = 0; id < shape.rows; id++) if (firstColumn(shape, id) === 0) length += valueLength(shape, id);
  return length;
}

/** Each row has an `id`, and text in `c0`, `c1` and so on. A nested row has its text in the one item of `items`. */
export function* generateRows(shape) {
  const stream = keyStream(shape.seed);
  const names = Array.from({ length: shape.columns }, (_, column) => `c${column}`);
  const step = shape.isSparse ? SPARSE_STEP : 1;
  // Letters alone, so that no reader takes a short value for a number.
  const letters = Buffer.from('abcdeghijklmopqrsuvwxzABCDEGHIJKLMOPQRSUVWXZ');
  for (let id = 0; id < shape.rows; id++) {
    const length = valueLength(shape, id);
    const bytes = shape.isCompressible ? undefined : stream(length * valuesInRow(shape));
    for (let at = 0; bytes && at < bytes.length; at++) bytes[at] = letters[bytes[at] % letters.length];
    const values = shape.isNested ? {} : { id };
    for (let column = firstColumn(shape, id), at = 0; column < shape.columns; column += step, at += length) {
      values[names[column]] = bytes
        ? bytes.toString('latin1', at, at + length)
        : `w${id}`.padEnd(length, ' and so on').slice(0, length - 1) + 'x';
    }
    yield shape.isNested ? { id, items: [values] } : values;
  }
}
