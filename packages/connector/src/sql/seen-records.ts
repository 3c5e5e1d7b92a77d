// Reads and writes `_mr_seen`, in which a resource may have millions of rows. The table must exist.
import { pageSeenChange, type QueryParameter, type ResourceId, type SeenEntry, type StateChange } from '@millrace/core';
import type { RecordStatements } from './record-statements.js';

type SeenRow = Record<'scope' | 'hash', string>;

const FEW_SEEN_ROWS = 1000;
const SEEN_PAGE_ROWS = 4096;

const toSeenEntries = (rows: readonly SeenRow[]): SeenEntry[] => rows.map(({ scope, hash }) => [scope, hash]);

function buildQuery(statements: RecordStatements, id: ResourceId): [sql: string, parameters: QueryParameter[]] {
  const table = statements.dataset.table('_mr_seen');
  return statements.build((bind) => `SELECT scope, hash FROM ${table} WHERE ${statements.isResource(id, bind)}`);
}

export async function readSeen(statements: RecordStatements, id: ResourceId): Promise<SeenEntry[]> {
  return toSeenEntries(await statements.dataset.select<SeenRow>(...buildQuery(statements, id)));
}

export async function readSeenInPages(
  statements: RecordStatements,
  id: ResourceId,
  take: (entries: readonly SeenEntry[]) => void,
): Promise<void> {
  const { dataset } = statements;
  if (!dataset.selectInPages) return take(await readSeen(statements, id));
  const [sql, parameters] = buildQuery(statements, id);
  // Most resources have few entries, and paging takes several statements.
  const first = await dataset.select<SeenRow>(`${sql} LIMIT ${FEW_SEEN_ROWS}`, parameters);
  if (first.length < FEW_SEEN_ROWS) return take(toSeenEntries(first));
  await dataset.selectInPages<SeenRow>(sql, parameters, SEEN_PAGE_ROWS, (rows) => take(toSeenEntries(rows)));
}

export async function saveSeen(statements: RecordStatements, change: StateChange): Promise<void> {
  const { dataset, pipeline } = statements;
  const owner = [pipeline, change.source, change.resource];
  const table = dataset.table('_mr_seen');
  const { clearsAll, pages } = pageSeenChange(change);
  if (clearsAll) await statements.run((bind) => `DELETE FROM ${table} WHERE ${statements.isResource(change, bind)}`);
  for (const { clear, add } of pages) {
    if (clear.length > 0)
      await statements.run(
        (bind) => `DELETE FROM ${table}
          WHERE ${statements.isResource(change, bind)} AND ${statements.isAmong('scope', clear, bind)}`,
      );
    if (add.length > 0)
      await statements.run(
        (bind) => `INSERT INTO ${table} SELECT ${owner.map(bind).join(', ')}, scope, hash
          FROM (${dataset.dialect.listRows(bind(JSON.stringify(add)), ['scope', 'hash'])}) AS entries`,
      );
  }
}
