// `millrace undo`: makes the snapshot from before a load the current one again. It writes no file, and the load's own
// snapshot expires as any abandoned one does.
import { IrreversibleStepError, StaleStepError, type CommitAttempt } from '@millrace/connector';
import { PipelineError, type Rollback } from '@millrace/core';
import { stringifyExactJson } from '@millrace/network';
import { isDeepStrictEqual } from 'node:util';
import {
  findSnapshot,
  getSchema,
  type IcebergSnapshot,
  type SnapshotId,
  type TableMetadata,
  type TableUpdate,
} from '../format/metadata.js';
import { listAncestry } from '../maintenance/expiry.js';
import type { IcebergTable } from '../namespace.js';
import {
  COMMITS_PROPERTY,
  commitRequirements,
  countCommits,
  parseCommit,
  STEP_VERSION,
  type CommitStep,
} from './step.js';

/** A table that was empty before the load has no `snapshotId` to go back to. */
type TableRollback =
  | { readonly kind: 'unchanged' }
  | { readonly kind: 'possible'; readonly snapshotId: SnapshotId | undefined }
  | { readonly kind: 'impossible'; readonly reason: string };

const findLoadId = ({ summary }: IcebergSnapshot): string | undefined => summary?.['millrace.load-id'];
const isCompaction = ({ summary }: IcebergSnapshot): boolean => summary?.['operation'] === 'replace';
const hasSnapshot = ({ snapshots = [] }: TableMetadata, id: unknown): boolean =>
  snapshots.some((snapshot) => snapshot['snapshot-id'] === id);

/** Some catalogs forget a snapshot's parent when that expires, so only the summary shows that there was none. */
const isFirstSnapshot = ({ summary = {}, 'parent-snapshot-id': parentId }: IcebergSnapshot): boolean =>
  parentId == null &&
  summary['deleted-data-files'] === undefined &&
  summary['total-data-files'] === (summary['added-data-files'] ?? '0');

/** Whether the rows of an earlier snapshot read the same under the table's columns of today. */
function keepsColumns(metadata: TableMetadata, earlier: IcebergSnapshot): boolean {
  const { fields } = getSchema(metadata);
  const schema = metadata.schemas.find((each) => each['schema-id'] === earlier['schema-id']);
  if (!schema) return false;
  return schema.fields.every(({ id, name, type }) =>
    fields.some((field) => field.id === id && field.name === name && isDeepStrictEqual(field.type, type)),
  );
}

function planRollback({ name, metadata }: IcebergTable, { loadId, startedMs }: Rollback): TableRollback {
  const impossible = (reason: string): TableRollback => ({ kind: 'impossible', reason });
  const expired = impossible(`the snapshot that "${name}" had before it has expired`);
  const changed = impossible(`something else has changed "${name}" since`);
  const ancestry = listAncestry(metadata, findSnapshot(metadata)?.['snapshot-id']);
  const index = ancestry.findIndex((snapshot) => findLoadId(snapshot) === loadId);
  const own = ancestry[index];
  if (!own) {
    const lastChange = ancestry.find((snapshot) => !isCompaction(snapshot)) ?? ancestry.at(-1);
    if (!lastChange) return { kind: 'unchanged' };
    const isEarlier = lastChange['timestamp-ms'] < startedMs || (findLoadId(lastChange) ?? loadId) < loadId;
    if (isEarlier) return { kind: 'unchanged' };
    return isCompaction(lastChange) ? expired : changed;
  }
  if (!ancestry.slice(0, index).every(isCompaction)) return changed;
  const parent = ancestry[index + 1];
  if (!parent) return isFirstSnapshot(own) ? { kind: 'possible', snapshotId: undefined } : expired;
  if (!keepsColumns(metadata, parent))
    return impossible(`a column of "${name}" has another type or name than before it`);
  return { kind: 'possible', snapshotId: parent['snapshot-id'] };
}

export function findRollbackObstacle(tables: readonly IcebergTable[], rollback: Rollback): string | undefined {
  const plans = tables.map((table) => planRollback(table, rollback));
  return plans.find((plan) => plan.kind === 'impossible')?.reason;
}

function setMainUpdate({ refs }: TableMetadata, snapshotId: unknown): TableUpdate {
  if (snapshotId === undefined) return { action: 'remove-snapshot-ref', 'ref-name': 'main' };
  return {
    ...refs?.['main'],
    action: 'set-snapshot-ref',
    'ref-name': 'main',
    type: 'branch',
    'snapshot-id': snapshotId,
  };
}

function buildRollbackStep(
  table: IcebergTable,
  snapshotId: SnapshotId | undefined,
  attempt: CommitAttempt,
): CommitStep {
  const { name, catalogName, metadata } = table;
  const number = countCommits(metadata) + 1;
  const updates = [
    setMainUpdate(metadata, snapshotId),
    { action: 'set-properties', updates: { [COMMITS_PROPERTY]: `${number}` } },
  ];
  const { id: attemptId, load } = attempt;
  return {
    version: STEP_VERSION,
    kind: 'commit',
    name,
    catalogName,
    uuid: metadata['table-uuid'],
    base: table.metadataLocation,
    purpose: { attemptId, loadId: load.loadId, truncate: false, expireBefore: 0, was: [], rollsBack: true },
    number,
    commit: stringifyExactJson({ requirements: commitRequirements(table), updates }),
    schemaId: metadata['current-schema-id'],
    addedManifests: [],
    addedBytes: 0,
    expired: [],
  };
}

export function prepareRollback(
  tables: readonly IcebergTable[],
  rollback: Rollback,
  attempt: CommitAttempt,
): CommitStep[] {
  return tables.flatMap((table) => {
    const plan = planRollback(table, rollback);
    if (plan.kind === 'impossible')
      throw new PipelineError('DESTINATION_FAILED', `Load ${rollback.loadId} cannot be undone: ${plan.reason}.`);
    return plan.kind === 'possible' ? [buildRollbackStep(table, plan.snapshotId, attempt)] : [];
  });
}

/** The snapshots that a step leaves and goes to. */
function readSnapshotIds(step: CommitStep): { from: unknown; to: unknown } {
  const { requirements, updates } = parseCommit(step);
  return {
    from: requirements.find(({ type }) => type === 'assert-ref-snapshot-id')?.['snapshot-id'],
    to: updates.find(({ action }) => action === 'set-snapshot-ref')?.['snapshot-id'],
  };
}

/** A rollback cannot be built again on another writer's snapshot, since it would take that one's rows away too. */
export function checkMayStillRollBack(step: CommitStep, metadata: TableMetadata): void {
  const { from, to } = readSnapshotIds(step);
  const isUnchanged =
    findSnapshot(metadata)?.['snapshot-id'] === from && metadata['current-schema-id'] === step.schemaId;
  if (isUnchanged && (to === undefined || hasSnapshot(metadata, to))) return;
  throw new StaleStepError(`Something else changed the Iceberg table "${step.name}" while a load was being undone.`);
}

/** Takes a rollback back, when the undo that it belongs to is given up. */
export function rollForwardUpdates(step: CommitStep, metadata: TableMetadata): TableUpdate[] {
  const { from, to } = readSnapshotIds(step);
  if (findSnapshot(metadata)?.['snapshot-id'] !== to || !hasSnapshot(metadata, from))
    throw new IrreversibleStepError(step.name, 'something else has changed it after it was rolled back');
  return [setMainUpdate(metadata, from)];
}
