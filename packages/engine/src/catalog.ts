import {
  pageSeenChange,
  rootTableName,
  type ColumnType,
  type DestinationClient,
  type ResourceId,
  type ResourceState,
  type Schema,
  type SeenEntry,
  type SeenPage,
  type StoredTable,
  type TableWriter,
} from '@millrace/core';
import { parseState } from './incremental/state-document.js';
import { hasUnlistedWriters, isSameWriter, withWriters } from './ownership/writers.js';
import { listUnits, type Manifest } from './packages/manifest.js';
import { openStateChange } from './packages/seen-files.js';
import type { SealedPackage } from './packages/store.js';
import { findStoredType } from './normalize/schema/stored-types.js';
import { isKeyUsed } from './undo/undone-loads.js';

export const isSameResource = (a: ResourceId, b: ResourceId): boolean =>
  a.source === b.source && a.resource === b.resource;

/** The stored schemas as they will be once `pending` packages load. */
export function schemasAfter(stored: readonly Schema[], pending: readonly Manifest[]): Schema[] {
  const schemas = new Map(stored.map((schema) => [rootTableName(schema).toLowerCase(), schema]));
  for (const write of pending.flatMap(({ writes }) => writes)) {
    const root = rootTableName(write.schema).toLowerCase();
    schemas.set(root, withWriters(write.schema.tables, schemas.get(root), write));
  }
  return [...schemas.values()];
}

export type CatalogSource = Pick<
  DestinationClient,
  'readSchemas' | 'readStates' | 'readSeen' | 'readSeenInPages' | 'readLoads' | 'describe'
>;

export async function readStoredSeen(
  client: CatalogSource,
  id: ResourceId,
  take: (entries: readonly SeenEntry[]) => void,
): Promise<void> {
  if (client.readSeenInPages) await client.readSeenInPages(id, take);
  else take(await client.readSeen(id));
}

export interface StoredRecords {
  readonly schemas: readonly Schema[];
  readonly states: readonly ResourceState[];
}

/** What someone has taken away from a root table or its nested tables. */
export interface Damage {
  readonly isRootMissing: boolean;
  readonly description: string;
}

function describeDamage({ tables }: Schema, described: readonly StoredTable[]): Damage | undefined {
  for (const { name, parent, columns } of tables) {
    const found = described.find((table) => table.name.toLowerCase() === name.toLowerCase());
    if (!found) return { isRootMissing: !parent, description: `the table "${name}" was dropped` };
    const present = new Set(found.columns.map((column) => column.name.toLowerCase()));
    const lost = columns.find((column) => !column.untyped && !present.has(column.name.toLowerCase()));
    if (lost) return { isRootMissing: false, description: `the column "${lost.name}" of "${name}" was dropped` };
  }
  return undefined;
}

/** The schemas and state that extraction starts from: the destination's, as they will be once pending packages load. */
export class Catalog {
  private readonly schemas = new Map<string, Schema>();

  private constructor(
    private readonly pipeline: string,
    private readonly client: CatalogSource,
    /** The packages that have not loaded. */
    private readonly packages: readonly SealedPackage[],
    schemas: readonly Schema[],
    readonly states: readonly ResourceState[],
  ) {
    for (const schema of schemasAfter(schemas, this.pending))
      this.schemas.set(rootTableName(schema).toLowerCase(), schema);
  }

  static async read(pipeline: string, client: CatalogSource, pending: readonly SealedPackage[]): Promise<Catalog> {
    const states = await client.readStates();
    return Catalog.over({ states, schemas: await client.readSchemas() }, pipeline, client, pending);
  }

  /** Makes a catalog of schemas and states that have been read already. */
  static over(
    stored: StoredRecords,
    pipeline: string,
    client: CatalogSource,
    pending: readonly SealedPackage[],
  ): Catalog {
    let { states } = stored;
    for (const { loadId, states: changes } of pending.map(({ manifest }) => manifest)) {
      states = [
        ...states.filter((state) => !changes.some((change) => isSameResource(change, state))),
        ...changes.map((change) => ({ ...change, loadId })),
      ];
    }
    return new Catalog(pipeline, client, pending, stored.schemas, states);
  }

  private get pending(): Manifest[] {
    return this.packages.map(({ manifest }) => manifest);
  }

  get hasPendingPackages(): boolean {
    return this.pending.length > 0;
  }

