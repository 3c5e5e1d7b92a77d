// A dataset in the catalog: its tables under Millrace's names for them.
import { createHash } from 'node:crypto';
import type { Catalog, LoadedTable } from './catalog/catalog.js';
import { CatalogError, hasStatus } from './catalog/http.js';
import { TableFiles, type Stores } from './catalog/table-files.js';
import { hasKeys } from './catalog/vended.js';
import type { TableView } from './format/manifests.js';
import { FORMAT_VERSION, getLocation, type IcebergProperties, type IcebergSchema } from './format/metadata.js';

export const JOURNAL_TABLE = 'millrace_journal';
/** The name of a table that the catalog has under another. */
export const NAME_PROPERTY = 'millrace.name';

/** Every catalog takes these. */
const PLAIN_NAME = /^[a-z\d][a-z\d_]*$/;
/** Other characters may mean something in a URL, or in the location that the catalog makes of a name. */
const SAFE_NAME = /^[\p{L}\p{M}\p{N}_]+$/u;
const SUBSTITUTE_NAME = /_x[\da-f]{8}$/;
const NO_COLUMNS: IcebergSchema = { type: 'struct', 'schema-id': 0, fields: [] };

export interface IcebergTable extends TableView {
  readonly name: string;
  readonly catalogName: string;
  /** Absent while the table is only staged. */
  readonly metadataLocation: string | undefined;
}

const isPlain = (name: string): boolean => PLAIN_NAME.test(name) && name !== JOURNAL_TABLE;

function makeSubstituteName(name: string): string {
  const letters = name
    .toLowerCase()
    .replace(/[^a-z\d_]+/g, '_')
    .slice(0, 200)
    .replace(/^_+|_+$/g, '');
  return `${letters || 'table'}_x${createHash('sha256').update(name).digest('hex').slice(0, 8)}`;
}

export class Namespace {
  readonly catalog: Catalog;

  constructor(
    private readonly stores: Stores,
    readonly dataset: string,
  ) {
    this.catalog = stores.catalog;
  }

  /** The catalog's name of each table, by Millrace's. With `only`, no other table is looked up. */
  async names(only?: readonly string[]): Promise<Map<string, string>> {
    const wanted = only && new Set([...only, ...only.map(makeSubstituteName)]);
    const names = new Map<string, string>();
    for (const listed of await this.catalog.tables(this.dataset)) {
      if (wanted && !wanted.has(listed)) continue;
      const own = SUBSTITUTE_NAME.test(listed)
        ? (await this.catalog.load(this.dataset, listed))?.metadata.properties?.[NAME_PROPERTY]
        : undefined;
      if (listed !== JOURNAL_TABLE)
        names.set(own !== undefined && makeSubstituteName(own) === listed ? own : listed, listed);
    }
    return names;
  }

  async load(name: string, catalogName: string, signal?: AbortSignal): Promise<IcebergTable | undefined> {
    const loaded = await this.catalog.load(this.dataset, catalogName, signal);
    return loaded && this.toTable(name, catalogName, loaded, false);
  }

  /** The catalog's names to look these tables up by, each by Millrace's name. A table may be listed and not exist. */
  async lookupNames(names: readonly string[]): Promise<Map<string, string>> {
    // A plain name is the catalog's too, so the namespace need not be listed.
    if (names.every(isPlain)) return new Map(names.map((name) => [name, name]));
    const listed = await this.names(names);
    return new Map([...listed].filter(([name]) => names.includes(name)));
  }

  /** The table, or else a staged one: it has a location and keys to it, but exists only once it is committed. */
  async loadOrStage(name: string): Promise<IcebergTable> {
    const known = (await this.lookupNames([name])).get(name);
    const found = known === undefined ? undefined : await this.load(name, known);
    return found ?? this.stage(name, known ?? ((await this.allows(name)) ? name : makeSubstituteName(name)));
  }

  async createTable(name: string, schema: IcebergSchema, properties: IcebergProperties): Promise<IcebergTable> {
    await this.catalog.createNamespace(this.dataset);
    const loaded = await this.catalog
      .create(this.dataset, {
        name,
        schema,
        properties: { 'format-version': `${FORMAT_VERSION}`, ...properties },
        'stage-create': false,
      })
      .catch(async (error: unknown) => {
        return (hasStatus(error, 409) && (await this.catalog.load(this.dataset, name))) || Promise.reject(error);
      });
    return this.toTable(name, name, loaded, false);
  }

  /** The files that were written for a table that does not exist. */
  async filesAt(catalogName: string, location: string): Promise<TableFiles> {
    const grant = hasKeys(this.catalog.options.credentials)
      ? await this.catalog.load(this.dataset, JOURNAL_TABLE)
      : await this.reserve(catalogName, location);
    return new TableFiles(this.stores, grant ?? {}, async () => undefined);
  }

  /** A catalog that cannot have such a name fails to look it up, where any other finds nothing. */
  private async allows(name: string): Promise<boolean> {
    if (!SAFE_NAME.test(name) || name === JOURNAL_TABLE) return false;
    return this.catalog.load(this.dataset, name).then(
      (found) => !found,
      (error: unknown) =>
        error instanceof CatalogError && (error.status === 400 || error.status === 500) ? false : Promise.reject(error),
    );
  }

  /** Columns and partitions come with the commit. So its ids hold, even where the catalog builds it on what another run staged. */
  private reserve(name: string, location?: string): Promise<LoadedTable> {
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
      return this.toTable(name, catalogName, await this.reserve(catalogName), true);
    } catch (error) {
      return (hasStatus(error, 409) && (await this.load(name, catalogName))) || Promise.reject(error);
    }
  }

  private toTable(name: string, catalogName: string, loaded: LoadedTable, isStaged: boolean): IcebergTable {
    const { metadata } = loaded;
    const renew = async (): Promise<LoadedTable | undefined> =>
      (await this.catalog.load(this.dataset, catalogName)) ??
      (isStaged ? this.reserve(catalogName, getLocation(metadata)) : undefined);
    return {
      name,
      catalogName,
      metadata,
      metadataLocation: isStaged ? undefined : (loaded['metadata-location'] ?? ''),
      files: new TableFiles(this.stores, loaded, renew),
    };
  }
}
