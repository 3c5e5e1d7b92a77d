// Hears a source's description of its table, and has each table of the unit follow what has changed.
import {
  PipelineError,
  type ColumnType,
  type ReadingNeeds,
  type SchemaChange,
  type TableDescription,
} from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { Catalog } from '../catalog.js';
import type { IncrementalState } from '../incremental/incremental-state.js';
import { hashRow } from '../incremental/row-hash.js';
import { toSeenCatalog } from './catalog-record.js';
import type { MigrationDependencies, TableMigration, TablePosition } from './table-migration.js';

/** What a migration asks of the writing of the resource's own table. */
export interface TableAlteration {
  /** By key, the columns' new types. Under `undefined`, a column of an emptied table takes that of its values. */
  readonly types: ReadonlyMap<string, ColumnType | undefined>;
  /** The key that the stored rows were merged by, if this load must replace them by it too. */
  readonly formerKey: readonly string[];
}

/** What one shard made of its source's description, as JSON. */
export interface FollowerDelta {
  readonly catalogHash: string;
  /** The tables that read the source from the beginning. */
  readonly restarted: readonly string[];
  readonly changes: readonly SchemaChange[];
}

export class SchemaFollower {
  /** Whether positions have moved since the reading began, so that it must begin again. */
  mustReopen = false;
  private readonly targets: readonly TablePosition[];
  private migrations: readonly TableMigration[] = [];
  private following: Promise<void> | undefined;
  private catalogHash: string | undefined;
  private unreportedChanges: SchemaChange[] = [];

  /** `states` are those of the unit's resource, and then of its transformers. */
  constructor(
    states: readonly IncrementalState[],
    private readonly catalog: Catalog,
    private readonly services: MigrationDependencies,
  ) {
    this.targets = states.flatMap((state) =>
      state.positions.filter(({ owner }) => !owner.parent).map((position) => ({ state, position })),
    );
  }

  get alteration(): TableAlteration | undefined {
    return this.migrations.find(({ target }) => !target.state.plan.parent)?.plan;
  }

  /** Matching by a former key in a later commit would replace the rows of an earlier one. */
  get needsOneCommit(): boolean {
    return this.alteration !== undefined && this.alteration.formerKey.length > 0;
  }

  /** Only the first description of a run counts. */
  async follow(description: TableDescription): Promise<ReadingNeeds> {
    const isFirst = this.following === undefined;
    this.following ??= this.migrateTables(description);
    await this.following;
    if (isFirst && this.mustReopen) throw new PipelineError('ABORTED', 'The reading starts again after a migration.');
    return { needsAllRows: this.needsOneCommit };
  }

  /** Call it once a page has come. A description after that is too late to act on. */
  stopListening(): void {
    this.following ??= Promise.resolve();
  }

  /** Call it for each package, once the cursors are saved. */
  saveRecords(hasReadingEnded: boolean): void {
    for (const migration of this.migrations) migration.saveRecord(hasReadingEnded);
  }

  /** Adds changes that a change log has followed by itself. */
  noteChanges(changes: readonly SchemaChange[]): void {
    this.unreportedChanges.push(...changes);
  }

  /** Gives the source's changes for the report. Later calls give nothing. */
  takeChanges(): SchemaChange[] {
    return this.unreportedChanges.splice(0);
  }

  get delta(): FollowerDelta | undefined {
    const { catalogHash } = this;
    const restarted = this.migrations
      .filter(({ plan }) => plan.rereadCause)
      .map(({ target }) => target.state.plan.name);
    return catalogHash === undefined ? undefined : { catalogHash, restarted, changes: this.unreportedChanges };
  }

  /** Moves the positions as the shards did. Gives false if they saw different tables. */
  absorb(deltas: readonly FollowerDelta[]): boolean {
    const [first] = deltas;
    if (!first) return true;
    if (!deltas.every((delta) => isDeepStrictEqual(delta, first))) return false;
    for (const { state, position } of this.targets) if (first.restarted.includes(state.plan.name)) position.restart();
    this.mustReopen = first.restarted.length > 0;
    this.unreportedChanges = [...first.changes];
    return true;
  }

  private async migrateTables(description: TableDescription): Promise<void> {
    // This loads late, so that a program without such a source starts sooner.
    const { TableMigration } = await import('./table-migration.js');
    const migrations: TableMigration[] = [];
    for (const target of this.targets)
      migrations.push(await TableMigration.plan(target, description, this.catalog, this.services));
    let hasMoved = false;
    for (const migration of migrations) if (await migration.reposition()) hasMoved = true;
    this.migrations = migrations;
    this.mustReopen = hasMoved;
    this.catalogHash = hashRow(toSeenCatalog(description));
    this.unreportedChanges = migrations.flatMap(({ reportedChanges }) => reportedChanges);
  }
}
