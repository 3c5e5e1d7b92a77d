// The collections that a change log reads, and what its position records of each.
import {
  areSpellings,
  PipelineError,
  withDefaults,
  type ChangeLogContext,
  type ChangeTable,
} from '@millrace/connector';
import { createHash } from 'node:crypto';
import type { CollectionInfo, Document } from 'mongodb';
import type { MongoAddress } from '../address.js';
import { hasTextIds, noCollections, noSuchCollection, pickCollections, withTextIds } from '../catalog.js';
import type { MongoConnection } from '../connection.js';
import type { DocumentOrigin } from '../documents.js';
import { KEY_PATHS } from '../ids.js';
import type { CollectionChoice, MongodbCollectionOptions } from '../options.js';

/** What a change log is asked to read. */
export interface ChangeRequest extends CollectionChoice {
  /** The source's identity in state. */
  readonly source: string;
  readonly address: MongoAddress;
}

/** What a position holds of each table. */
export interface TableRecord {
  readonly table: string;
  readonly collection: string;
  /** A collection that is made anew gets another. It is null while there is none. */
  readonly uuid: string | null;
  readonly filterHash: string | null;
  readonly deletes: string;
  readonly hasHistory?: true;
  /** Set once the collection's changes have been passed over. The destination still has its rows. */
  readonly isUnread?: true;
}

/** Whether the destination has rows, or versions, that the source no longer has. */
export const keepsDeletedRows = ({ deletes, hasHistory }: TableRecord): boolean =>
  deletes !== 'remove' || hasHistory === true;

export interface CapturedCollection extends DocumentOrigin {
  readonly filter: Document | undefined;
  readonly definition: ChangeTable;
  /** How the collection is now. */
  readonly record: TableRecord;
}

/** With these, a document may enter or leave a filter without a change. */
const UNSTEADY_OPERATOR = /"(\$\$NOW|\$\$CLUSTER_TIME|\$rand|\$sampleRate|\$where|\$function)"/;
const LEAVE_OUT = 'Leave it out, and load it with another mongodb(), without "changes".';

const refuse = (problem: string): PipelineError => new PipelineError('INVALID_OPTION', problem);

/** The command that has the server keep each version of a collection's documents. */
export const enablePostImages = (name: string, { database }: MongoAddress): string =>
  `db.getSiblingDB(${JSON.stringify(database)}).runCommand(` +
  `{ collMod: ${JSON.stringify(name)}, changeStreamPreAndPostImages: { enabled: true } })`;

/** A history needs each version of a document, and only an event's post-image has that. */
function checkHistory({ name, options }: CollectionInfo, address: MongoAddress): void {
  if (options?.['changeStreamPreAndPostImages']?.enabled) return;
  throw refuse(
    `writeDisposition: 'scd2' needs the server to keep each version of the documents of "${name}". ` +
      `Have an administrator run: ${enablePostImages(name, address)}`,
  );
}

/** The server applies a filter only to the documents that it still has, so a deleted one's last values are unknown. */
function checkFilter(record: TableRecord): void {
  if (record.filterHash === null || !keepsDeletedRows(record)) return;
  const option = record.hasHistory ? "writeDisposition: 'scd2'" : `deletes: '${record.deletes}'`;
  throw refuse(
    `With "changes", "${record.collection}" cannot have both a "filter" and ${option}, since a deleted document could ` +
      'lack its last change. Remove the filter, and apply it in the destination.',
  );
}

export class CollectionFinder {
  /** By UUID, the collections that are known to have `_id`s other than integers. */
  private readonly withTextIds = new Set<string>();

  constructor(
    private readonly connection: MongoConnection,
    private readonly request: ChangeRequest,
    private readonly context: ChangeLogContext,
  ) {}

  isSameTable(one: string, other: string): boolean {
    const isSpelling = this.context.settings.naming !== 'direct' && areSpellings(one, other);
    return one.toLowerCase() === other.toLowerCase() || isSpelling;
  }

