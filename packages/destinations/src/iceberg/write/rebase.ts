// Makes a step again on a table that something else has changed since it was prepared.
import { parseJson, PipelineError } from '@millrace/core';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Attempts } from '../attempts.js';
import type { Manifest } from '../format/manifest-schemas.js';
import { liveEntries, readManifestList, type TableView } from '../format/manifests.js';
import {
  checkVersion,
  isPrimitive,
  schemaOf,
  type Commit,
  type Primitive,
  type Schema,
  type Spec,
  type TableMetadata,
} from '../format/metadata.js';
import type { Table } from '../namespace.js';
import { scan } from '../read/scan.js';
import { storedFileOf, type StoredFile } from '../read/stored-files.js';
import { Change, newSnapshotId, type Job } from './change.js';
import { writeRows } from './data-files.js';
import { readLocal } from './deletes.js';
import { planLayout, type Layout } from './layout.js';
import { deleteByRoot, withScratch } from './matching.js';
import { layoutRequirements, stepOf, type CommitStep, type GoneRows } from './step.js';

export const commitOf = (step: CommitStep): Commit => parseJson(step.commit) as Commit;

/** Enough of the metadata that the step would have left to read its own files by. */
function intendedMetadata(step: CommitStep, { updates }: Commit, metadata: TableMetadata): TableMetadata {
  const schemas = updates.flatMap(({ schema }): Schema | [] => schema ?? []);
  const specs = updates.flatMap(({ spec }) => (spec as Spec | undefined) ?? []);
  return {
    ...metadata,
    schemas: [...schemas, ...metadata.schemas],
    'current-schema-id': step.schemaId,
    'partition-specs': [...specs, ...metadata['partition-specs']],
  };
}

/** Writes the step's rows again, since the ids in their files may have gone to other columns or partitions. */
async function rewrite(
  change: Change,
  intended: TableView,
  manifests: readonly Manifest[],
  fields: readonly Primitive[],
): Promise<void> {
  const files: StoredFile[] = [];
  for (const manifest of manifests) {
    for await (const entry of liveEntries(intended, manifest, change.signal))
      files.push(storedFileOf(entry.data_file, manifest.partition_spec_id, files.length));
  }
  const total = (measure: 'rows' | 'bytes'): number => files.reduce((sum, file) => sum + file[measure], 0);
  const size = {
    rowCount: total('rows'),
    columnCount: fields.length,
    rowBytes: 16 * fields.length + Math.ceil((4 * total('bytes')) / total('rows')),
  };
  await writeRows(change, { ...size, queries: () => scan(intended, files, fields, change.job) }, change.layout.placed);
}

async function deleteAgain(change: Change, attempts: Attempts, { file, link, deciding }: GoneRows): Promise<void> {
  const path = join(change.job.folder, 'gone.parquet');
  await attempts.fetch(file, path, change.signal);
  const { fields } = schemaOf(change.metadata);
  const named = (name: string): Primitive[] =>
    fields.filter(isPrimitive).filter((field) => field.name.toLowerCase() === name.toLowerCase());
  const [linkField] = named(link);
  if (!linkField)
    throw new PipelineError(
      'SCHEMA_CONFLICT',
      `The column "${link}" of the Iceberg table "${change.table.name}" was renamed or dropped during a load. Put it back.`,
    );
  await withScratch(change.job, (scratch) =>
    deleteByRoot(change, scratch, readLocal(path), linkField, deciding?.flatMap(named)),
  );
}

/** The load's rows are added to whatever the table now has, and the rows that it deletes are looked for wherever they now are. */
export async function rebase(
  step: CommitStep,
  table: Table,
  attempts: Attempts,
  job: Job,
): Promise<CommitStep | undefined> {
  const { metadata, files } = table;
  checkVersion(table.name, metadata);
  const { purpose } = step;
  const commit = commitOf(step);
  const snapshot = commit.updates.find((update) => update.snapshot)?.snapshot;
  const added = (await readManifestList(files, snapshot, job.signal)).filter(({ manifest_path: path }) =>
    step.addedManifests.includes(path),
  );
  const intended = { metadata: intendedMetadata(step, commit, metadata), files };
  const changesLayout = commit.updates.some(({ action }) => /^set-(current|default)-/.test(action));
  const fields = changesLayout ? schemaOf(intended.metadata).fields.filter(isPrimitive) : [];
  const was = new Map(purpose.was);
  const layout: Layout = changesLayout
    ? planLayout(
        table,
        fields.map(({ name, type, doc }) => ({ name, type, doc, was: was.get(name) })),
        purpose,
      )
    : { metadata, updates: [], placed: [] };

  const change = new Change(table, layout, job, snapshot ? BigInt(snapshot['snapshot-id']) : newSnapshotId());
  const isUntouched = layoutRequirements(metadata).every((held) =>
    commit.requirements.some((required) => isDeepStrictEqual(held, required)),
  );
  if (!changesLayout || (isUntouched && layout.placed.every(({ field }, index) => field.id === fields[index]!.id)))
    change.adopt(added, step.addedBytes);
  else await rewrite(change, intended, added, fields);
  if (purpose.gone) await deleteAgain(change, attempts, purpose.gone);
  return stepOf(change, purpose, step.number);
}
