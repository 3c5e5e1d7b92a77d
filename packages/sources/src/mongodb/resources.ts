// Makes a resource of each collection, and reads it.
import {
  findMaskKind,
  flowFromPages,
  PipelineError,
  withDefaults,
  type FoundResource,
  type ReadContext,
  type ResourceOptions,
  type ResourceSearch,
  type SourcePage,
} from '@millrace/connector';
import type { Document, FindCursor, FindOptions } from 'mongodb';
import type { MongoAddress } from './address.js';
import { hasTextIds, noCollections, noSuchCollection, pickCollections, withTextIds } from './catalog.js';
import { MongoConnection } from './connection.js';
import { planCursorQuery } from './cursor-query.js';
import { BY_ID, locate, toPages } from './documents.js';
import { KEY_PATHS } from './ids.js';
import type { CollectionChoice } from './options.js';

interface CollectionRequest {
  readonly address: MongoAddress;
  readonly name: string;
  readonly filter: Document;
  /** False for a view or a time series, whose `_id`s may repeat and have no index. */
  readonly hasIdIndex: boolean;
}

/** Fills in the key and the disposition, where the user has left them out. */
function completeOptions(given: ResourceOptions, hasIdIndex: boolean): ResourceOptions {
  const { incremental, deletes = 'remove', mask } = given;
  const keepsStoredRows = incremental !== undefined || deletes !== 'remove';
  const writeDisposition = given.writeDisposition ?? (keepsStoredRows ? 'merge' : 'replace');
  const matchesByKey = writeDisposition === 'merge' || writeDisposition === 'scd2';
  // A key whose mask blurs it is of no use. Where rows must be matched by it, the engine says so.
  const isBlurred = (findMaskKind(mask, '_id') ?? 'hashed') !== 'hashed';
  const keyPaths = [given.primaryKey ?? (hasIdIndex && (matchesByKey || !isBlurred) ? '_id' : [])].flat();
  const primaryKey = keyPaths.includes('_id') ? [...new Set([...keyPaths, ...KEY_PATHS])] : given.primaryKey;
  if (writeDisposition === 'merge' && !primaryKey && !given.mergeKey)
    throw new PipelineError(
      'INVALID_OPTION',
      `A view or a time series has no key of its own. Give it a "primaryKey", or writeDisposition: 'append'.`,
    );
  return { ...given, writeDisposition, primaryKey };
}

/** A comparison of keys may need only the `_id`. Any other path may have several spellings, which the server lacks. */
function chooseProjection({ hints }: ReadContext): FindOptions {
  const needsOnlyKey = hints.comparison?.paths?.every((path) => path === '_id' || path === '_id_type');
  return needsOnlyKey ? { projection: { _id: 1 } } : {};
}

async function* readBatches(cursor: FindCursor<Buffer>): AsyncGenerator<Buffer[]> {
  while (await cursor.hasNext()) yield cursor.readBufferedDocuments();
}

async function* readCollection(request: CollectionRequest, context: ReadContext): AsyncGenerator<SourcePage> {
  const { address, name, filter, hasIdIndex } = request;
  const { hints, report } = context;
  // The server ends a cursor that waits for ten minutes.
  await context.waitForTurn();
  const connection = await MongoConnection.open(address, context.signal);
  try {
    // Programs set a cursor's value by their own clocks, before they write, so no server knows what is yet to come.
    report.openTransactions?.({ isIncomplete: true, rowKey: hasIdIndex ? KEY_PATHS : undefined });
    if (hasIdIndex) hints.comparison?.confirmVisible();
    const narrowed = hints.cursor && (await planCursorQuery(connection, request, hints.cursor, !hints.comparison));
    // A document that a cursor's index misses has just changed, and comes in the next run. A comparison needs it now.
    const mayUseAnyIndex = !hasIdIndex || (!hints.comparison && (narrowed?.isRanged || narrowed?.sort));
    const cursor = connection.db.collection(name).find<Buffer>(
      { $and: [filter, ...(narrowed?.conditions ?? [])] },
      {
        raw: true,
        // A write that no majority has may yet be rolled back.
        readConcern: 'majority',
        ...(!mayUseAnyIndex && BY_ID),
        ...(narrowed?.sort && { sort: narrowed.sort, allowDiskUse: true }),
        ...chooseProjection(context),
      },
    );
    const origin = { name, isMasked: hints.hasMasks };
    for await (const rows of toPages(readBatches(cursor), origin, context))
      yield { kind: 'rows', rows, locate: (index) => locate(origin, rows[index]?.['_id']) };
  } catch (error) {
    throw await connection.explain(`Cannot read "${name}" from`, error);
  } finally {
    await connection.close();
  }
}

function failedResource(name: string, table: ResourceOptions['table'], failure: unknown): FoundResource {
  const read = (): never => {
    throw failure;
  };
  return { name, options: { table }, failure, read };
}

export async function findResources(
  address: MongoAddress,
  choice: CollectionChoice,
  { selected, signal }: ResourceSearch,
): Promise<FoundResource[]> {
  const connection = await MongoConnection.open(address, signal);
  try {
    // Asked so, the server also answers a user who may read only some collections.
    const listed = await connection.db.listCollections({}, { nameOnly: true, authorizedCollections: true }).toArray();
    const names = pickCollections(listed, choice);
    if (names.length === 0) throw noCollections(address);

    const resources: FoundResource[] = [];
    for (const name of names) {
      const { filter = {}, ...given } = withDefaults(choice.defaults, choice.named?.get(name) ?? {});
      try {
        const entry = listed.find((each) => each.name === name);
        if (!entry) throw noSuchCollection(name, listed, address);
        const hasIdIndex = entry.type === 'collection';
        const options = completeOptions(given, hasIdIndex);
        const isSelected = selected?.includes(name) ?? true;
        if (isSelected && hasIdIndex && (await hasTextIds(connection, name)))
          options.columns = withTextIds(options.columns);
        const request = { address, name, filter, hasIdIndex };
        resources.push({ name, options, read: () => flowFromPages((context) => readCollection(request, context)) });
      } catch (error) {
        // A collection that cannot be read fails alone.
        resources.push(
          failedResource(name, given.table, await connection.explain(`Cannot read "${name}" from`, error)),
        );
      }
    }
    return resources;
  } catch (error) {
    throw await connection.explain('Cannot list the collections of', error);
  } finally {
    await connection.close();
  }
}