  /** Destinations tell names apart without regard to case. */
  findSchema(root: string): Schema | undefined {
    return this.schemas.get(root.toLowerCase());
  }

  /** The stored type of a top-level key of a root table's rows. */
  findColumnType(root: string, key: string): ColumnType | undefined {
    return findStoredType(this.findSchema(root), [key]);
  }

  hasTable(lowerCaseName: string): boolean {
    return [...this.schemas.values()].some(({ tables }) =>
      tables.some(({ name }) => name.toLowerCase() === lowerCaseName),
    );
  }

  /** The resources that have rows in a root table. Of those from format version 1, it knows this pipeline's. */
  listWriters(root: string): TableWriter[] {
    const schema = this.findSchema(root);
    const listed = schema?.writers ?? [];
    if (!schema || !hasUnlistedWriters(schema)) return [...listed];
    const unlisted = this.states
      .filter((state) => parseState(state).tables.includes(rootTableName(schema)))
      .map(({ source, resource }) => ({ pipeline: this.pipeline, source, resource, unit: resource, mark: 0 }))
      .filter((writer) => !listed.some((other) => isSameWriter(other, writer)));
    return [...listed, ...unlisted];
  }

  /** The writer that a resource of this pipeline is in a root table, if it has rows there. */
  findWriter(root: string, id: ResourceId): TableWriter | undefined {
    const wanted = { pipeline: this.pipeline, source: id.source, resource: id.resource };
    const isWanted = (writer: TableWriter): boolean => isSameWriter(writer, wanted);
    return this.findSchema(root)?.writers?.find(isWanted) ?? this.listWriters(root).find(isWanted);
  }

  hasRowsFrom(root: string, id: ResourceId): boolean {
    return this.findWriter(root, id) !== undefined;
  }

  /**
   * Finds what has been dropped from some root tables. A table without nested ones that is gone has no schema either,
   * so unless its columns matter it is not looked at. Nor is one that a pending package will write.
   */
  async findDamage(roots: readonly string[], columnsMatter: boolean): Promise<Map<string, Damage>> {
    const pendingRoots = this.pending.flatMap(({ writes }) => writes.map(({ schema }) => rootTableName(schema)));
    const schemas = roots
      .flatMap((root) => this.findSchema(root) ?? [])
      .filter((schema) => (columnsMatter || schema.tables.length > 1) && !pendingRoots.includes(rootTableName(schema)));
    const names = schemas.flatMap(({ tables }) => tables.map(({ name }) => name));
    const described = names.length > 0 ? await this.client.describe(names) : [];
    const damages = new Map<string, Damage>();
    for (const schema of schemas) {
      const damage = describeDamage(schema, described);
      if (damage) damages.set(rootTableName(schema), damage);
    }
    return damages;
  }

  findState(id: ResourceId): ResourceState | undefined {
    return this.states.find((state) => isSameResource(state, id));
  }

  /** Hands over changes that add up to a resource's seen entries, when they are applied in their order. */
  async readSeen(id: ResourceId, take: (page: SeenPage) => void): Promise<void> {
    const changes = this.packages.flatMap(({ manifest, folder }) =>
      manifest.states
        .filter((change) => isSameResource(change, id))
        .map((change) => pageSeenChange(openStateChange(change, folder))),
    );
    const lastReset = changes.findLastIndex(({ clearsAll }) => clearsAll);
    if (lastReset === -1) await readStoredSeen(this.client, id, (add) => take({ clear: [], add }));
    for (const { pages } of changes.slice(Math.max(0, lastReset))) for (const page of pages) take(page);
  }

  /** Gives those of a resource's seen entries whose scopes are wanted. */
  async listSeen(id: ResourceId, isWanted: (scope: string) => boolean): Promise<SeenEntry[]> {
    let entries: SeenEntry[] = [];
    await this.readSeen(id, ({ clear, add }) => {
      const cleared = new Set(clear);
      if (cleared.size > 0) entries = entries.filter(([scope]) => !cleared.has(scope));
      for (const entry of add) if (isWanted(entry[0])) entries.push(entry);
    });
    return entries;
  }

  async hasCommitted(id: ResourceId, idempotencyKey: string): Promise<boolean> {
    const isPending = this.pending.some(
      (manifest) =>
        manifest.idempotencyKey === idempotencyKey && listUnits(manifest).some((unit) => isSameResource(unit, id)),
    );
    return isPending || isKeyUsed(this.client, id, idempotencyKey);
  }
}
