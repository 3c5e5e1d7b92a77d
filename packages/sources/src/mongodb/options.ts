import {
  checkChangeOptions,
  checkOptions,
  either,
  listOf,
  RESOURCE_RULES,
  rules,
  type OptionRule,
  type ResourceOptions,
} from '@millrace/connector';

/** The options of one collection of `mongodb`. */
export interface MongodbCollectionOptions extends ResourceOptions {
  /** A query document, as `find` takes it, such as `{ status: { $ne: 'draft' } }`. The server applies it. */
  filter?: object;
}

export interface MongodbOptions {
  /** `mongodb://user:password@host/database` or `mongodb+srv://…`. Its query goes to the driver. */
  url: string;
  /** Default: the one in `url`. */
  database?: string;
  /** Its identity in state. Default: the database's name. */
  name?: string;
  /** Collections and views, as a list or as a map from each name to its options. Default: every collection. */
  collections?: readonly string[] | Readonly<Record<string, MongodbCollectionOptions>>;
  /** Options for all the collections. A collection's own win. */
  defaults?: MongodbCollectionOptions;
  /** Reads a change stream: every document in the first run, and from then on each insert, update and delete. */
  changes?: boolean;
}

/** The options that say what to read, once they have been checked. */
export interface CollectionChoice {
  readonly named: ReadonlyMap<string, MongodbCollectionOptions> | undefined;
  readonly defaults: MongodbCollectionOptions;
}

export const OWNER = 'mongodb()';

const RULES = {
  url: rules.text,
  database: rules.text,
  name: rules.text,
  collections: either(listOf(rules.text), rules.object),
  defaults: rules.object,
  changes: rules.flag,
};
// A collection has no schema whose changes could be reviewed. A schema contract does that job.
const { onSchemaChange: _onSchemaChange, ...APPLICABLE_RULES } = RESOURCE_RULES;
const COLLECTION_RULES: Readonly<Record<string, OptionRule>> = { ...APPLICABLE_RULES, filter: rules.object };

export function readOptions(options: MongodbOptions): CollectionChoice {
  checkOptions(OWNER, options, RULES, ['url']);
  const { collections, defaults = {}, changes } = options;
  const named: CollectionChoice['named'] =
    collections &&
    new Map(Array.isArray(collections) ? collections.map((name: string) => [name, {}]) : Object.entries(collections));

  checkOptions(`${OWNER}, defaults`, defaults, COLLECTION_RULES);
  for (const [name, own] of named ?? []) checkOptions(`${OWNER}, collection "${name}"`, own, COLLECTION_RULES);
  if (changes) checkChangeOptions(OWNER, { defaults, named, noun: 'collection', extra: ['filter', 'maxTableNesting'] });
  return { named, defaults };
}
