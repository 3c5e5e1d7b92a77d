// Applies a `.filter()` to a scan without making whole rows. The function sees only the keys that it reads, and its
// answers go into the scan's query as a bit for each row.
import { fractionForUserCode, type ReadContext, type RowsPage, type Settings, type SourceType } from '@millrace/core';
import { rowPages, type PageSize, type Scan } from './scan.js';

/** The bits are held as text several times over, so a scan may have one row for this many bytes of `memoryLimit`. */
const MEMORY_BYTES_PER_ROW = 32;

/** A function could change such a value in place, and the change would have to load. */
const MUTABLE_TYPES: readonly SourceType['type'][] = ['struct', 'list', 'json', 'binary'];

export function canFilter({ fields, rowCount }: Scan, keys: readonly string[], { memoryLimit }: Settings): boolean {
  const readsMutableValue = fields.some(({ key, type }) => keys.includes(key) && MUTABLE_TYPES.includes(type.type));
  return !readsMutableValue && rowCount * MEMORY_BYTES_PER_ROW <= memoryLimit;
}

function selectKeys(scan: Scan, keys: readonly string[]): Scan {
  const selected = [...scan.fields.entries()].filter(([, { key }]) => keys.includes(key));
  const columns = selected.map(([index], place) => `c${index} AS c${place}`);
  const sql = `SELECT ${[...columns, 'n'].join(', ')} FROM (${scan.sql})`;
  return { ...scan, fields: selected.map(([, field]) => field), sql };
}

export async function filterScan(
  scan: Scan,
  keys: readonly string[],
  test: (page: RowsPage) => Promise<readonly unknown[]>,
  size: PageSize,
  context: ReadContext,
): Promise<Scan> {
  const { unfilteredRows = scan.rowCount } = scan;
  const bits = Buffer.alloc(Math.ceil(unfilteredRows / 8));
  let rowCount = 0;
  for await (const page of rowPages(selectKeys(scan, keys), size, context, fractionForUserCode)) {
    const answers = await test(page);
    page.rowNumbers.forEach((n, index) => {
      if (!answers[index]) return;
      // DuckDB counts a byte's bits from the highest.
      bits[n >>> 3]! |= 0x80 >>> (n & 7);
      rowCount++;
    });
  }
  if (rowCount === scan.rowCount) return scan;
  const isKept = `get_bit(CAST(from_base64('${bits.toString('base64')}') AS BIT), CAST(n AS INTEGER)) = 1`;
  return { ...scan, sql: `FROM (${scan.sql}) WHERE ${isKept}`, rowCount, unfilteredRows };
}
