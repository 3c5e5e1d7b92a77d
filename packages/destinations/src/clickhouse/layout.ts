import { PipelineError, type PartitionField, type TableData, type Write } from '@millrace/core';
import type { CatalogTable } from './database.js';
import type { Server } from './server.js';
import { nameSql, namesSql, textSql, withoutQuoted } from './sql.js';

/** As the server's catalog has them: empty for none. */
export interface Layout {
  readonly partitionKey: string;
  readonly sortingKey: string;
}

export const NO_LAYOUT: Layout = { partitionKey: '', sortingKey: '' };

const KEY_SETTINGS = ['allow_nullable_key', 'allow_floating_point_partition_key'];

/** The server stores a key without the quotes that keep these from being values. */
const LITERAL = /^(nan|inf|infinity|true|false)$/i;

/** `toStartOfHour` and its like wrap around outside 1970 to 2106. These do not. */
function partitionSql({ column, transform, buckets }: PartitionField): string {
  const name = nameSql(column);
  switch (transform) {
    case 'identity':
      return name;
    case 'year':
      return `toYear(${name})`;
    case 'month':
      return `toYYYYMM(${name})`;
    case 'day':
      return `toYYYYMMDD(${name})`;
    case 'hour':
      return `intDiv(toYYYYMMDDhhmmss(${name}), 10000)`;
    case 'bucket':
      return `cityHash64(${name}) % ${buckets}`;
  }
}

function wantedLayout({ partitionBy = [], clusterBy = [], primaryKey, mergeKey }: Write, table: TableData): Layout {
  // A merge finds nested rows by their root.
  if (table.parent) return { partitionKey: '', sortingKey: '_mr_root_id' };
  const literal = [...partitionBy.map(({ column }) => column), ...clusterBy].find((name) => LITERAL.test(name));
  if (literal)
    throw new PipelineError(
      'INVALID_OPTION',
      `ClickHouse cannot lay "${table.name}" out by a column named "${literal}". Rename that key, or choose another.`,
    );
  const fields = partitionBy.map(partitionSql).join(', ');
  const order = [clusterBy, primaryKey, mergeKey].find((key) => key.length > 0) ?? [];
  const usable = order.filter((name) => !LITERAL.test(name) && table.columns.some((column) => column.name === name));
  return { partitionKey: partitionBy.length > 1 ? `(${fields})` : fields, sortingKey: namesSql(usable) };
}

/** Only the server knows how it prints an expression. */
async function isSame(server: Server, wanted: string, stored: string): Promise<boolean> {
  if (wanted.replace(/`(\w+)`/g, '$1') === stored) return true;
  if (wanted === '' || stored === '') return false;
  const [a, b] = [wanted, stored].map((key) => `formatQuerySingleLine(${textSql(`SELECT ${key}`)})`);
  return (await server.select(`SELECT 1 WHERE ${a} = ${b}`)).length > 0;
}

/** The layout that the table is to get, or `undefined` if it keeps its own. One that has rows to keep cannot change. */
export async function newLayoutOf(
  server: Server,
  write: Write,
  table: TableData,
  stored: CatalogTable | undefined,
): Promise<Layout | undefined> {
  const wanted = wantedLayout(write, table);
  if (!stored) return wanted;
  // Without a list, the load could not tell what the resource asks for.
  if (table.parent || !write.partitionBy) return undefined;
  for (const [option, key] of [
    ['partitionBy', 'partitionKey'],
    ['clusterBy', 'sortingKey'],
  ] as const) {
    if (!write.truncate && !write[option]?.length) continue;
    if (await isSame(server, wanted[key], stored[key])) continue;
    if (write.truncate || stored.isEmpty) return wanted;
    const [asked, found] = [wanted[key], stored[key] || 'nothing'];
    const problem = `"${option}" asks for ${asked}, but "${table.name}" is ${key === 'sortingKey' ? 'sorted' : 'partitioned'} by ${found}, and ClickHouse cannot change that in place.`;
    throw new PipelineError(
      'INVALID_OPTION',
      `${problem} Load the table anew with refresh: true, or leave "${option}" out to keep the table as it is.`,
    );
  }
  return undefined;
}

/** What follows `ENGINE =`. The TTL and settings of `like` carry over. */
export function engineSql({ partitionKey, sortingKey }: Layout, like?: CatalogTable): string {
  const full = like?.engineFull ?? '';
  const [ttlAt, settingsAt] = [/ TTL | SETTINGS |$/, / SETTINGS |$/].map((clause) =>
    withoutQuoted(full).search(clause),
  );
  const kept = full.slice(settingsAt).replace(' SETTINGS ', '');
  const settings = [kept, ...KEY_SETTINGS.filter((name) => !kept.includes(name)).map((name) => `${name} = 1`)].filter(
    Boolean,
  );
  const order = sortingKey === '' || withoutQuoted(sortingKey).includes(',') ? `tuple(${sortingKey})` : sortingKey;
  return `MergeTree PARTITION BY ${partitionKey || 'tuple()'} ORDER BY ${order}${full.slice(ttlAt, settingsAt)} SETTINGS ${settings.join(', ')}`;
}
