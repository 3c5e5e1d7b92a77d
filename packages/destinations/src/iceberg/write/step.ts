// A step is one table's part of a load, as the journal stores it. It holds the whole commit, ready to send, and what it
// takes to build that commit again if another writer gets in first. The property names here are a stored format.
import { parseJson } from '@millrace/core';
import { stringifyExactJson } from '@millrace/network';
import { CONTENT } from '../format/manifest-schemas.js';
import {
  findSnapshot,
  FORMAT_VERSION,
  getSchema,
  getSortOrder,
  getSpec,
  JUST_ADDED,
  type IcebergProperties,
  type IcebergSnapshot,
  type TableCommit,
  type TableMetadata,
  type TableUpdate,
} from '../format/metadata.js';
import { ENGINE_NAME, snapshotsToExpire } from '../maintenance/expiry.js';
import { isLookDue, LOOK_AGAIN, recordLook } from '../maintenance/schedule.js';
import { NAME_PROPERTY, type IcebergTable } from '../namespace.js';
import type { SnapshotDraft } from './draft.js';
import type { LayoutRules } from './table-layout.js';
import { writeSnapshot, type SnapshotRules } from './snapshot.js';
import { rewriteTable } from './stored-rows.js';

export const STEP_VERSION = 1;
/** This table property counts Millrace's commits. Unlike a snapshot's summary, it outlasts compaction and expiry. */
export const COMMITS_PROPERTY = 'millrace.commits';

export const countCommits = ({ properties }: TableMetadata): number => Number(properties?.[COMMITS_PROPERTY] ?? 0);

interface TableStep {
  readonly version: number;
  readonly name: string;
  readonly catalogName: string;
  /** The table's UUID. It is absent if the step creates the table. */
  readonly uuid?: string;
}

export interface DropStep extends TableStep {
  readonly kind: 'drop';
}

/** What it takes to find the rows that a step deletes, after another writer has moved them to other files. */
export interface DeletedRows {
  /** A Parquet file in the dataset's folder, with the `_mr_id` of their root rows. */
  readonly file: string;
  /** The field that holds a root's id. */
  readonly link: string;
  /** For a root table, the fields that tell apart rows without an id. See `rootIdSql`. */
  readonly deciding?: readonly string[];
}

interface CompactionIntent {
  /** Whether `millrace compact` asked for it. */
  readonly isFull: boolean;
  /** Whether it leaves files for another pass. */
  readonly hasMore: boolean;
}

/** What a load or a compaction wants of a table, whatever state it is in. */
export interface CommitIntent extends LayoutRules {
  readonly attemptId: string;
  /** It is absent from a compaction, which belongs to no load. */
  readonly loadId?: string;
  readonly compacts?: CompactionIntent;
  /** Snapshots from before this time, in milliseconds since 1970, may expire. */
  readonly expireBefore: number;
  /** The earlier types of the columns that the load retypes. */
  readonly was: readonly (readonly [name: string, type: string])[];
  /** For `millrace drop --column`, which belongs to no load: the columns that go. */
  readonly drops?: readonly string[];
  /** For `millrace undo`: the commit only makes an earlier snapshot the current one. */
  readonly rollsBack?: true;
  /** The stored rows that the load deletes. */
  readonly gone?: DeletedRows;
}

export interface CommitStep extends TableStep {
  readonly kind: 'commit';
  readonly purpose: CommitIntent;
  /** The value of the table's `COMMITS_PROPERTY` once this step has been applied. */
  readonly number: number;
  /** The metadata file that the commit builds on. */
  readonly base?: string;
  /** The `TableCommit` as JSON text, which keeps snapshot ids exact. */
  readonly commit: string;
  /** The schema of the new data files. */
  readonly schemaId: number;
  /** The locations of the manifests of the new data files. */
  readonly addedManifests: readonly string[];
  /** The size of the new data files. */
  readonly addedBytes: number;
  /** The manifest lists of the snapshots that the commit expires. */
  readonly expired: readonly string[];
  /** Whether the run is to look for files to compact after this commit. */
  readonly isCompactionDue?: true;
}

export type IcebergStep = CommitStep | DropStep;

export const parseCommit = (step: CommitStep): TableCommit => parseJson(step.commit) as TableCommit;

/** Requires that the table's columns, partitions and order are unchanged, so that the commit's new ids are free. */
export const layoutRequirements = (metadata: TableMetadata): TableCommit['requirements'] => [
  { type: 'assert-current-schema-id', 'current-schema-id': metadata['current-schema-id'] },
  { type: 'assert-last-assigned-field-id', 'last-assigned-field-id': metadata['last-column-id'] },
  { type: 'assert-default-spec-id', 'default-spec-id': metadata['default-spec-id'] },
  { type: 'assert-last-assigned-partition-id', 'last-assigned-partition-id': metadata['last-partition-id'] },
  { type: 'assert-default-sort-order-id', 'default-sort-order-id': metadata['default-sort-order-id'] },
];

