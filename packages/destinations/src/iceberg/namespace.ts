// A dataset as a namespace of the catalog. A table whose name the catalog cannot take is stored under a substitute
// name, and this file translates between the two.
import { PipelineError } from '@millrace/core';
import { createHash, randomBytes } from 'node:crypto';
import type { RestCatalog, LoadedTable, NewTable } from './catalog/catalog.js';
import { hasStatus } from './catalog/http.js';
import {
  isPlaceholder,
  PLACEHOLDER_SCHEMA,
  PLACEHOLDERS_PROPERTY,
  refusesStaging,
  withoutPlaceholderColumn,
} from './catalog/placeholder.js';
import { TableFiles, type Stores } from './catalog/table-files.js';
import { hasKeys, replaceKeys, type StorageGrant } from './catalog/vended.js';
import type { TableView } from './format/manifests.js';
import {
  FORMAT_VERSION,
  getLocation,
  type IcebergProperties,
  type IcebergSchema,
  type TableMetadata,
} from './format/metadata.js';

/** The empty table whose location holds the dataset's folder. */
export const JOURNAL_TABLE = 'millrace_journal';
/** This property holds Millrace's name of a table that is stored under a substitute name. */
export const NAME_PROPERTY = 'millrace.name';

/** Every catalog takes a name like this. */
const PLAIN_NAME = /^[a-z\d][a-z\d_]*$/;
/** Other characters than these may mean something in a URL, or in the location that the catalog makes of a name. */
const SAFE_NAME = /^[\p{L}\p{M}\p{N}_]+$/u;
const SUBSTITUTE_NAME = /_x[\da-f]{8}$/;
const NEEDS_LOCATION = /location\b.*\b(null|missing|required)|missing.*\blocation/i;
const NO_COLUMNS: IcebergSchema = { type: 'struct', 'schema-id': 0, fields: [] };

export interface IcebergTable extends TableView {
  /** Millrace's name of the table. */
  readonly name: string;
  readonly catalogName: string;
  /** It is `undefined` while the table is only staged. */
  readonly metadataLocation: string | undefined;
  /** See `placeholder.ts`. */
  readonly isPlaceholder?: boolean;
}

const isPlain = (name: string): boolean => PLAIN_NAME.test(name) && name !== JOURNAL_TABLE;

/** The folder of a dataset below one that the user gave. */
export const joinLocation = (root: string, dataset: string): string =>
  `${root.replace(/\/+$/, '')}/${dataset.replace(/[^\p{L}\p{N}_.-]/gu, '_')}`;

function makeSubstituteName(name: string): string {
  const letters = name
    .toLowerCase()
    .replace(/[^a-z\d_]+/g, '_')
    .slice(0, 200)
    .replace(/^_+|_+$/g, '');
  const hash = createHash('sha256').update(name).digest('hex').slice(0, 8);
  return `${letters || 'table'}_x${hash}`;
}

export class Namespace {
  readonly catalog: RestCatalog;
  /** Whether the catalog is known to refuse staging, so that new tables start as placeholders. */
  usesPlaceholders = false;
  private announcing: Promise<unknown> | undefined;

  constructor(
    private readonly stores: Stores,
    readonly dataset: string,
  ) {
    this.catalog = stores.catalog;
  }

  /** Lists the tables, as a map from Millrace's names to the catalog's. With `only`, no other table is looked up. */
  async listNames(only?: readonly string[]): Promise<Map<string, string>> {
    const wanted = only && new Set([...only, ...only.map(makeSubstituteName)]);
    const names = new Map<string, string>();
    for (const catalogName of await this.catalog.tables(this.dataset)) {
      if (catalogName === JOURNAL_TABLE || (wanted && !wanted.has(catalogName))) continue;
      names.set(await this.findOwnName(catalogName), catalogName);
    }
    return names;
  }

  /** Maps Millrace's names of these tables to the names to look them up by. A table in the map may not exist. */
  async findCatalogNames(names: readonly string[]): Promise<Map<string, string>> {
    // A plain name is the catalog's too, so the namespace need not be listed.
    if (names.every(isPlain)) return new Map(names.map((name) => [name, name]));
    const listed = await this.listNames(names);
    return new Map([...listed].filter(([name]) => names.includes(name)));
  }

