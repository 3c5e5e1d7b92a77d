// Writes all the files of a write, and gives a step for each table that changes.
import { PipelineError, type Settings, type TableData, type Write } from '@millrace/core';
import { forEachConcurrently } from '@millrace/storage';
import type { CommitAttempt, Exportable } from '@millrace/connector';
import { rootIdColumn } from '@millrace/connector/sql/columns';
import type { Attempts } from '../attempts.js';
import { checkVersion, isPrimitive, getSchema, type PrimitiveField } from '../format/metadata.js';
import { JOURNAL_TABLE, type Namespace, type IcebergTable } from '../namespace.js';
import { FILE, POSITION, scan } from '../read/scan.js';
import { SnapshotDraft, newSnapshotId } from './change.js';
import { listIncomingColumns } from './columns.js';
import { mapQueries, writeRows } from './data-files.js';
import { decide, type Decision } from './decide.js';
import { readLocalSql } from './deletes.js';
import { withJob } from './job.js';
import { planLayout, type LayoutRules } from './table-layout.js';
import { countCommits, buildStep, type CommitStep, type DeletedRows } from './step.js';

const LOOKUPS_AT_ONCE = 4;

function checkWritable(write: Write, table: IcebergTable): void {
  const { name, metadata } = table;
  checkVersion(name, metadata);
  if (
    write.schema &&
    !write.truncate &&
    countCommits(metadata) > 0 &&
    !write.previous?.tables.some((known) => known.name === name)
  ) {
    const problem = `Millrace wrote the Iceberg table "${name}", but the dataset's records do not have it, so this load might repeat its rows.`;
    throw new PipelineError(
      'DESTINATION_FAILED',
      `${problem} If the files of "${JOURNAL_TABLE}" were removed, restore them. Or load the table anew with refresh: true.`,
    );
  }
  const nested =
    write.disposition === 'scd2' &&
    name === write.tables[0]!.name &&
    getSchema(metadata).fields.find((field) => !isPrimitive(field));
  if (nested) {
    const problem = `scd2 writes a version again when it retires, and Millrace cannot write the nested column "${nested.name}" of the Iceberg table "${name}".`;
    throw new PipelineError('SCHEMA_CONFLICT', `${problem} Choose another "table".`);
  }
}

const rulesFor = ({ truncate, partitionBy, clusterBy }: Write, { parent }: TableData): LayoutRules =>
  parent ? { truncate } : { truncate, partitionBy, clusterBy };

function newRows(table: TableData, { skipped, moment }: Decision): Exportable {
  const validity =
    moment && !table.parent ? `, ${moment} AS _mr_valid_from, CAST(NULL AS TIMESTAMPTZ) AS _mr_valid_to` : '';
  const filter = skipped
    ? ` WHERE ${rootIdColumn(table)} NOT IN (SELECT _mr_id FROM ${readLocalSql(skipped.path)})`
    : '';
  return mapQueries(table, (query) => `SELECT *${validity} FROM (${query})${filter}`);
}

/** The versions that retire have been deleted, and are written again with their end. */
function writeRetired(
  change: SnapshotDraft,
  root: TableData,
  { path, files, rowCount }: NonNullable<Decision['gone']>,
  moment: string,
): Promise<void> {
  const fields = getSchema(change.metadata).fields as PrimitiveField[];
  // The load may have no rows to judge their size by.
  const rowBytes = Math.max(
    root.rowBytes,
    16 * fields.length + Math.max(...files.map(({ bytes, rows }) => Math.ceil(bytes / rows))),
  );
  const stored: Exportable = {
    rowCount,
    rowBytes,
    columnCount: fields.length,
    queries: () => scan(change, files, fields, change.job),
  };
  const rows = mapQueries(
    stored,
    (query) =>
      `SELECT * REPLACE (${moment} AS _mr_valid_to) FROM (${query}) SEMI JOIN ${readLocalSql(path)} USING (${FILE}, ${POSITION})`,
  );
  return writeRows(
    change,
    rows,
    fields.map((field) => ({ wanted: { name: field.name, type: field.type }, field })),
  );
}

export async function prepare(
  namespace: Namespace,
  attempts: Attempts,
  settings: Settings,
  write: Write,
  { id, load, now, signal }: CommitAttempt,
): Promise<CommitStep[]> {
  const tables: IcebergTable[] = [];
  await forEachConcurrently(
    write.tables,
    LOOKUPS_AT_ONCE,
    async ({ name }, index) => (tables[index] = await namespace.loadOrStage(name)),
  );
  for (const table of tables) checkWritable(write, table);
  const layouts = write.tables.map((data, index) =>
    planLayout(tables[index]!, listIncomingColumns(write, data), rulesFor(write, data)),
  );
  await attempts.announce(id, tables, signal);

  return withJob(tables[0]!.name, { attemptId: id, settings, spillBytes: load.spillBytes, signal }, async (job) => {
    let started = performance.now();
    const changes = tables.map((table, index) => new SnapshotDraft(table, layouts[index]!, job, newSnapshotId()));
    const decision = await decide(write, changes, now);
    const { gone, moment } = decision;
    const goneFile = gone && (await attempts.keep(id, gone.path, signal));
    const goneOf = (data: TableData): DeletedRows | undefined => {
      if (!gone || !goneFile || (moment && data.parent)) return undefined;
      return {
        file: goneFile,
        link: rootIdColumn(data),
        ...(!data.parent && { deciding: gone.deciding.map(({ name }) => name) }),
      };
    };
    const steps: CommitStep[] = [];
    for (const [index, data] of write.tables.entries()) {
      const change = changes[index]!;
      const { placed } = change.layout;
      if (gone && moment && !data.parent) await writeRetired(change, data, gone, moment);
      await writeRows(change, newRows(data, decision), placed);
      const was = placed.flatMap(({ wanted, field }) => (wanted.was ? [[field.name, wanted.was] as const] : []));
      const step = await buildStep(change, {
        ...rulesFor(write, data),
        attemptId: id,
        loadId: load.loadId,
        expireBefore: load.pruneBefore.getTime(),
        was,
        gone: goneOf(data),
      });
      if (step) steps.push(step);
      load.noteTime(data.name, (performance.now() - started) / 1000);
      started = performance.now();
    }
    return steps;
  });
}
