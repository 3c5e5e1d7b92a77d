// Several resources may write one table. This decides which stored rows go before a resource's new ones are written.
import { PipelineError, type TableWriter, type Unit } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import type { IncrementalState } from '../incremental/incremental-state.js';
import { listSpecs } from '../lineage/table-plan.js';
import { twoSnapshotsError } from '../run/check-units.js';
import type { Session } from '../run/session.js';
import { hasUnlistedWriters, isSameUnit, isSameWriter } from './writers.js';

export type OwnershipContext = Pick<Session, 'pipeline' | 'units' | 'options' | 'abilities' | 'emptied'>;

/** Which stored rows of a table a load deletes: none, those of the resource's unit, or all. */
export type Clearing = 'none' | 'own' | 'all';

const fullName = ({ source, resource }: Pick<TableWriter, 'source' | 'resource'>): string => `${source}.${resource}`;

const isDeclaredIn = (unit: Unit, name: string): boolean =>
  listSpecs(unit).some((spec) => spec.name === name) || unit.idleTransformers?.includes(name) === true;

/** One resource's share in the root tables that it writes. */
export class TableOwnership {
  /** How a stored schema lists this resource among the table's writers. */
  readonly writer: Omit<TableWriter, 'mark'>;

  constructor(
    private readonly unit: Unit,
    private readonly state: IncrementalState,
    private readonly catalog: Catalog,
    private readonly context: OwnershipContext,
    private readonly warn: (message: string) => void,
  ) {
    this.writer = { pipeline: context.pipeline, ...state.id, unit: unit.resource.name };
  }

  /** Ask once for each table of a package. */
  decideClearing(table: string): Clearing {
    const { state, unit, context } = this;
    const emptiedBy = context.emptied.get(table.toLowerCase());
    if (state.plan.isSnapshot) this.checkNoOtherTenant(table);
    if (state.plan.disposition === 'replace') {
      const unitName = `${unit.source}.${unit.resource.name}`;
      if (emptiedBy !== undefined && emptiedBy !== unitName) throw twoSnapshotsError(table, emptiedBy, unitName);
      return 'all';
    }
    if (emptiedBy !== undefined) return 'none';
    const isOrphaned = state.start.orphanedTables.some((name) => name.toLowerCase() === table.toLowerCase());
    if (isOrphaned) return 'all';
    return context.options.refresh || state.retakesSnapshot() ? this.decideRefreshClearing(table) : 'none';
  }

  /** Decides for a change log that truncates a table. The rows of the table's other writers stay. */
  decideTruncation(table: string, catalog: Catalog): Clearing {
    const writers = catalog.listWriters(table);
    const own = writers.find((writer) => isSameWriter(writer, this.writer));
    const others = writers.filter((writer) => writer !== own);
    if (others.length === 0) return 'all';
    if (!own) return 'none';
    const lookalike = others.find(({ mark }) => mark === own.mark);
    if (!lookalike) return 'own';
    throw new PipelineError(
      'INVALID_OPTION',
      `"${fullName(own)}" truncates "${table}", but nothing tells its rows from those of "${fullName(lookalike)}". ` +
        'Refresh all that write the table in one run.',
    );
  }

  /** Whether its rows in a table are from before schemas listed their writers, and so have no mark. */
  hasUnmarkedRows(table: string): boolean {
    const stored = this.catalog.findSchema(table);
    if (!stored || !hasUnlistedWriters(stored)) return false;
    return this.catalog.findWriter(table, this.state.id)?.mark === 0;
  }

  /** A refresh empties a table that only this run's resources write. In any other, it deletes only its own rows. */
  private decideRefreshClearing(table: string): Clearing {
    const others = this.findAbsentWriters(table);
    const [firstOther] = others;
    if (!firstOther) return 'all';
    const own = this.catalog.listWriters(table).find((writer) => isSameWriter(writer, this.writer));
    if (!own || this.state.hasSealedPackage) return 'none';

    // Rows have no marks under scd2.
    const isUnmarked = this.state.plan.disposition === 'scd2';
    const lookalike = others.find(({ mark }) => mark === own.mark) ?? (isUnmarked ? firstOther : undefined);
    if (lookalike || !this.context.abilities.matchesKeySets) {
      const cause = lookalike
        ? `nothing tells its rows from those of "${fullName(lookalike)}"`
        : 'this destination cannot delete only some rows';
      throw new PipelineError(
        'INVALID_OPTION',
        `"${fullName(own)}" cannot be refreshed alone: it shares "${table}" with ` +
          `"${fullName(lookalike ?? firstOther)}", and ${cause}. Refresh all that write the table in one run, ` +
          `or remove it with "millrace drop ${fullName(own)}", after which each loads it again.`,
      );
    }
    const more = others.length > 1 ? `, and those of ${others.length - 1} more` : '';
    this.warn(`The refresh leaves the rows that "${fullName(firstOther)}" has in "${table}"${more}.`);
    return 'own';
  }

  /** The table's writers that this run does not load. A transformer that the unit no longer has counts as the unit. */
  private findAbsentWriters(table: string): TableWriter[] {
    const isRetired = (writer: TableWriter): boolean =>
      isSameUnit(writer, this.writer) && !isDeclaredIn(this.unit, writer.resource);
    return this.catalog.listWriters(table).filter((writer) => !this.isLoading(writer) && !isRetired(writer));
  }

  private isLoading({ pipeline, source, resource }: TableWriter): boolean {
    if (pipeline !== this.context.pipeline) return false;
    const specs = this.context.units.filter((unit) => unit.source === source).flatMap(listSpecs);
    return specs.some(({ name, options }) => name === resource && options.selected !== false);
  }

  /** Tenants are instances of one source class. Each one's snapshot would take the place of the others' rows. */
  private checkNoOtherTenant(table: string): void {
    if (this.unit.namedBy !== 'instance') return;
    const own = this.writer;
    const isOtherTenant = (other: TableWriter): boolean =>
      other.pipeline === own.pipeline && other.resource === own.resource && other.source !== own.source;
    const tenant = this.catalog.listWriters(table).find(isOtherTenant);
    if (!tenant) return;
    throw new PipelineError(
      'INVALID_OPTION',
      `Each load of "${fullName(own)}" is a snapshot of all of "${table}", and would undo the rows of ` +
        `"${fullName(tenant)}". Give each its own "table", or use a "mergeKey" that names the tenant. ` +
        `If "${tenant.source}" is gone, remove it with "millrace drop ${fullName(tenant)}".`,
    );
  }
}
