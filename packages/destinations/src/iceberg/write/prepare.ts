// Writes all the files of a write, and returns a step for each table that changes.
import type { CommitAttempt, Exportable } from '@millrace/connector';
import { rootIdColumn } from '@millrace/connector/sql/columns';
import { PipelineError, type Settings, type TableData, type Write } from '@millrace/core';
import { forEachConcurrently } from '@millrace/storage';
import type { Attempts } from '../attempts.js';
import { checkVersion, getSchema, isPrimitive } from '../format/metadata.js';
import { JOURNAL_TABLE, type IcebergTable, type Namespace } from '../namespace.js';
import { FILE, MIN_VALUE_BYTES, POSITION } from '../read/scan.js';
import { mapQueries, writeRows } from './data-files.js';
import { decide, type Decision, type DeletedRoots, type TableWrite } from './decide.js';
import { newSnapshotId, SnapshotDraft } from './draft.js';
import { adoptExportedFiles, loadTargetTable } from './exported-files.js';
import { withJob } from './job.js';
import { readLocalSql } from './local-files.js';
import { buildStep, countCommits, type CommitIntent, type CommitStep, type DeletedRows } from './step.js';
import { scanStored } from './stored-rows.js';
import { pickLayoutRules, planWriteLayout, type PlannedLayout } from './table-layout.js';

const PARALLEL_LOOKUPS = 4;

/** Refuses to add to a table that Millrace wrote but has no record of, since its cursors are lost too. */
function checkIsRecorded(write: Write, { name, metadata }: IcebergTable): void {
  const isRecorded = write.previous?.tables.some((known) => known.name === name);
  if (isRecorded || !write.schema || write.truncate || countCommits(metadata) === 0) return;
  throw new PipelineError(
    'DESTINATION_FAILED',
    `Millrace wrote the Iceberg table "${name}", but the dataset's records do not have it, so this load might ` +
      `repeat its rows. If the files of "${JOURNAL_TABLE}" were removed, restore them. ` +
      'Or load the table anew with refresh: true.',
  );
}

function checkCanRewriteRows({ name, metadata }: IcebergTable): void {
  const nested = getSchema(metadata).fields.find((field) => !isPrimitive(field));
  if (!nested) return;
  throw new PipelineError(
    'SCHEMA_CONFLICT',
    `scd2 writes a version again when it retires, and Millrace cannot write the nested column "${nested.name}" of ` +
      `the Iceberg table "${name}". Choose another "table".`,
  );
}

/** Loads the write's tables, or stages those that do not exist, and checks that they can take it. */
async function loadTables(namespace: Namespace, write: Write): Promise<{ data: TableData; table: IcebergTable }[]> {
  const loaded: { data: TableData; table: IcebergTable }[] = [];
  await forEachConcurrently(write.tables, PARALLEL_LOOKUPS, async (data, index) => {
    const target = data.exported && (await loadTargetTable(namespace, data.exported.target));
    loaded[index] = { data, table: target ?? (await namespace.loadOrStage(data.name)) };
  });
  for (const [index, { table }] of loaded.entries()) {
    checkVersion(table.name, table.metadata);
    checkIsRecorded(write, table);
    if (write.disposition === 'scd2' && index === 0) checkCanRewriteRows(table);
  }
  return loaded;
}

function selectNewRows(data: TableData, { skipped, versionTime, validity }: Decision): Exportable {
  if (validity && !data.parent) {
    const join = `JOIN ${readLocalSql(validity.path)} ON _mr_version_id = _mr_id`;
    return mapQueries(data, (query) => `SELECT * EXCLUDE (_mr_version_id) FROM (${query}) ${join}`);
  }
  const hasVersions = versionTime !== undefined && !data.parent;
  const times = hasVersions ? `, ${versionTime} AS _mr_valid_from, CAST(NULL AS TIMESTAMPTZ) AS _mr_valid_to` : '';
  const filter = skipped
    ? ` WHERE ${rootIdColumn(data)} NOT IN (SELECT _mr_id FROM ${readLocalSql(skipped.path)})`
    : '';
  return mapQueries(data, (query) => `SELECT *${times} FROM (${query})${filter}`);
}

