import { defineDynamicSource, flowFromPages, type SourcePage } from '@millrace/connector';
import {
  checkOptions,
  either,
  keyList,
  listOf,
  PipelineError,
  rules,
  withDefaults,
  type DynamicSource,
  type FoundResource,
  type ReadContext,
  type ResourceOptions,
} from '@millrace/core';
import { addressOf, type Address } from './address.js';
import { chooser, columnsNamed } from './columns.js';
import { connect, failureOf } from './connect.js';
import { TABLE_RULES, type SqlDatabaseOptions, type TableOptions } from './options.js';
import { noSuchTable, readTable } from './read-table.js';
import { tableRelation, type CatalogEntry, type Session, type SqlColumn } from './session.js';

/** What `sqlDatabase` gives, to pass to `run`. It has a resource for each table, under the table's name. */
export interface SqlDatabase extends DynamicSource {}

const OWNER = 'sqlDatabase()';
const RULES = {
  url: rules.text,
  name: rules.text,
  schema: rules.text,
  tables: either(listOf(rules.text), rules.object),
  excludeTables: listOf(rules.text),
  defaults: rules.object,
};

const NO_KEY =
  'This table has a cursor but no primary key among its columns, so its rows are appended, and one that changes is added again. ' +
  `Give it a "primaryKey", or writeDisposition: 'append' if that is meant.`;

/** A resource's options, from the user's and the catalog's. */
function resourceOptions(
  given: ResourceOptions,
  columns: readonly SqlColumn[],
  key: readonly string[],
): ResourceOptions {
  const primaryKey = given.primaryKey ?? (key.length > 0 ? key : undefined);
  const hasKey = keyList(primaryKey).length + keyList(given.mergeKey).length > 0;
  // JSON has a null of its own, and a value that its type does not hold leaves one in its column.
  const required = columns.filter(({ isNotNull, unheld, type }) => isNotNull && !unheld && type.type !== 'json');
  // A validator or a contract may leave out a value that the table has.
  const nullability = Object.fromEntries(
    given.validate || given.schemaContract
      ? []
      : required.map(({ name }) => [name, { nullable: false, ...given.columns?.[name] }]),
  );
  const writeDisposition = given.writeDisposition ?? (!given.incremental ? 'replace' : hasKey ? 'merge' : 'append');
  return { ...given, writeDisposition, primaryKey, columns: { ...given.columns, ...nullability } };
}

class Schema {
  /** The names in `defaults.excludeColumns` that no table has had yet. */
  private readonly unmatched: Set<string>;

  constructor(
    private readonly session: Session,
    private readonly address: Address,
    private readonly options: SqlDatabaseOptions,
  ) {
    this.unmatched = new Set(options.defaults?.excludeColumns);
  }

  async resources(
    named: ReadonlyMap<string, TableOptions> | undefined,
    chosen: readonly string[] | undefined,
  ): Promise<FoundResource[]> {
    const resources: FoundResource[] = [];
    for (const name of this.pick(await this.session.list(this.options.schema), named)) {
      const isRead = chosen?.includes(name) ?? true;
      if (!isRead) this.unmatched.clear();
      resources.push(await this.resource(name, named?.get(name) ?? {}, isRead));
    }
    return resources;
  }

  private pick(listed: readonly CatalogEntry[], named: ReadonlyMap<string, TableOptions> | undefined): string[] {
    const {
      address,
      options: { schema, excludeTables = [] },
    } = this;
    const known = new Set(listed.map(({ name }) => name));
    const unknown = [...(named?.keys() ?? []), ...excludeTables].find((name) => !known.has(name));
    if (unknown !== undefined) throw noSuchTable(unknown, listed, { address, schema });
    const names = named
      ? [...named.keys()]
      : listed
          .filter(({ name, isTable }) => isTable && !name.startsWith('_mr_'))
          .map(({ name }) => name)
          .sort();
    if (names.length > 0 || named) return names.filter((name) => !excludeTables.includes(name));
    const place = `${schema === undefined ? 'the default schema' : `the schema "${schema}"`} of ${address.label}`;
    throw new PipelineError(
      'INVALID_OPTION',
      `There is no table in ${place} that this user can see. Check "schema", and name any views in "tables".`,
    );
  }

