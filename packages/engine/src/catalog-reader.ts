import { rootTableName, type ResourceId, type Unit } from '@millrace/core';
import { Catalog, isSameResource, type CatalogSource, type StoredRecords } from './catalog.js';
import { parseState } from './incremental/state-document.js';
import { listSpecs } from './lineage/table-plan.js';
import { fixedTableName, type NamingContext } from './normalize/schema/table-names.js';
import { listStateIds, listWrittenRoots, type Manifest } from './packages/manifest.js';
import type { SealedPackage } from './packages/store.js';

interface CatalogDependencies extends NamingContext {
  readonly pipeline: string;
  readonly client: CatalogSource;
}

/**
 * Gives a run its catalogs. It reads all the schemas and states once. After that it reads only those that the run's
 * packages have changed, and the schemas of the units that are about to start, which another pipeline may share.
 */
export class CatalogReader {
  private stored: StoredRecords | undefined;
  private changedRoots: string[] = [];
  private changedResources: ResourceId[] = [];

  constructor(
    private readonly services: CatalogDependencies,
    private readonly pending: readonly SealedPackage[],
  ) {}

  /** Notes a package that may have committed by the next reading. */
  notePackage(manifest: Manifest): void {
    this.changedRoots.push(...listWrittenRoots(manifest));
    this.changedResources.push(...listStateIds(manifest));
  }

  async read(starting: readonly Unit[]): Promise<Catalog> {
    const { pipeline, client } = this.services;
    this.stored = this.stored
      ? await this.readChanges(this.stored, starting)
      : { states: await client.readStates(), schemas: await client.readSchemas() };
    this.changedRoots = [];
    this.changedResources = [];
    return Catalog.over(this.stored, pipeline, client, this.pending);
  }

  private async readChanges(known: StoredRecords, starting: readonly Unit[]): Promise<StoredRecords> {
    const { client } = this.services;
    const resources = this.changedResources;
    const isChanged = (id: ResourceId): boolean => resources.some((other) => isSameResource(other, id));
    const newStates = resources.length > 0 ? await client.readStates(resources) : [];
    const states = [...known.states.filter((state) => !isChanged(state)), ...newStates.filter(isChanged)];

    const roots = new Set([...this.changedRoots, ...starting.flatMap((unit) => this.listRoots(unit, states))]);
    const newSchemas = roots.size > 0 ? await client.readSchemas([...roots]) : [];
    const schemas = [
      ...known.schemas.filter((schema) => !roots.has(rootTableName(schema).toLowerCase())),
      ...newSchemas.filter((schema) => roots.has(rootTableName(schema).toLowerCase())),
    ];
    return { states, schemas };
  }

  /** The root tables that a unit names or has written before, in lower case. */
  private listRoots(unit: Unit, states: StoredRecords['states']): string[] {
    return listSpecs(unit).flatMap((spec) => {
      const state = states.find((other) => isSameResource(other, { source: unit.source, resource: spec.name }));
      const roots = parseState(state).tables.concat(fixedTableName(spec, this.services) ?? []);
      return roots.map((root) => root.toLowerCase());
    });
  }
}
