import { defineDynamicSource, type ChangeLogResource, type DynamicSource } from '@millrace/connector';
import { parseAddress, type MongoAddress } from './address.js';
import { readOptions, type CollectionChoice, type MongodbOptions } from './options.js';

/** What `mongodb` gives, to pass to `run`. It has a resource for each collection, or with `changes` one for all. */
export interface Mongodb extends DynamicSource {}

function defineChangeLog(source: string, address: MongoAddress, choice: CollectionChoice): ChangeLogResource {
  const { onBadRow, maxBadRows, after } = choice.defaults;
  return {
    name: 'changes',
    options: { onBadRow, maxBadRows, after },
    async open(context) {
      const { openChangeLog } = await import('./changes/log.js');
      return openChangeLog({ source, address, ...choice }, context);
    },
  };
}

/**
 * A source with the collections of one MongoDB database, found anew for each run. A collection is replaced, or merged
 * on its `_id` when it has a cursor. With `changes`, the tables follow the server's change stream.
 */
export function mongodb(options: MongodbOptions): Mongodb {
  const choice = readOptions(options);
  const address = parseAddress(options.url, options.database);
  const name = options.name ?? address.database;
  return defineDynamicSource({ name }, async (search) => {
    if (options.changes) return [defineChangeLog(name, address, choice)];
    // This loads late, so that a program without a MongoDB source starts sooner.
    const { findResources } = await import('./resources.js');
    return findResources(address, choice, search);
  });
}
