// What a change log is opened with: by a run, by `verify`, or by a command.
import {
  ignoreDescription,
  type ChangeLog,
  type Unit,
  type ChangeLogContext,
  type ReadReporter,
  type ResourceId,
  type TableSchema,
} from '@millrace/core';
import { basename } from 'node:path';
import type { Catalog } from '../catalog.js';
import { waitWithinGrace } from '../extract/scheduling/stopping.js';
import { parseState } from '../incremental/state-document.js';
import { flattenKeys } from '../normalize/schema/keys.js';
import { rootTableName } from '../normalize/schema/table-names.js';
import type { Session } from '../run/session.js';

export type LogDependencies = Pick<Session, 'pipeline' | 'settings' | 'abilities' | 'store' | 'signal'>;

/** Only checkpoints move the position, so a source that stops early skips nothing. Its tables state their types. */
const IGNORED_REPORTS: ReadReporter = {
  warn: () => {},
  badRow: () => {},
  stoppedEarly: () => {},
  describe: ignoreDescription,
  nativeType: () => {},
};

/** Gives `undefined` if the log has never committed. */
export const findStoredPosition = (id: ResourceId, catalog: Catalog): unknown =>
  parseState(catalog.findState(id)).state['position'];

/** Without a `report`, what the log reports is dropped. */
export function createLogContext(
  id: ResourceId,
  catalog: Catalog,
  services: LogDependencies,
  report?: Pick<ReadReporter, 'warn' | 'badRow'>,
): ChangeLogContext {
  const { pipeline, signal, settings, store } = services;
  const listOtherWriters = (table: string): string[] =>
    catalog
      .listWriters(rootTableName(table, services))
      .filter((writer) => writer.pipeline === pipeline && writer.source === id.source)
      .map(({ resource }) => resource)
      .filter((resource) => resource !== id.resource);
  const listTables = (table: string): readonly TableSchema[] =>
    catalog.findSchema(rootTableName(table, services))?.tables ?? [];
  const hasDroppedColumn = (table: string): boolean =>
    listTables(table).some(({ keys }) => flattenKeys(keys).some(({ wasDropped }) => wasDropped));
  // A column that has lost a variant has lost values too.
  const hasStoredColumn = (table: string, key: string): boolean =>
    catalog.findColumnType(rootTableName(table, services), key) !== undefined &&
    !listTables(table)[0]?.keys.some(({ spellings, wasDropped }) => wasDropped && spellings.includes(key));
  return {
    signal,
    settings,
    report: { ...IGNORED_REPORTS, ...report },
    // The folder's name holds a hash of the pipeline, its destination and its dataset.
    readerId: JSON.stringify([basename(store.folder), id.source, id.resource]),
    listOtherWriters,
    hasStoredColumn,
    hasDroppedColumn,
  };
}

/** Opens a unit's log outside a run, for as long as `work` takes. */
export async function useLog<Result>(
  { source, resource, changeLog }: Unit,
  catalog: Catalog,
  services: LogDependencies,
  work: (log: ChangeLog) => Promise<Result>,
): Promise<Result> {
  if (!changeLog) throw new Error(`"${resource.name}" is not a change log.`);
  const log = await changeLog.open(createLogContext({ source, resource: resource.name }, catalog, services));
  // The async wrapper turns a synchronous throw into a rejection, which `waitWithinGrace` ignores.
  const close = async (): Promise<void> => log.close?.();
  return work(log).finally(() => waitWithinGrace(close()));
}
