// Which stored rows go before a load's own are written: none, those of the resource's unit, or all.
import { PipelineError, type TableWriter, type Unit } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import { listSpecs } from '../lineage/table-plan.js';
import { twoSnapshots } from '../run/check-units.js';
import { isSameUnit, isSameWriter } from './writers.js';

export type Clearing = 'none' | 'own' | 'all';

const fullName = ({ source, resource }: Pick<TableWriter, 'source' | 'resource'>): string => `${source}.${resource}`;

export function describeWriter({
  incrementalState: progress,
  unit,
  session,
}: RunningResource): Omit<TableWriter, 'mark'> {
  return { pipeline: session.pipeline, ...progress.id, unit: unit.resource.name };
}

const isDeclaredIn = (unit: Unit, name: string): boolean =>
  listSpecs(unit).some((spec) => spec.name === name) || unit.idleTransformers?.includes(name) === true;

/** The table's writers that this run does not load. A transformer that its unit no longer has counts as that unit. */
function absentWriters(resource: RunningResource, table: string): TableWriter[] {
  const { catalog, session, unit } = resource;
  const own = describeWriter(resource);
  const isLoading = (writer: TableWriter): boolean =>
    writer.pipeline === session.pipeline &&
    session.units.some(
      (each) =>
        each.source === writer.source &&
        listSpecs(each).some(({ name, options }) => name === writer.resource && options.selected !== false),
    );
  const isRetired = (writer: TableWriter): boolean => isSameUnit(writer, own) && !isDeclaredIn(unit, writer.resource);
  return catalog.listWriters(table).filter((writer) => !isLoading(writer) && !isRetired(writer));
}

/** Each tenant's snapshot would take the place of the others' rows. */
function checkSnapshotIsAlone(resource: RunningResource, table: string): void {
  const { catalog, unit, session } = resource;
  if (unit.namedBy !== 'instance') return;
  const own = describeWriter(resource);
  const tenant = catalog
    .listWriters(table)
    .find(
      (other) => other.pipeline === session.pipeline && other.resource === own.resource && other.source !== own.source,
    );
  if (!tenant) return;
  throw new PipelineError(
    'INVALID_OPTION',
    `Each load of "${fullName(own)}" is a snapshot of all of "${table}", and would undo the rows of "${fullName(tenant)}". Give each its own "table", or use a "mergeKey" that names the tenant. If "${tenant.source}" is gone, remove it with "millrace drop ${fullName(tenant)}".`,
  );
}

function refreshClearing(resource: RunningResource, table: string): Clearing {
  const { catalog, plan, session } = resource;
  const others = absentWriters(resource, table);
  const [other] = others;
  if (!other) return 'all';
  const own = catalog.listWriters(table).find((writer) => isSameWriter(writer, describeWriter(resource)));
  if (!own || resource.incrementalState.hasCheckpointed) return 'none';
  const twin = others.find(({ mark }) => mark === own.mark) ?? (plan.disposition === 'scd2' ? other : undefined);
  if (twin || !session.abilities.matchesKeySets) {
    const cause = twin
      ? `nothing tells its rows from those of "${fullName(twin)}"`
      : 'this destination cannot delete only some rows';
    throw new PipelineError(
      'INVALID_OPTION',
      `"${fullName(own)}" cannot be refreshed alone: it shares "${table}" with "${fullName(twin ?? other)}", and ${cause}. Refresh all that write the table in one run, or remove it with "millrace drop ${fullName(own)}", after which each loads it again.`,
    );
  }
  resource.warn(
    `The refresh leaves the rows that "${fullName(other)}" has in "${table}"${others.length > 1 ? `, and those of ${others.length - 1} more` : ''}.`,
  );
  return 'own';
}

/** Asked once for each table of a package. */
export function decideClearing(resource: RunningResource, table: string): Clearing {
  const { plan, incrementalState: progress, session, unit } = resource;
  const emptier = session.emptied.get(table.toLowerCase());
  if (plan.isSnapshot) checkSnapshotIsAlone(resource, table);
  if (plan.disposition === 'replace') {
    const label = `${unit.source}.${unit.resource.name}`;
    if (emptier !== undefined && emptier !== label) throw twoSnapshots(table, emptier, label);
    return 'all';
  }
  if (emptier !== undefined) return 'none';
  if (resource.refresh || progress.retakesSnapshot()) return refreshClearing(resource, table);
  const isOrphaned = progress.start.orphanedTables.some((name) => name.toLowerCase() === table.toLowerCase());
  return isOrphaned ? 'all' : 'none';
}

/** For a change log that truncates a table. The rows of the table's other writers stay. */
export function decideTruncation(resource: RunningResource, table: string, catalog: Catalog): Clearing {
  const writer = describeWriter(resource);
  const writers = catalog.listWriters(table);
  const own = writers.find((each) => isSameWriter(each, writer));
  const others = writers.filter((each) => each !== own);
  if (others.length === 0) return 'all';
  if (!own) return 'none';
  const twin = others.find(({ mark }) => mark === own.mark);
  if (!twin) return 'own';
  throw new PipelineError(
    'INVALID_OPTION',
    `"${fullName(own)}" truncates "${table}", but nothing tells its rows from those of "${fullName(twin)}". Refresh all that write the table in one run.`,
  );
}