export function commitRequirements({ metadata, metadataLocation }: IcebergTable): TableCommit['requirements'] {
  if (metadataLocation === undefined) return [{ type: 'assert-create' }];
  return [
    { type: 'assert-table-uuid', uuid: metadata['table-uuid'] },
    { type: 'assert-ref-snapshot-id', ref: 'main', 'snapshot-id': findSnapshot(metadata)?.['snapshot-id'] ?? null },
    ...layoutRequirements(metadata),
  ];
}

/** The catalog keeps nothing of a staged table, so its first commit must define all of it. */
function createTableUpdates({ name, catalogName, metadata }: IcebergTable): TableUpdate[] {
  const properties = {
    'write.metadata.delete-after-commit.enabled': 'true',
    'write.metadata.previous-versions-max': '10',
    ...metadata.properties,
    ...(name !== catalogName && { [NAME_PROPERTY]: name }),
    'format-version': undefined,
  };
  return [
    { action: 'assign-uuid', uuid: metadata['table-uuid'] },
    { action: 'upgrade-format-version', 'format-version': FORMAT_VERSION },
    { action: 'add-schema', schema: getSchema(metadata), 'last-column-id': metadata['last-column-id'] },
    { action: 'set-current-schema', 'schema-id': JUST_ADDED },
    { action: 'add-spec', spec: getSpec(metadata) },
    { action: 'set-default-spec', 'spec-id': JUST_ADDED },
    { action: 'add-sort-order', 'sort-order': getSortOrder(metadata) },
    { action: 'set-default-sort-order', 'sort-order-id': JUST_ADDED },
    { action: 'set-location', location: metadata.location },
    { action: 'set-properties', updates: properties },
  ];
}

function publishSnapshotUpdates({ refs }: TableMetadata, snapshot: IcebergSnapshot): TableUpdate[] {
  return [
    { action: 'add-snapshot', snapshot },
    {
      ...refs?.['main'],
      action: 'set-snapshot-ref',
      'ref-name': 'main',
      type: 'branch',
      'snapshot-id': snapshot['snapshot-id'],
    },
  ];
}

function chooseSnapshotRules(draft: SnapshotDraft, { truncate, loadId, compacts }: CommitIntent): SnapshotRules {
  return {
    truncates: truncate || draft.rewritesTable,
    joinsAllManifests: compacts?.isFull ?? false,
    summary: { 'engine-name': ENGINE_NAME, ...(compacts ? { operation: 'replace' } : { 'millrace.load-id': loadId }) },
  };
}

/** The properties that say when to look for files to compact next, if this commit changes that. */
function scheduleCompaction(
  { table }: SnapshotDraft,
  { truncate, compacts }: CommitIntent,
  number: number,
  snapshot: IcebergSnapshot | undefined,
): IcebergProperties | undefined {
  if (!snapshot || truncate) return undefined;
  if (compacts?.hasMore) return LOOK_AGAIN;
  return compacts || isLookDue(table.metadata, number) ? recordLook(number, snapshot) : undefined;
}

/** Writes the draft's manifests and their list, and makes its step. Returns `undefined` if the table stays as it is. */
export async function buildStep(
  draft: SnapshotDraft,
  purpose: CommitIntent,
  number: number = countCommits(draft.table.metadata) + 1,
): Promise<CommitStep | undefined> {
  const { table, layout } = draft;
  // The stored rows of a rewritten table get manifests of their own, since a rebase keeps only the load's rows.
  const loaded = await draft.finishManifests();
  const addedBytes = draft.addedDataBytes;
  if (draft.rewritesTable) await rewriteTable(draft);
  const added = await draft.finishManifests();
  const snapshot = await writeSnapshot(draft, added, chooseSnapshotRules(draft, purpose));
  const mayExpire = snapshot !== undefined || purpose.compacts !== undefined;
  const expired = mayExpire ? snapshotsToExpire(table.metadata, purpose.expireBefore, snapshot !== undefined) : [];
  if (!snapshot && layout.updates.length + expired.length === 0) return undefined;
  const schedule = scheduleCompaction(draft, purpose, number, snapshot);
  const isNew = table.metadataLocation === undefined;
  const updates = [
    ...(isNew ? createTableUpdates(table) : []),
    ...layout.updates,
    ...(snapshot ? publishSnapshotUpdates(table.metadata, snapshot) : []),
    // Some catalogs remove only one snapshot in each update.
    ...expired.map((old) => ({ action: 'remove-snapshots', 'snapshot-ids': [old['snapshot-id']] })),
    { action: 'set-properties', updates: { ...schedule, [COMMITS_PROPERTY]: `${number}` } },
  ];
  const dataManifests = loaded.filter(({ content }) => content === CONTENT.data);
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
    addedManifests: dataManifests.map((manifest) => manifest.manifest_path),
    addedBytes,
    expired: expired.map((old) => old['manifest-list']),
    ...(schedule && !purpose.compacts && { isCompactionDue: true }),
  };
}
