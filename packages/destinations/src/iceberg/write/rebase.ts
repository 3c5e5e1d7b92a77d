// Makes a step again on a table that something else has changed since it was prepared.
import { parseJson, PipelineError } from '@millrace/core';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Attempts } from '../attempts.js';
import type { ManifestFile } from '../format/manifest-schemas.js';
import { readLiveEntries, readManifestList, type TableView } from '../format/manifests.js';
import {
  checkVersion,
  isPrimitive,
  getSchema,
  type TableCommit,
  type PrimitiveField,
  type IcebergSchema,
  type PartitionSpec,
  type TableMetadata,
} from '../format/metadata.js';
import type { IcebergTable } from '../namespace.js';
import { scan } from '../read/scan.js';
import { toStoredFile, type StoredFile } from '../read/stored-files.js';
import { SnapshotDraft, newSnapshotId, type WriteJob } from './change.js';
import { writeRows } from './data-files.js';
import { readLocalSql } from './deletes.js';
import { planLayout, type TableLayout } from './table-layout.js';
import { deleteByRoot, withScratch } from './matching.js';
import { layoutRequirements, buildStep, type CommitStep, type DeletedRows } from './step.js';

export const parseCommit = (step: CommitStep): TableCommit => parseJson(step.commit) as TableCommit;

/** Enough of the metadata that the step would have left to read its own files by. */
function intendedMetadata(step: CommitStep, { updates }: TableCommit, metadata: TableMetadata): TableMetadata {
  const schemas = updates.flatMap(({ schema }): IcebergSchema | [] => schema ?? []);
  const specs = updates.flatMap(({ spec }) => (spec as PartitionSpec | undefined) ?? []);
  return {
    ...metadata,
    schemas: [...schemas, ...metadata.schemas],
    'current-schema-id': step.schemaId,
    'partition-specs': [...specs, ...metadata['partition-specs']],
  };
}

/** Writes the step's rows again, since the ids in their files may have gone to other columns or partitions. */
async function rewrite(
  change: SnapshotDraft,
  intended: TableView,
  manifests: readonly ManifestFile[],
  fields: readonly PrimitiveField[],
): Promise<void> {
  const files: StoredFile[] = [];
  for (const manifest of manifests) {
    for await (const entry of readLiveEntries(intended, manifest, change.signal))
      files.push(toStoredFile(entry.data_file, manifest.partition_spec_id, files.length));
  }
  const total = (measure: 'rows' | 'bytes'): number => files.reduce((sum, file) => sum + file[measure], 0);
  const size = {
    rowCount: total('rows'),
    columnCount: fields.length,
    rowBytes: 16 * fields.length + Math.ceil((4 * total('bytes')) / total('rows')),
  };
  await writeRows(change, { ...size, queries: () => scan(intended, files, fields, change.job) }, change.layout.placed);
}

async function deleteAgain(
  change: SnapshotDraft,
  attempts: Attempts,
  { file, link, deciding }: DeletedRows,
): Promise<void> {
  const path = join(change.job.folder, 'gone.parquet');
  await attempts.fetch(file, path, change.signal);
  const { fields } = getSchema(change.metadata);
  const named = (name: string): PrimitiveField[] =>
    fields.filter(isPrimitive).filter((field) => field.name.toLowerCase() === name.toLowerCase());
  const [linkField] = named(link);
  if (!linkField)
    throw new PipelineError(
      'SCHEMA_CONFLICT',
      `The column "${link}" of the Iceberg table "${change.table.name}" was renamed or dropped during a load. Put it back.`,
    );
  await withScratch(change.job, (scratch) =>
    deleteByRoot(change, scratch, readLocalSql(path), linkField, deciding?.flatMap(named)),
  );
}

/** The load's rows are added to whatever the table now has, and the rows that it deletes are looked for wherever they now are. */
export async function rebase(
  step: CommitStep,
  table: IcebergTable,
  attempts: Attempts,
  job: WriteJob,
): Promise<CommitStep | undefined> {
  const { metadata, files } = table;
  checkVersion(table.name, metadata);
  const { purpose } = step;
  const commit = parseCommit(step);
  const snapshot = commit.updates.find((update) => update.snapshot)?.snapshot;
  const added = (await readManifestList(files, snapshot, job.signal)).filter(({ manifest_path: path }) =>
    step.addedManifests.includes(path),
  );
  const intended = { metadata: intendedMetadata(step, commit, metadata), files };
  const changesLayout = commit.updates.some(({ action }) => /^set-(current|default)-/.test(action));
  const fields = changesLayout ? getSchema(intended.metadata).fields.filter(isPrimitive) : [];
  const was = new Map(purpose.was);
  const layout: TableLayout = changesLayout
    ? planLayout(
        table,
        fields.map(({ name, type, doc }) => ({ name, type, doc, was: was.get(name) })),
        purpose,
      )
    : { metadata, updates: [], placed: [] };

  const change = new SnapshotDraft(table, layout, job, snapshot ? BigInt(snapshot['snapshot-id']) : newSnapshotId());
  const isUntouched = layoutRequirements(metadata).every((held) =>
    commit.requirements.some((required) => isDeepStrictEqual(held, required)),
  );
  if (!changesLayout || (isUntouched && layout.placed.every(({ field }, index) => field.id === fields[index]!.id)))
    change.adopt(added, step.addedBytes);
  else await rewrite(change, intended, added, fields);
  if (purpose.gone) await deleteAgain(change, attempts, purpose.gone);
  return buildStep(change, purpose, step.number);
}
