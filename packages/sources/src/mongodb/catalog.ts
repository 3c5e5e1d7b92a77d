// What the server says of a database's collections.
import { PipelineError, suggest, type ResourceOptions } from '@millrace/connector';
import type { MongoAddress } from './address.js';
import type { MongoConnection } from './connection.js';
import { BY_ID, findKey } from './documents.js';
import type { CollectionChoice } from './options.js';

export interface ListedCollection {
  readonly name: string;
  /** `collection`, `view` or `timeseries`. Only the first has unique `_id`s. */
  readonly type?: string;
}

export function noSuchCollection(
  name: string,
  listed: readonly ListedCollection[],
  address: MongoAddress,
): PipelineError {
  const names = listed.map((each) => each.name);
  return new PipelineError(
    'INVALID_OPTION',
    `There is no collection "${name}" in ${address.label} that this user can see. ${suggest(name, names)}`.trimEnd(),
  );
}

export function noCollections({ label }: MongoAddress): PipelineError {
  return new PipelineError(
    'INVALID_OPTION',
    `There is no collection in ${label} that this user can see. Check "database", and name any views in "collections".`,
  );
}

/** The server's own collections, and those that `$out` and a rename fill before they get their names. */
const INTERNAL_NAME = /^(?:system\.|enxcol_\.|_mr_|tmp\.agg_out\.|tmp\w{5}\.(?:rename|convertToCapped))/;

export function pickCollections(listed: readonly ListedCollection[], { named }: CollectionChoice): string[] {
  if (named) return [...named.keys()];
  const found = listed.filter(({ name, type }) => type !== 'view' && !INTERNAL_NAME.test(name));
  return found.map(({ name }) => name).sort();
}

/** Tells whether the `_id` at either end of a collection's index is no integer. */
export async function hasTextIds({ db }: MongoConnection, name: string): Promise<boolean> {
  for (const direction of [1, -1] as const) {
    const options = { ...BY_ID, sort: { _id: direction }, projection: { _id: 1 }, raw: true };
    const document = await db.collection(name).findOne<Buffer>({}, options);
    if (document && typeof findKey(document)?._id === 'string') return true;
  }
  return false;
}

/** Declares `_id` as text, so that it holds ids of every type, and none is read as a time. The user's type wins. */
export function withTextIds(columns: ResourceOptions['columns']): ResourceOptions['columns'] {
  return { ...columns, _id: { type: 'text', ...columns?.['_id'] } };
}