  /** A collection that has loaded and is gone is among them, as an empty one. */
  async find(records: readonly TableRecord[]): Promise<CapturedCollection[]> {
    const { address, named } = this.request;
    const listed = await this.connection.db.listCollections({}, { nameOnly: false }).toArray();
    const names = pickCollections(listed, this.request);
    if (!named) {
      const followed = records.filter(({ isUnread, table, collection }) => !isUnread && table === collection);
      const gone = followed.filter(({ table }) => !names.some((name) => this.isSameTable(name, table)));
      names.push(...gone.map(({ collection }) => collection));
    }
    if (names.length === 0) throw noCollections(address);

    const infos = new Map(listed.map((info) => [info.name, info]));
    const collections: CapturedCollection[] = [];
    for (const name of names) {
      const info = infos.get(name);
      if (!info && !records.some(({ collection }) => collection === name))
        throw noSuchCollection(name, listed, address);
      const collection = await this.describe(name, info);
      const namesake = collections.find(({ record }) => this.isSameTable(record.table, collection.record.table));
      if (namesake)
        throw refuse(`"${namesake.name}" and "${name}" would load into one table. Give one another "table".`);
      collections.push(collection);
    }
    return collections;
  }

  private async describe(name: string, info: CollectionInfo | undefined): Promise<CapturedCollection> {
    const { address, defaults, named, source } = this.request;
    if (info && info.type !== 'collection')
      throw refuse(`"${name}" is a view or a time series, which has no change stream. ${LEAVE_OUT}`);
    const options = withDefaults(defaults, named?.get(name) ?? {});
    const table = typeof options.table === 'string' ? options.table : name;
    // The rows of a plain reading are another resource's, which no delete in the stream would reach.
    if (this.context.listOtherWriters(table).includes(name))
      throw refuse(
        `"${table}" has rows that were loaded without "changes", and some may have been deleted since. ` +
          `Remove them with "millrace drop ${source}.${name}", or give it another "table".`,
      );

    const uuid = info?.info?.uuid?.toString('hex') ?? null;
    if (uuid !== null && !this.withTextIds.has(uuid) && (await hasTextIds(this.connection, name)))
      this.withTextIds.add(uuid);
    const { mask, deletes = 'remove', maxTableNesting, schemaContract, partitionBy, clusterBy } = options;
    const columns = uuid !== null && this.withTextIds.has(uuid) ? withTextIds(options.columns) : options.columns;
    const filterHash = this.hashFilter(name, options);
    const hasHistory = options.writeDisposition === 'scd2';
    const record = { table, collection: name, uuid, filterHash, deletes, ...(hasHistory && { hasHistory }) };
    checkFilter(record);
    if (hasHistory && info) checkHistory(info, address);
    return {
      name,
      isMasked: mask !== undefined,
      filter: filterHash === null ? undefined : options.filter,
      definition: {
        name: table,
        primaryKey: KEY_PATHS,
        ...(hasHistory && { writeDisposition: 'scd2' }),
        // The engine checks which of a column's options a change log takes.
        columns: columns as ChangeTable['columns'],
        mask,
        deletes,
        maxTableNesting,
        schemaContract,
        partitionBy,
        clusterBy,
      },
      record,
    };
  }

  /** The state gets only a hash, since a filter may hold personal data. */
  private hashFilter(name: string, { filter = {} }: MongodbCollectionOptions): string | null {
    const text = this.connection.driver.BSON.EJSON.stringify(filter, { relaxed: false });
    const operator = UNSTEADY_OPERATOR.exec(text)?.[1];
    if (operator)
      throw refuse(
        `The "filter" of "${name}" has ${operator}, so a document could enter or leave it without a change. ` +
          'Remove that, or load the collection with another mongodb(), without "changes".',
      );
    return text === '{}' ? null : createHash('sha256').update(text).digest('hex').slice(0, 32);
  }
}
