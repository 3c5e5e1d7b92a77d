// Undoes a step of a load that was given up: rolls its table back to the snapshot before, or drops a table that it made.
import { IrreversibleStepError, type UndoContext } from '@millrace/connector';
import { PipelineError } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import {
  findSnapshot,
  getSchema,
  type IcebergSnapshot,
  type TableMetadata,
  type TableUpdate,
} from '../format/metadata.js';
import type { Namespace } from '../namespace.js';
import { dropTable } from './drop-table.js';
import { findStepSnapshot, hasStep, isCreatedBy, isOwnManifest } from './proofs.js';
import { rollForwardUpdates } from './rollback.js';
import { COMMITS_PROPERTY, countCommits, layoutRequirements, parseCommit, type CommitStep } from './step.js';

function findParent({ snapshots }: TableMetadata, child: IcebergSnapshot): IcebergSnapshot | undefined {
  return snapshots?.find((snapshot) => snapshot['snapshot-id'] === child['parent-snapshot-id']);
}

/** Finds the step's snapshot, if it has one. Only compactions, which change no row, may have come after it. */
function findOwnSnapshot(step: CommitStep, metadata: TableMetadata): IcebergSnapshot | undefined {
  let snapshot = findSnapshot(metadata);
  while (snapshot && !isOwnManifest(step, snapshot['manifest-list'])) {
    snapshot = snapshot.summary?.['operation'] === 'replace' ? findParent(metadata, snapshot) : undefined;
  }
  // A table that the step created must have no rows but the step's, even if the step brought none.
  const mustFind = findStepSnapshot(step) !== undefined || (isCreatedBy(step, metadata) && findSnapshot(metadata));
  if (!snapshot && mustFind) throw new IrreversibleStepError(step.name, 'something else has changed it after the load');
  return snapshot;
}

function rollBackUpdates(step: CommitStep, metadata: TableMetadata, own: IcebergSnapshot): TableUpdate[] {
  const removal = { action: 'remove-snapshots', 'snapshot-ids': [own['snapshot-id']] };
  const parentId = own['parent-snapshot-id'] ?? undefined;
  if (parentId === undefined) return [{ action: 'remove-snapshot-ref', 'ref-name': 'main' }, removal];
  if (!findParent(metadata, own)) throw new IrreversibleStepError(step.name, 'its earlier snapshot has expired');
  const main = { ...metadata.refs?.['main'], 'ref-name': 'main', type: 'branch', 'snapshot-id': parentId };
  return [{ ...main, action: 'set-snapshot-ref' }, removal];
}

/** Brings back the columns, partitions and order that the step's requirements name. */
function restoreLayoutUpdates(step: CommitStep, metadata: TableMetadata): TableUpdate[] {
  const { requirements, updates } = parseCommit(step);
  const findEarlier = (member: string): unknown => requirements.find((required) => member in required)?.[member];
  const earlierSchema = metadata.schemas.find((schema) => schema['schema-id'] === findEarlier('current-schema-id'));
  const changesLayout = updates.some(({ action }) => /^set-(current|default)-/.test(action));
  if (!changesLayout || !earlierSchema) return [];

  const { fields } = getSchema(metadata);
  const intendedSchema = updates.find((update) => update.schema)?.schema ?? earlierSchema;
  const identify = ({ id, name }: { id: number; name: string }): unknown => [id, name];
  if (!isDeepStrictEqual(fields.map(identify), intendedSchema.fields.map(identify))) {
    // Something else has changed the columns too. They can stay as they are, if the earlier rows still read the same.
    if (earlierSchema.fields.every(({ id }) => fields.some((field) => field.id === id))) return [];
    throw new IrreversibleStepError(step.name, 'something else has changed its columns after the load');
  }
  const restorations = [
    ['set-current-schema', 'schema-id', 'current-schema-id'],
    ['set-default-spec', 'spec-id', 'default-spec-id'],
    ['set-default-sort-order', 'sort-order-id', 'default-sort-order-id'],
  ] as const;
  return restorations
    .filter(([, , current]) => metadata[current] !== findEarlier(current))
    .map(([action, member, current]) => ({ action, [member]: findEarlier(current) }));
}

export async function undoCommit(
  namespace: Namespace,
  step: CommitStep,
  { signal, fence }: UndoContext,
): Promise<void> {
  const { name, catalogName } = step;
  const metadata = (await namespace.load(name, catalogName, signal))?.metadata;
  if (!metadata || !hasStep(step, metadata)) return;
  const current = findSnapshot(metadata);
  // Unless the step's snapshot is the current one, the count may be that of a later load.
  if (!current || !isOwnManifest(step, current['manifest-list'])) await fence.check();
  const own = findOwnSnapshot(step, metadata);
  const uuid = metadata['table-uuid'];
  if (isCreatedBy(step, metadata)) return dropTable(namespace, { name, catalogName, uuid }, signal);

  const requirements = [
    { type: 'assert-table-uuid', uuid },
    { type: 'assert-ref-snapshot-id', ref: 'main', 'snapshot-id': current?.['snapshot-id'] ?? null },
    ...layoutRequirements(metadata),
  ];
  const updates = [
    ...(own ? rollBackUpdates(step, metadata, own) : []),
    ...(step.purpose.rollsBack ? rollForwardUpdates(step, metadata) : []),
    ...restoreLayoutUpdates(step, metadata),
    { action: 'set-properties', updates: { [COMMITS_PROPERTY]: `${step.number - 1}` } },
  ];
  const answer = await namespace.catalog.commit(namespace.dataset, catalogName, { requirements, updates }, signal);
  if (countCommits(answer.metadata) >= step.number)
    throw new PipelineError('DESTINATION_FAILED', `The catalog did not roll the Iceberg table "${name}" back.`);
}