  /** A table that cannot be described fails alone, when it is read. */
  private async resource(name: string, own: TableOptions, isRead: boolean): Promise<FoundResource> {
    const {
      address,
      session,
      unmatched,
      options: { schema, defaults = {} },
    } = this;
    const {
      where,
      limit,
      reflectionLevel,
      includeColumns: _include,
      excludeColumns: _exclude,
      ...given
    } = withDefaults(defaults, own);
    const read = {
      where,
      limit,
      reflectionLevel,
      includeColumns: own.includeColumns,
      excludeColumns: own.excludeColumns,
    };
    const isFull = reflectionLevel !== 'limited';
    const matchesRows =
      given.writeDisposition === 'merge' ||
      given.writeDisposition === 'scd2' ||
      (given.incremental && !given.writeDisposition);
    const wantsKey = given.primaryKey === undefined && (isFull || matchesRows);
    const relation = tableRelation(session.dialect, schema, name);
    const choose = (names: readonly string[]): ReadonlySet<string> => {
      for (const column of unmatched) if (columnsNamed(column, names).length > 0) unmatched.delete(column);
      return chooser(`"${name}"`, read, defaults)(names);
    };
    let options: ResourceOptions = {};
    let failure: PipelineError | undefined;
    try {
      const columns =
        (isRead && (isFull || wantsKey || unmatched.size > 0) && (await session.describe(relation, choose, isFull))) ||
        [];
      const key = isRead && wantsKey ? await session.primaryKey(relation) : [];
      options = resourceOptions(
        given,
        columns,
        key.every((part) => columns.some((column) => column.name === part)) ? key : [],
      );
    } catch (error) {
      failure = failureOf(address, `Cannot read "${name}" from`, error);
    }
    async function* pages(context: ReadContext): AsyncGenerator<SourcePage> {
      if (failure) throw failure;
      if (options.writeDisposition === 'append' && !given.writeDisposition) context.report.warn(NO_KEY);
      for (const column of unmatched)
        context.report.warn(
          `"excludeColumns" in "defaults" names "${column}", but no table has such a column. Check its spelling.`,
        );
      unmatched.clear();
      yield* readTable({ address, schema, target: { table: name }, options: read, shared: defaults }, context);
    }
    return { name, options, read: () => flowFromPages(pages) };
  }
}

/**
 * A source with the tables of one schema in PostgreSQL, MySQL, MariaDB or SQLite, found anew for each run. A table is
 * replaced, or merged on its primary key when it has a cursor.
 */
export function sqlDatabase(options: SqlDatabaseOptions): SqlDatabase {
  checkOptions(OWNER, options, RULES, ['url']);
  const { url, schema, tables, defaults = {} } = options;
  const named =
    tables &&
    new Map<string, TableOptions>(
      Array.isArray(tables) ? tables.map((name: string) => [name, {}]) : Object.entries(tables),
    );
  checkOptions(`${OWNER}, defaults`, defaults, TABLE_RULES);
  for (const [name, own] of named ?? []) checkOptions(`${OWNER}, table "${name}"`, own, TABLE_RULES);
  const address = addressOf(OWNER, url);
  const name = options.name ?? ([address.database, schema].filter(Boolean).join('.') || address.kind);
  return defineDynamicSource({ name }, async ({ selected: chosen, signal }) => {
    const session = await connect(address, signal);
    try {
      return await new Schema(session, address, options).resources(named, chosen);
    } catch (error) {
      throw failureOf(address, 'Cannot list the tables of', error);
    } finally {
      await session.close();
    }
  });
}
