// What a drop takes with it, so that no cursor is left speaking of rows that are gone.
import {
  PipelineError,
  rootTableName,
  suggest,
  type DestinationClient,
  type ResourceId,
  type Schema,
} from '@millrace/core';
import { isSameResource } from '../catalog.js';
import type { PipelineIdentity } from '../packages/store.js';
import { isIncrementalState } from '../incremental/state-document.js';
import { DatasetReader, type TableSize } from './dataset-reader.js';
import type { PackageSummary } from './packages.js';
import { fullNameOf, schemasOf, storedResourceOf, type StoredResource } from './resources.js';

/** A resource that was not named, and has rows in a table that goes. */
export interface Sharer extends ResourceId {
  readonly pipeline: string;
  readonly tables: readonly string[];
  /** Whether it has a cursor or `ctx.state`. These go if it is of the same pipeline. */
  readonly remembers: boolean;
}

export interface DropPlan {
  readonly roots: readonly string[];
  readonly tables: readonly TableSize[];
  /** The resources whose state goes. */
  readonly resources: readonly ResourceId[];
  readonly packages: readonly PackageSummary[];
  readonly sharers: readonly Sharer[];
  readonly warnings: readonly string[];
}

const idOf = ({ source, resource }: ResourceId): ResourceId => ({ source, resource });
const isAmong = (ids: readonly ResourceId[], id: ResourceId): boolean => ids.some((other) => isSameResource(other, id));
const resourcesOf = ({ source = '', resources }: PackageSummary): ResourceId[] =>
  resources.map((resource) => ({ source, resource }));

function resourceNamed(name: string, known: readonly StoredResource[], schemas: readonly Schema[]): StoredResource {
  const inFull = known.filter((each) => fullNameOf(each) === name);
  const matches = inFull.length > 0 ? inFull : known.filter(({ resource }) => resource === name);
  if (matches.length === 1) return matches[0]!;
  const listed = (ids: readonly ResourceId[]): string => ids.map(fullNameOf).join(', ');
  if (matches.length > 1)
    throw new PipelineError(
      'INVALID_OPTION',
      `Several sources have a resource "${name}". Choose from: ${listed(matches)}.`,
    );
  const writers = known.filter((each) =>
    schemasOf(each, schemas).some(({ tables }) => tables.some((table) => table.name === name)),
  );
  const names = [...new Set(known.map((each) => (name.includes('.') ? fullNameOf(each) : each.resource)))];
  const advice = writers.length > 0 ? `That table is written by ${listed(writers)}.` : suggest(name, names);
  throw new PipelineError('INVALID_OPTION', `There is no resource "${name}". ${advice}`);
}

export async function planDrop(
  client: DestinationClient,
  { name: pipeline }: PipelineIdentity,
  packages: readonly PackageSummary[],
  names: readonly string[] | 'all',
): Promise<DropPlan> {
  const reader = await DatasetReader.open(client);
  const schemas = await client.readSchemas();
  const stored = (await client.readStates()).map(storedResourceOf);
  const known = [...stored];
  for (const id of packages.flatMap(resourcesOf)) if (!isAmong(known, id)) known.push({ ...id, tables: [], state: {} });

  const named = names === 'all' ? known : [...new Set(names.map((name) => resourceNamed(name, known, schemas)))];
  const doomed = schemasOf({ tables: named.flatMap(({ tables }) => tables) }, schemas);
  const kept = schemas.filter((schema) => !doomed.includes(schema));
  const dropped = [...named];
  const sharers: Sharer[] = [];
  const others = (await reader.statesOfOthers(pipeline)).map(
    (state) => [state.pipeline, storedResourceOf(state)] as const,
  );
  for (const [owner, other] of [...stored.map((each) => [pipeline, each] as const), ...others]) {
    const tables = schemasOf(other, doomed).map(rootTableName);
    if (tables.length === 0 || named.includes(other)) continue;
    sharers.push({ pipeline: owner, ...idOf(other), tables, remembers: isIncrementalState(other) });
    if (owner !== pipeline) continue;
    const [remaining] = schemasOf(other, kept);
    if (!remaining) dropped.push(other);
    else if (isIncrementalState(other)) {
      const loss = `Dropping "${tables[0]}" also removes the rows of ${fullNameOf(other)}`;
      throw new PipelineError(
        'INVALID_OPTION',
        `${loss}, which could not load them again without repeating its rows in "${rootTableName(remaining)}". Name that resource too.`,
      );
    }
  }

  const quarantined = (await reader.quarantined(pipeline)).filter((each) => isAmong(dropped, each));
  return {
    roots: doomed.map(rootTableName),
    tables: await reader.sizesOf(doomed),
    resources: dropped.filter((each) => stored.includes(each)).map(idOf),
    packages: packages.filter((each) => names === 'all' || resourcesOf(each).some((id) => isAmong(dropped, id))),
    sharers,
    warnings: quarantined.map((each) => `The bad rows of ${fullNameOf(each)} stay in _mr_quarantine (${each.rows}).`),
  };
}
