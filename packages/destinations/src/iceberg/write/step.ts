// A step holds a table's whole commit, ready to send, and what it takes to make it again if another writer gets in first.
import { stringifyExactJson } from '@millrace/network';
import {
  FORMAT_VERSION,
  getSchema,
  findSnapshot,
  getSortOrder,
  getSpec,
  type TableCommit,
  type IcebergSnapshot,
  type TableMetadata,
  type TableUpdate,
} from '../format/metadata.js';
import { NAME_PROPERTY, type IcebergTable } from '../namespace.js';
import type { SnapshotDraft } from './change.js';
import { snapshotsToExpire } from './expiry.js';
import type { LayoutRules } from './table-layout.js';
import { writeSnapshot } from './snapshot.js';

export const STEP_VERSION = 1;
/** Counts Millrace's commits to a table. Unlike a snapshot's summary, it outlasts compaction and expiry by other tools. */
export const COMMITS_PROPERTY = 'millrace.commits';

export const countCommits = ({ properties }: TableMetadata): number => Number(properties?.[COMMITS_PROPERTY] ?? 0);

interface TableStep {
  readonly version: number;
  readonly name: string;
  readonly catalogName: string;
  /** Absent for a table that the step creates. */
  readonly uuid?: string;
}

export interface DropStep extends TableStep {
  readonly kind: 'drop';
}

/** The stored rows that a step deletes, by what finds them again in other files. */
export interface DeletedRows {
  /** Below the dataset's own folder: a Parquet file with the `_mr_id` of their roots. */
  readonly file: string;
  /** The field that holds a root's id. */
  readonly link: string;
  /** For a root table: the fields that tell rows without an id apart. */
  readonly deciding?: readonly string[];
}

/** What a load wants of a table, whatever state it is in. */
export interface CommitIntent extends LayoutRules {
  readonly attemptId: string;
  readonly loadId: string;
  /** In milliseconds since 1970. */
  readonly expireBefore: number;
  /** The earlier types of the columns that the load retypes. */
  readonly was: readonly (readonly [name: string, type: string])[];
  readonly gone?: DeletedRows;
}

export interface CommitStep extends TableStep {
  readonly kind: 'commit';
  readonly purpose: CommitIntent;
  /** The table's `COMMITS_PROPERTY` once this has been applied. */
  readonly number: number;
  /** The metadata file that the commit builds on. */
  readonly base?: string;
  /** As JSON text, which keeps snapshot ids exact. */
  readonly commit: string;
  /** The schema of the new data files. */
  readonly schemaId: number;
  readonly addedManifests: readonly string[];
  readonly addedBytes: number;
  /** The manifest lists of the snapshots that the commit expires. */
  readonly expired: readonly string[];
}

export type IcebergStep = CommitStep | DropStep;

/** That the table's columns, partitions and order are as they were, so that the ids which the commit gives out are free. */
export const layoutRequirements = (metadata: TableMetadata): TableCommit['requirements'] => [
  { type: 'assert-current-schema-id', 'current-schema-id': metadata['current-schema-id'] },
  { type: 'assert-last-assigned-field-id', 'last-assigned-field-id': metadata['last-column-id'] },
  { type: 'assert-default-spec-id', 'default-spec-id': metadata['default-spec-id'] },
  { type: 'assert-last-assigned-partition-id', 'last-assigned-partition-id': metadata['last-partition-id'] },
  { type: 'assert-default-sort-order-id', 'default-sort-order-id': metadata['default-sort-order-id'] },
];

function commitRequirements({ metadata, metadataLocation }: IcebergTable): TableCommit['requirements'] {
  if (metadataLocation === undefined) return [{ type: 'assert-create' }];
  return [
    { type: 'assert-table-uuid', uuid: metadata['table-uuid'] },
    { type: 'assert-ref-snapshot-id', ref: 'main', 'snapshot-id': findSnapshot(metadata)?.['snapshot-id'] ?? null },
    ...layoutRequirements(metadata),
  ];
}

/** The catalog keeps nothing of a staged table, so its first commit says all. */
function createTableUpdates({ name, catalogName, metadata }: IcebergTable): TableUpdate[] {
  const properties = {
    'write.metadata.delete-after-commit.enabled': 'true',
    ...metadata.properties,
    ...(name !== catalogName && { [NAME_PROPERTY]: name }),
    'format-version': undefined,
  };
  return [
    { action: 'assign-uuid', uuid: metadata['table-uuid'] },
    { action: 'upgrade-format-version', 'format-version': FORMAT_VERSION },
    { action: 'add-schema', schema: getSchema(metadata), 'last-column-id': metadata['last-column-id'] },
    { action: 'set-current-schema', 'schema-id': -1 },
    { action: 'add-spec', spec: getSpec(metadata) },
    { action: 'set-default-spec', 'spec-id': -1 },
    { action: 'add-sort-order', 'sort-order': getSortOrder(metadata) },
    { action: 'set-default-sort-order', 'sort-order-id': -1 },
    { action: 'set-location', location: metadata.location },
    { action: 'set-properties', updates: properties },
  ];
}

function publishSnapshotUpdates(
  { refs }: TableMetadata,
  snapshot: IcebergSnapshot,
  expired: readonly IcebergSnapshot[],
): TableUpdate[] {
  return [
    { action: 'add-snapshot', snapshot },
    {
      ...refs?.['main'],
      action: 'set-snapshot-ref',
      'ref-name': 'main',
      type: 'branch',
      'snapshot-id': snapshot['snapshot-id'],
    },
    // Some catalogs take one at a time.
    ...expired.map((old) => ({ action: 'remove-snapshots', 'snapshot-ids': [old['snapshot-id']] })),
  ];
}

/** Writes the rest of a change's files. Gives nothing if the table stays as it is. */
export async function buildStep(
  change: SnapshotDraft,
  purpose: CommitIntent,
  number: number = countCommits(change.table.metadata) + 1,
): Promise<CommitStep | undefined> {
  const { table, layout } = change;
  const added = await change.addedManifests();
  const snapshot = await writeSnapshot(change, added, purpose.truncate, {
    'engine-name': 'millrace',
    'millrace.load-id': purpose.loadId,
  });
  if (!snapshot && layout.updates.length === 0) return undefined;
  const expired = snapshot ? snapshotsToExpire(table.metadata, purpose.expireBefore) : [];
  const isNew = table.metadataLocation === undefined;
  const updates = [
    ...(isNew ? createTableUpdates(table) : []),
    ...layout.updates,
    ...(snapshot ? publishSnapshotUpdates(table.metadata, snapshot, expired) : []),
    { action: 'set-properties', updates: { [COMMITS_PROPERTY]: `${number}` } },
  ];
  return {
    version: STEP_VERSION,
    kind: 'commit',
    name: table.name,
    catalogName: table.catalogName,
    ...(!isNew && { uuid: table.metadata['table-uuid'], base: table.metadataLocation }),
    purpose,
    number,
    commit: stringifyExactJson({ requirements: commitRequirements(table), updates } satisfies TableCommit),
    schemaId: layout.metadata['current-schema-id'],
    addedManifests: added.filter(({ content }) => content === 0).map(({ manifest_path: path }) => path),
    addedBytes: change.addedBytes[0],
    expired: expired.map((old) => old['manifest-list']),
  };
}
