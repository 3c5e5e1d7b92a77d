// Reads a unit from its beginning, with the code that a load uses, and leaves its cursors and state as they are.
import {
  deriveContext,
  ignoreDescription,
  type ComparisonHint,
  type InternalReadContext,
  type Page,
  type ResourceSpec,
  type Unit,
} from '@millrace/core';
import { Catalog } from '../catalog.js';
import type { ExtractDependencies } from '../extract/scheduling/extractor.js';
import { RunningUnit } from '../extract/scheduling/running-unit.js';
import { SEEN_PREFIX } from '../incremental/seen.js';
import { parseState, printState } from '../incremental/state-document.js';
import { toPipelineError } from '../run/failure.js';
import { withRetries } from '../run/retry.js';

export type CompareDependencies = ExtractDependencies;
/** What reading the destination takes. */
export type DestinationDependencies = Pick<
  ExtractDependencies,
  'pipeline' | 'settings' | 'client' | 'destination' | 'recorder' | 'signal'
>;

/** What shows that a reading did not give all the source's keys. */
export interface ReadingGaps {
  isCutShort: boolean;
  hasUnreadableRows: boolean;
}

export interface Rereading {
  readonly running: RunningUnit;
  readonly gaps: Readonly<ReadingGaps>;
}

/** Retries a read of the destination, and blames the destination if it fails. */
export function askDestination<Result>(
  services: DestinationDependencies,
  read: () => Promise<Result>,
): Promise<Result> {
  return withRetries(services, services.pipeline, read).catch((error: unknown) => {
    throw toPipelineError(error, 'DESTINATION_FAILED');
  });
}

export const readCatalog = (services: CompareDependencies): Promise<Catalog> =>
  askDestination(services, () => Catalog.read(services.pipeline, services.client, []));

export const isBadRowScope = (scope: string): boolean => scope.startsWith(SEEN_PREFIX.badRow);

/** The stored schemas, with states that say how the tables were written but not how far they have come. */
function forgetPositions(catalog: Catalog, { client, pipeline }: CompareDependencies): Promise<Catalog> {
  const states = catalog.states.map((stored) => {
    const { tables, writing, notes, formatVersion } = parseState(stored);
    return { ...stored, state: printState({ tables, writing, notes, state: {} }, formatVersion) };
  });
  return Catalog.read(
    pipeline,
    {
      readStates: async () => states,
      readSeen: (id) => catalog.listSeen(id, isBadRowScope),
      readSchemas: () => client.readSchemas(),
      readLoads: (filter) => client.readLoads(filter),
      describe: (only) => client.describe(only),
    },
    [],
  );
}

/**
 * One pass needs no commits between, and no sorting unless that lets it stop at an `endValue`. It meets the bad rows of
 * all earlier runs, which `maxBadRows` is not meant for.
 */
function withOnePass(spec: ResourceSpec): ResourceSpec {
  const { commitEvery: _commitEvery, rowOrder, ...cursor } = spec.options.incremental ?? {};
  const incremental = { ...cursor, rowOrder: cursor.endValue === undefined ? undefined : rowOrder };
  const changes = { incremental: cursor.cursor === undefined ? undefined : incremental, maxBadRows: undefined };
  return { ...spec, options: { ...spec.options, ...changes } };
}

/** Pages that would stay inside DuckDB come out of it, so that an inspector sees them. */
export async function* exposeRows(pages: AsyncIterable<Page>): AsyncGenerator<Page> {
  for await (const page of pages) {
    if (page.kind === 'scan') yield* page.batches();
    else if (page.kind === 'jsonl') yield* page.rows();
    else yield page;
  }
}

/** None of the user's code runs until the unit fills a package. */
export async function startRereading(
  unit: Unit,
  catalog: Catalog,
  comparison: ComparisonHint,
  services: CompareDependencies,
): Promise<Rereading> {
  const gaps: ReadingGaps = { isCutShort: false, hasUnreadableRows: false };
  const watch = (given: InternalReadContext): InternalReadContext =>
    deriveContext(given, {
      // A source may give other values to code than to the engine, and a whole run has code in its transformers.
      hints: { comparison, isDirect: given.hints.isDirect && !unit.idleTransformers?.length },
      report: {
        // Only a run follows a change of the source's schema.
        describe: ignoreDescription,
        stoppedEarly: () => (gaps.isCutShort = true),
        badRow(bad) {
          gaps.hasUnreadableRows = true;
          given.report.badRow(bad);
        },
      },
    });
  const reread: Unit = {
    ...unit,
    resource: withOnePass(unit.resource),
    transformers: unit.transformers.map(withOnePass),
    read: (context, given) => exposeRows(unit.read(context, watch(given))),
  };
  const start = async (): Promise<RunningUnit> =>
    RunningUnit.start(reread, await forgetPositions(catalog, services), { ...services, options: {} });
  const running = await askDestination(services, start);
  running.screensBackfills = false;
  return { running, gaps };
}