  async load(name: string, catalogName: string, signal?: AbortSignal): Promise<IcebergTable | undefined> {
    const loaded = await this.catalog.load(this.dataset, catalogName, signal);
    return loaded && this.toTable(name, catalogName, loaded, false);
  }

  /** Loads the table, or else stages one. A staged table has a location and keys, but exists only once committed. */
  async loadOrStage(name: string): Promise<IcebergTable> {
    const catalogNames = await this.findCatalogNames([name]);
    const catalogName = catalogNames.get(name);
    if (catalogName !== undefined) return (await this.load(name, catalogName)) ?? this.stage(name, catalogName);
    const isUsable = await this.canUseName(name);
    return this.stage(name, isUsable ? name : makeSubstituteName(name));
  }

  /** Creates the namespace and a table in it, or loads the table if another run has just created it. */
  async createTable(name: string, schema: IcebergSchema, properties: IcebergProperties): Promise<IcebergTable> {
    await this.catalog.createNamespace(this.dataset);
    return this.createNow(name, name, schema, properties);
  }

  /** Takes up a table that another process has staged. */
  async resumeStaged(name: string, catalogName: string, metadata: TableMetadata): Promise<IcebergTable> {
    const grant = await this.findGrant(catalogName, getLocation(metadata));
    return this.toTable(name, catalogName, { ...grant, metadata }, true);
  }

  /** Gives access to the files that were written for a table that does not exist. */
  async filesAt(catalogName: string, location: string): Promise<TableFiles> {
    return new TableFiles(this.stores, await this.findGrant(catalogName, location));
  }

  /** Gives access to a folder that belongs to no table, and so has no vended keys. */
  ownFiles(): TableFiles {
    return new TableFiles(this.stores, {});
  }

  /** Finds keys to the location of a table that does not exist. */
  private async findGrant(catalogName: string, location: string): Promise<StorageGrant> {
    const needsNoKeys = this.usesPlaceholders || hasKeys(this.catalog.options.credentials);
    const journal = (await this.catalog.load(this.dataset, JOURNAL_TABLE)) ?? {};
    return needsNoKeys ? journal : this.askForStagedKeys(catalogName, location, journal);
  }

  private async findOwnName(catalogName: string): Promise<string> {
    if (!SUBSTITUTE_NAME.test(catalogName)) return catalogName;
    const loaded = await this.catalog.load(this.dataset, catalogName);
    const name = loaded?.metadata.properties?.[NAME_PROPERTY];
    return name !== undefined && makeSubstituteName(name) === catalogName ? name : catalogName;
  }

  /** Looking the name up tells: a catalog that cannot have such a name fails, and any other finds nothing. */
  private async canUseName(name: string): Promise<boolean> {
    if (!SAFE_NAME.test(name) || name === JOURNAL_TABLE || this.catalog.isAws) return false;
    try {
      return !(await this.catalog.load(this.dataset, name));
    } catch (error) {
      if (hasStatus(error, 400, 500)) return false;
      throw error;
    }
  }

  /**
   * A table is staged without columns or partitions, which come with its first commit. So that commit's ids hold, even
   * where the catalog builds it on what another run staged.
   */
  private createStaged(name: string, location?: string): Promise<LoadedTable> {
    return this.create({
      name,
      location,
      schema: NO_COLUMNS,
      properties: { 'format-version': `${FORMAT_VERSION}` },
      'stage-create': true,
    });
  }

  /**
   * Lakekeeper keeps a staged table, and would replace it with another if it were staged again, so it is asked for keys.
   * Polaris keeps nothing, and vends keys to the location only when a table is staged there.
   */
  private async askForStagedKeys(catalogName: string, location: string, earlier: StorageGrant): Promise<StorageGrant> {
    const keys = await this.catalog.loadKeys(this.dataset, catalogName);
    const fitsLocation = keys.some(({ prefix }) => `${location}/`.startsWith(prefix));
    return fitsLocation ? replaceKeys(earlier, keys) : this.createStaged(catalogName, location);
  }