/** Iceberg cannot update a row. So the versions that retire have been deleted, and are written again with their end. */
function writeRetired({ data, draft }: TableWrite, retired: DeletedRoots, versionTime: string): Promise<void> {
  const { path, files, rowCount } = retired;
  const fields = getSchema(draft.metadata).fields.filter(isPrimitive);
  // The load may have no rows to judge their size by, so the stored files count too.
  const storedRowBytes = Math.max(...files.map(({ bytes, rows }) => Math.ceil(bytes / rows)));
  const stored: Exportable = {
    rowCount,
    rowBytes: Math.max(data.rowBytes, MIN_VALUE_BYTES * fields.length + storedRowBytes),
    columnCount: fields.length,
    queries: () => scanStored(draft, files, fields),
  };
  const ended = mapQueries(
    stored,
    (query) => `
      SELECT * REPLACE (${versionTime} AS _mr_valid_to)
      FROM (${query}) SEMI JOIN ${readLocalSql(path)} USING (${FILE}, ${POSITION})`,
  );
  const mappings = fields.map((field) => ({ incoming: { name: field.name, type: field.type }, field }));
  return writeRows(draft, ended, mappings);
}

/** Says how to find a table's deleted rows again. `file` is the stored copy of their roots' ids. */
function describeDeletedRows(
  data: TableData,
  { deleted, versionTime }: Decision,
  file: string | undefined,
): DeletedRows | undefined {
  if (!deleted || !file) return undefined;
  const link = rootIdColumn(data);
  if (!data.parent) return { file, link, deciding: deleted.deciding.map(({ name }) => name) };
  // Under scd2, a retired version keeps its nested rows.
  return versionTime ? undefined : { file, link };
}

function listPreviousTypes({ mappings }: PlannedLayout): CommitIntent['was'] {
  return mappings.flatMap(({ incoming, field }) =>
    incoming.previousType ? [[field.name, incoming.previousType] as const] : [],
  );
}

export async function prepare(
  namespace: Namespace,
  attempts: Attempts,
  settings: Settings,
  write: Write,
  { id: attemptId, load, now, signal }: CommitAttempt,
): Promise<CommitStep[]> {
  const loaded = await loadTables(namespace, write);
  const [root] = loaded;
  if (!root) return [];
  const planned = loaded.map(({ data, table }) => ({ data, table, layout: planWriteLayout(table, write, data) }));
  const tables = loaded.map(({ table }) => table);
  await attempts.announce(attemptId, tables, signal);

  return withJob(root.table.name, { attemptId, settings, spillBytes: load.spillBytes, signal }, async (job) => {
    let started = performance.now();
    const tableWrites = planned.map(({ data, table, layout }) => ({
      data,
      draft: new SnapshotDraft(table, layout, job, newSnapshotId()),
    }));
    const decision = await decide(write, tableWrites, job, now);
    const { deleted, versionTime } = decision;
    const deletedFile = deleted && (await attempts.storeFile(attemptId, deleted.path, signal));

    const steps: CommitStep[] = [];
    for (const { data, draft } of tableWrites) {
      if (deleted && versionTime && !data.parent) await writeRetired({ data, draft }, deleted, versionTime);
      const isExported = await adoptExportedFiles(draft, data);
      if (!isExported) await writeRows(draft, selectNewRows(data, decision), draft.layout.mappings);
      const step = await buildStep(draft, {
        ...pickLayoutRules(write, data),
        attemptId,
        loadId: load.loadId,
        expireBefore: load.pruneBefore.getTime(),
        was: listPreviousTypes(draft.layout),
        gone: describeDeletedRows(data, decision, deletedFile),
      });
      if (step) steps.push(step);
      load.noteTime(data.name, (performance.now() - started) / 1000);
      started = performance.now();
    }
    return steps;
  });
}
