// Presents the journal's records as the `_mr_` tables that SQL destinations keep them in.
import { rootTableName, type StoredTable } from '@millrace/core';
import { RECORD_COLUMNS, type RecordTableName } from '../sql/records.js';
import type { CommitLog } from './commit-log.js';
import type { JsonAttachments } from './json-attachments.js';
import { findLoads } from './load-history.js';
import type { DatasetRecords, PipelineRecords } from './records.js';
import { readSeenEntries } from './seen.js';

type RecordRow = Record<string, string | number | null>;
type ReadTable<From> = (from: From, attachments: JsonAttachments) => Promise<RecordRow[]>;

export const RECORD_TABLES: readonly StoredTable[] = Object.entries(RECORD_COLUMNS).map(([table, types]) => ({
  name: table,
  columns: Object.entries(types).map(([name, type]) => ({ name, type })),
}));

const readStates: ReadTable<PipelineRecords> = async ({ name: pipeline, states }) =>
  states.map(({ source, resource, loadId, state }) => ({ pipeline, source, resource, load_id: loadId, state }));

const readSeen: ReadTable<PipelineRecords> = async ({ name: pipeline, states }, attachments) => {
  const byResource = states.map(async ({ source, resource, seen }) => {
    const entries = await readSeenEntries(seen, attachments);
    return entries.map(([scope, hash]) => ({ pipeline, source, resource, scope, hash }));
  });
  return (await Promise.all(byResource)).flat();
};

const readLoads: ReadTable<PipelineRecords> = async ({ name: pipeline, history }, attachments) => {
  const newestFirst = await findLoads(history, { limit: Infinity }, attachments);
  return newestFirst.reverse().map((load) => ({
    load_id: load.loadId,
    pipeline,
    source: load.source,
    resource: load.resource,
    idempotency_key: load.idempotencyKey ?? null,
    committed_at: load.committedAt.toISOString(),
    tables: JSON.stringify(load.tables),
  }));
};

function forEachPipeline(read: ReadTable<PipelineRecords>): ReadTable<DatasetRecords> {
  return async ({ pipelines }, attachments) => {
    const byPipeline = await Promise.all(pipelines.map((pipeline) => read(pipeline, attachments)));
    return byPipeline.flat();
  };
}

const TABLE_READERS: Readonly<Record<RecordTableName, ReadTable<DatasetRecords & { formatVersion: number }>>> = {
  _mr_format: async ({ formatVersion }) => [{ version: formatVersion }],
  _mr_schemas: async ({ schemas }) =>
    schemas.map((schema) => ({ table_name: rootTableName(schema), schema: JSON.stringify(schema) })),
  _mr_state: forEachPipeline(readStates),
  _mr_seen: forEachPipeline(readSeen),
  _mr_loads: forEachPipeline(readLoads),
  _mr_runs: async ({ runs = [] }) => [...runs],
};

/** Does the work of `ReadRecords`. */
export async function readRecordTables(
  log: CommitLog,
  names: readonly string[] = Object.keys(TABLE_READERS),
): Promise<Record<string, RecordRow[]>> {
  const readers = Object.entries(TABLE_READERS).filter(([name]) => names.includes(name));
  if (readers.length === 0) return {};
  const snapshot = await log.refresh();
  if (snapshot.head === 0) return {};
  return log.withRecords(snapshot, async (records) => {
    const versioned = { ...records, formatVersion: snapshot.formatVersion };
    const tables = readers.map(async ([name, read]) => [name, await read(versioned, log.attachments)] as const);
    return Object.fromEntries(await Promise.all(tables));
  });
}