  private async stage(name: string, catalogName: string): Promise<IcebergTable> {
    if (this.usesPlaceholders) return this.createPlaceholder(name, catalogName);
    try {
      return this.toTable(name, catalogName, await this.createStaged(catalogName), true);
    } catch (error) {
      if (!refusesStaging(error)) return this.loadAfterConflict(name, catalogName, error);
    }
    await this.announcePlaceholders();
    return this.createPlaceholder(name, catalogName);
  }

  /** A write's tables are staged together, and share one commit. */
  private async announcePlaceholders(): Promise<void> {
    const updates = [{ action: 'set-properties', updates: { [PLACEHOLDERS_PROPERTY]: 'true' } }];
    this.announcing ??= this.catalog
      .commit(this.dataset, JOURNAL_TABLE, { requirements: [], updates })
      .catch((error: unknown) => {
        this.announcing = undefined;
        throw error;
      });
    await this.announcing;
    this.usesPlaceholders = true;
  }

  private createPlaceholder(name: string, catalogName: string): Promise<IcebergTable> {
    return this.createNow(name, catalogName, PLACEHOLDER_SCHEMA, name === catalogName ? {} : { [NAME_PROPERTY]: name });
  }

  private async createNow(
    name: string,
    catalogName: string,
    schema: IcebergSchema,
    properties: IcebergProperties,
  ): Promise<IcebergTable> {
    const allProperties = { 'format-version': `${FORMAT_VERSION}`, ...properties };
    try {
      const created = await this.create({
        name: catalogName,
        schema,
        properties: allProperties,
        'stage-create': false,
      });
      return this.toTable(name, catalogName, created, false);
    } catch (error) {
      return this.loadAfterConflict(name, catalogName, error);
    }
  }

  /** Glue chooses no location, and refuses a table without one. */
  private async create(table: NewTable): Promise<LoadedTable> {
    const { catalog, dataset } = this;
    // A dropped table's files may stay behind, so each table gets a folder that none has had.
    const createIn = (folder: string): Promise<LoadedTable> => {
      const location = `${folder.replace(/\/+$/, '')}/${table.name}-${randomBytes(4).toString('hex')}`;
      return catalog.create(dataset, { ...table, location });
    };
    const { location: root } = catalog.options;
    if (root !== undefined && table.location === undefined) return createIn(joinLocation(root, dataset));
    try {
      return await catalog.create(dataset, table);
    } catch (error) {
      if (table.location !== undefined || !hasStatus(error, 400) || !NEEDS_LOCATION.test(error.message)) throw error;
      const properties = await catalog.findNamespace(dataset);
      const folder = properties?.['location'] ?? properties?.['locationUri'];
      if (folder) return createIn(folder);
      const advice = `Give iceberg() a "location" for new tables, such as 's3://bucket/folder', or give the namespace one.`;
      throw new PipelineError('INVALID_OPTION', `${error.message} ${advice}`);
    }
  }

  /** Loads the table if `error` says that it already exists, and otherwise throws `error`. */
  private async loadAfterConflict(name: string, catalogName: string, error: unknown): Promise<IcebergTable> {
    const table = hasStatus(error, 409) ? await this.load(name, catalogName) : undefined;
    if (!table) throw error;
    return table;
  }

  private toTable(name: string, catalogName: string, loaded: LoadedTable, isStaged: boolean): IcebergTable {
    const isUnfilled = isPlaceholder(loaded.metadata);
    const metadata = isUnfilled ? withoutPlaceholderColumn(loaded.metadata) : loaded.metadata;
    const renewKeys = async (): Promise<StorageGrant | undefined> => {
      const reloaded = await this.catalog.load(this.dataset, catalogName);
      return reloaded ?? (isStaged ? this.askForStagedKeys(catalogName, getLocation(metadata), loaded) : undefined);
    };
    return {
      name,
      catalogName,
      metadata,
      metadataLocation: isStaged ? undefined : (loaded['metadata-location'] ?? ''),
      isPlaceholder: isUnfilled,
      files: new TableFiles(this.stores, loaded, renewKeys),
    };
  }
}
