// A dataset as a namespace of the catalog. A table whose name the catalog cannot take is stored under a substitute
// name, and this file translates between the two.
import { createHash } from 'node:crypto';
import type { RestCatalog, LoadedTable } from './catalog/catalog.js';
import { hasStatus } from './catalog/http.js';
import { TableFiles, type Stores } from './catalog/table-files.js';
import { hasKeys } from './catalog/vended.js';
import type { TableView } from './format/manifests.js';
import { FORMAT_VERSION, getLocation, type IcebergProperties, type IcebergSchema } from './format/metadata.js';

/** The empty table whose location holds the dataset's folder. */
export const JOURNAL_TABLE = 'millrace_journal';
/** This property holds Millrace's name of a table that is stored under a substitute name. */
export const NAME_PROPERTY = 'millrace.name';

/** Every catalog takes a name like this. */
const PLAIN_NAME = /^[a-z\d][a-z\d_]*$/;
/** Other characters than these may mean something in a URL, or in the location that the catalog makes of a name. */
const SAFE_NAME = /^[\p{L}\p{M}\p{N}_]+$/u;
const SUBSTITUTE_NAME = /_x[\da-f]{8}$/;
const NO_COLUMNS: IcebergSchema = { type: 'struct', 'schema-id': 0, fields: [] };

export interface IcebergTable extends TableView {
  /** Millrace's name of the table. */
  readonly name: string;
  readonly catalogName: string;
  /** It is `undefined` while the table is only staged. */
  readonly metadataLocation: string | undefined;
}

const isPlain = (name: string): boolean => PLAIN_NAME.test(name) && name !== JOURNAL_TABLE;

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
    try {
      const created = await this.catalog.create(this.dataset, {
        name,
        schema,
        properties: { 'format-version': `${FORMAT_VERSION}`, ...properties },
        'stage-create': false,
      });
      return this.toTable(name, name, created, false);
    } catch (error) {
      return this.loadAfterConflict(name, name, error);
    }
  }

  /** Gives access to the files that were written for a table that does not exist. */
  async filesAt(catalogName: string, location: string): Promise<TableFiles> {
    // Without keys of our own, only staging a table at that location makes the catalog vend keys to it.
    const grant = hasKeys(this.catalog.options.credentials)
      ? await this.catalog.load(this.dataset, JOURNAL_TABLE)
      : await this.createStaged(catalogName, location);
    return new TableFiles(this.stores, grant ?? {}, async () => undefined);
  }

  private async findOwnName(catalogName: string): Promise<string> {
    if (!SUBSTITUTE_NAME.test(catalogName)) return catalogName;
    const loaded = await this.catalog.load(this.dataset, catalogName);
    const name = loaded?.metadata.properties?.[NAME_PROPERTY];
    return name !== undefined && makeSubstituteName(name) === catalogName ? name : catalogName;
  }

  /** Looking the name up tells: a catalog that cannot have such a name fails, and any other finds nothing. */
  private async canUseName(name: string): Promise<boolean> {
    if (!SAFE_NAME.test(name) || name === JOURNAL_TABLE) return false;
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
    return this.catalog.create(this.dataset, {
      name,
      location,
      schema: NO_COLUMNS,
      properties: { 'format-version': `${FORMAT_VERSION}` },
      'stage-create': true,
    });
  }

  private async stage(name: string, catalogName: string): Promise<IcebergTable> {
    try {
      return this.toTable(name, catalogName, await this.createStaged(catalogName), true);
    } catch (error) {
      return this.loadAfterConflict(name, catalogName, error);
    }
  }

  /** Loads the table if `error` says that it already exists, and otherwise throws `error`. */
  private async loadAfterConflict(name: string, catalogName: string, error: unknown): Promise<IcebergTable> {
    const table = hasStatus(error, 409) ? await this.load(name, catalogName) : undefined;
    if (!table) throw error;
    return table;
  }

  private toTable(name: string, catalogName: string, loaded: LoadedTable, isStaged: boolean): IcebergTable {
    const { metadata } = loaded;
    const renewKeys = async (): Promise<LoadedTable | undefined> => {
      const reloaded = await this.catalog.load(this.dataset, catalogName);
      return reloaded ?? (isStaged ? this.createStaged(catalogName, getLocation(metadata)) : undefined);
    };
    return {
      name,
      catalogName,
      metadata,
      metadataLocation: isStaged ? undefined : (loaded['metadata-location'] ?? ''),
      files: new TableFiles(this.stores, loaded, renewKeys),
    };
  }
}
