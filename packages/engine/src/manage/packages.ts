import { errorMessage, PipelineError, type UnfinishedLoad } from '@millrace/core';
import { existsSync } from 'node:fs';
import { countRowsByTable, listUnits } from '../packages/manifest.js';
import type { LoadPackage, PackageStore } from '../packages/store.js';
import { pickRowCounts } from '../undo/load-effects.js';

/** A load that has not committed. A package whose manifest cannot be read has no source, resources or tables. */
export interface PackageSummary {
  readonly loadId: string;
  /**
   * The next run finishes a `pending` package, and leaves a `failed` one alone. An `unfinished` load is recorded in the
   * destination, and holds its tables until a run finishes it or it is given up.
   */
  readonly status: 'pending' | 'failed' | 'unfinished';
  readonly source?: string;
  readonly resources: readonly string[];
  readonly tables: Readonly<Record<string, { rows: number }>>;
  readonly reason?: string;
  /** An unfinished load need not have a package in this working folder. */
  readonly folder?: string;
}

export const listUncommitted = (store: PackageStore): Promise<LoadPackage[]> =>
  store.list('extracted', 'normalized', 'failed');

async function summarize(found: LoadPackage, store: PackageStore): Promise<PackageSummary[]> {
  const { loadId, folder } = found;
  const status = found.status === 'failed' ? 'failed' : 'pending';
  const reason = await store.readFailure(found);
  try {
    const { manifest } = await store.read(found);
    return [
      {
        loadId,
        status,
        source: manifest.source,
        resources: listUnits(manifest).flatMap(({ resources }) => Object.keys(resources)),
        tables: countRowsByTable(manifest),
        reason,
        folder,
      },
    ];
  } catch (error) {
    // A run that is going on may have moved it since it was listed.
    return existsSync(folder)
      ? [{ loadId, status, resources: [], tables: {}, reason: reason ?? errorMessage(error), folder }]
      : [];
  }
}

/** Summarizes the packages that have not committed, oldest first. It needs neither the lock nor the destination. */
export async function readPackages(store: PackageStore): Promise<PackageSummary[]> {
  const summaries: PackageSummary[] = [];
  for (const found of await listUncommitted(store)) summaries.push(...(await summarize(found, store)));
  return summaries;
}

function summarizeUnfinished({ loadId, resources, tables }: UnfinishedLoad): PackageSummary {
  const source = resources[0]?.source ?? '';
  const names = resources.filter((id) => id.source === source).map(({ resource }) => resource);
  return { loadId, status: 'unfinished', source, resources: names, tables: pickRowCounts(tables) };
}

/** Joins the working folder's packages and the destination's unfinished loads, which may be the same loads. */
export function withUnfinished(
  packages: readonly PackageSummary[],
  loads: readonly UnfinishedLoad[],
): PackageSummary[] {
  const summaries = new Map(packages.map((summary) => [summary.loadId, summary]));
  for (const load of loads) {
    const summary = summaries.get(load.loadId) ?? summarizeUnfinished(load);
    summaries.set(load.loadId, { ...summary, status: 'unfinished' });
  }
  return [...summaries.values()];
}

/** Returns the packages with these ids, or all that failed if no id is given. */
export function pickPackages(packages: readonly PackageSummary[], loadIds: readonly string[]): PackageSummary[] {
  const missing = loadIds.find((id) => !packages.some(({ loadId }) => loadId === id));
  if (missing !== undefined) {
    const advice =
      packages.length > 0 ? `Choose from: ${packages.map(({ loadId }) => loadId).join(', ')}.` : 'None is.';
    throw new PipelineError(
      'INVALID_OPTION',
      `No load "${missing}" is pending or failed in the working folder. ` +
        `${advice} A load that has committed has no package.`,
    );
  }
  return packages.filter(({ loadId, status }) => (loadIds.length > 0 ? loadIds.includes(loadId) : status === 'failed'));
}
