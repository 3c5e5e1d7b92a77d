// The journal's records as the tables that other destinations keep them in.
import { rootTableName, type StoredTable } from '@millrace/core';
import { RECORD_COLUMNS, type RecordTableName } from '../sql/records.js';
import type { Attached } from './attached.js';
import { findLoads } from './history.js';
import type { Ledger, View } from './ledger.js';
import type { PipelineRecords, Records } from './records.js';
import { entriesOf } from './seen.js';

type RecordRow = Record<string, string | number | null>;

export const RECORD_TABLES: readonly StoredTable[] = Object.entries(RECORD_COLUMNS).map(([table, types]) => ({
  name: table,
  columns: Object.entries(types).map(([name, type]) => ({ name, type })),
}));

type RowsOf<From> = (from: From, attached: Attached) => Promise<RecordRow[]>;

const ofEachPipeline =
  (rowsOf: RowsOf<PipelineRecords>): RowsOf<Records> =>
  async ({ pipelines }, attached) =>
    (await Promise.all(pipelines.map((pipeline) => rowsOf(pipeline, attached)))).flat();

const ROWS: Readonly<Record<RecordTableName, RowsOf<Records & Pick<View, 'formatVersion'>>>> = {
  _mr_format: async ({ formatVersion }) => [{ version: formatVersion }],
  _mr_schemas: async ({ schemas }) =>
    schemas.map((schema) => ({ table_name: rootTableName(schema), schema: JSON.stringify(schema) })),
  _mr_state: ofEachPipeline(async ({ name, states }) =>
    states.map(({ source, resource, loadId, state }) => ({ pipeline: name, source, resource, load_id: loadId, state })),
  ),
  _mr_seen: ofEachPipeline(async ({ name, states }, attached) => {
    const rows = states.map(async ({ source, resource, seen }) =>
      (await entriesOf(seen, attached)).map(([scope, hash]) => ({ pipeline: name, source, resource, scope, hash })),
    );
    return (await Promise.all(rows)).flat();
  }),
  _mr_loads: ofEachPipeline(async ({ name, history }, attached) =>
    (await findLoads(history, { limit: Infinity }, attached))
      .reverse()
      .map(({ loadId, source, resource, idempotencyKey = null, committedAt, tables }) => ({
        load_id: loadId,
        pipeline: name,
        source,
        resource,
        idempotency_key: idempotencyKey,
        committed_at: committedAt.toISOString(),
        tables: JSON.stringify(tables),
      })),
  ),
};

export async function readRecordTables(
  ledger: Ledger,
  names: readonly string[] = Object.keys(ROWS),
): Promise<Record<string, RecordRow[]>> {
  const wanted = Object.entries(ROWS).filter(([name]) => names.includes(name));
  const view = wanted.length > 0 ? await ledger.refresh() : undefined;
  if (!view?.head) return {};
  const { formatVersion } = view;
  return ledger.reading(view, async (records) =>
    Object.fromEntries(
      await Promise.all(
        wanted.map(
          async ([name, rowsOf]) => [name, await rowsOf({ ...records, formatVersion }, ledger.attached)] as const,
        ),
      ),
    ),
  );
}
