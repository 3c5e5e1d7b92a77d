// Which pipeline a command is about: from the working folder, or from the destination when an option names it.
import { errorMessage, PipelineError, resolveSettings, suggest, type Destination } from '@millrace/core';
import { listPipelines, PipelineManager, type PipelineIdentity } from '@millrace/engine';
import { resolve } from 'node:path';
import { printable } from '../output/text.js';
import {
  defaultDatasetOf,
  destinationOfId,
  destinationOfOptions,
  optionsOfDestination,
  wasInMemory,
} from './destinations.js';
import { flagsOf, type TargetOptions } from './options.js';

export interface Need {
  /** A command about a dataset need not choose among the pipelines that share it. */
  readonly about: 'pipeline' | 'dataset';
  /** These tell the pipeline by themselves. */
  readonly loadIds?: readonly string[];
  /** Fails at once on a busy destination. */
  readonly impatient?: boolean;
}

export interface Target {
  readonly manager: PipelineManager;
  /** The options that name another pipeline of the same dataset. */
  readonly optionsFor: (pipeline: string) => TargetOptions;
}

type Open = (identity: PipelineIdentity) => PipelineManager;

/** For reading a destination before any pipeline is known. */
const NO_PIPELINE = 'millrace';

export const refusal = (message: string): PipelineError => new PipelineError('INVALID_OPTION', message);
export const datasetOf = ({ destination, dataset }: PipelineIdentity): string | undefined =>
  dataset ?? defaultDatasetOf(destination);
const isIn = (identity: PipelineIdentity, dataset: string | undefined): boolean =>
  datasetOf(identity)?.toLowerCase() === dataset?.toLowerCase();
const optionsOf = (identity: PipelineIdentity): TargetOptions => ({
  pipeline: identity.name,
  ...optionsOfDestination(identity.destination),
  dataset: datasetOf(identity),
});

export async function inWorkDir(workDir: string): Promise<PipelineIdentity[]> {
  try {
    return await listPipelines(workDir);
  } catch (error) {
    throw error instanceof PipelineError
      ? error
      : refusal(
          `Cannot read the working folder ${resolve(workDir)}: ${errorMessage(error)}. Name another with --work-dir.`,
        );
  }
}

/** A pipeline that the working folder knows keeps its own spelling of the dataset, which its packages go by. */
async function inDestination(
  { id }: Destination,
  local: readonly PipelineIdentity[],
  open: Open,
): Promise<PipelineIdentity[]> {
  const known = local.filter(({ destination }) => destination === id);
  // The command will meet the same failure, and may have packages to show first.
  const stored = await open({ name: NO_PIPELINE, destination: id })
    .pipelines()
    .catch((error: unknown) => (known.length > 0 ? [] : Promise.reject(error)));
  const lastLoadOf = async (identity: PipelineIdentity): Promise<string | undefined> =>
    (await open(identity).status(1)).loads[0]?.loadId;
  // Only the destination knows the name of its default dataset, but a load is in just one.
  const isSame = async (own: PipelineIdentity, other: PipelineIdentity): Promise<boolean> =>
    own.name === other.name &&
    (datasetOf(own) === undefined ? (await lastLoadOf(own)) === (await lastLoadOf(other)) : isIn(own, other.dataset));
  const found = [...known];
  for (const each of stored)
    if (!(await Promise.all(known.map((own) => isSame(own, each)))).includes(true)) found.push(each);
  return found;
}

async function holdersOf(
  loadIds: readonly string[],
  candidates: readonly PipelineIdentity[],
  open: Open,
): Promise<PipelineIdentity[]> {
  const packages = await Promise.all(candidates.map((each) => open(each).packages()));
  const holders = candidates.filter((_, index) => packages[index]!.some(({ loadId }) => loadIds.includes(loadId)));
  if (holders.length > 0) return holders;
  throw refusal(
    `No load "${loadIds[0]}" is pending or failed in the working folder. A load that has committed has no package.`,
  );
}

export function ambiguity(candidates: readonly PipelineIdentity[]): PipelineError {
  const places = new Set(candidates.map(({ destination }) => destination));
  const lines = candidates.map((each) => {
    const isUnique = candidates.filter(({ name }) => name === each.name).length === 1;
    const flags = isUnique
      ? { pipeline: each.name }
      : places.size > 1
        ? optionsOf(each)
        : { pipeline: each.name, dataset: datasetOf(each) };
    const place =
      places.size > 1 && !isUnique && !optionsOf(each).duckdb
        ? ` --destination (a module that exports ${each.destination})`
        : '';
    return printable(` ${flagsOf(flags)}${place}`);
  });
  return refusal(`There are several pipelines. Add one of:\n${lines.sort().join('\n')}`);
}

/** Those that `--dataset` and `--pipeline` leave, which is at least one. */
export function narrowed(all: readonly PipelineIdentity[], options: TargetOptions, place: string): PipelineIdentity[] {
  let candidates = [...all];
  if (options.dataset !== undefined) {
    const names = [...new Set(candidates.flatMap((each) => datasetOf(each) ?? []))];
    candidates = candidates.filter((each) => isIn(each, options.dataset));
    if (candidates.length === 0)
      throw refusal(`No pipeline in ${place} has the dataset "${options.dataset}". ${suggest(options.dataset, names)}`);
  }
  if (options.pipeline !== undefined) {
    const names = [...new Set(candidates.map(({ name }) => name))];
    candidates = candidates.filter(({ name }) => name === options.pipeline);
    if (candidates.length === 0)
      throw refusal(`There is no pipeline "${options.pipeline}" in ${place}. ${suggest(options.pipeline, names)}`);
  }
  return candidates;
}

export function workDirOf(options: TargetOptions): string {
  // The environment wins over a program's settings, but not over what the user has just typed.
  if (options.workDir !== undefined) process.env.MILLRACE_WORK_DIR = options.workDir;
  return resolveSettings().workDir;
}

export async function findTarget(options: TargetOptions, { about, loadIds = [], impatient }: Need): Promise<Target> {
  const workDir = workDirOf(options);
  const given = await destinationOfOptions(options);
  const open: Open = ({ name, destination: id, dataset }) => {
    const destination = given ?? destinationOfId(id);
    return new PipelineManager({
      name,
      dataset,
      workDir,
      destination: impatient ? { ...destination, isTransient: () => false } : destination,
    });
  };
  const targetOf = (identity: PipelineIdentity): Target => ({
    manager: open(identity),
    optionsFor: (name) => ({
      ...optionsOf({ ...identity, name }),
      ...(options.destination && { duckdb: undefined, destination: options.destination }),
      workDir: options.workDir,
    }),
  });

  const local = await inWorkDir(workDir);
  const lasting = local.filter(({ destination }) => !wasInMemory(destination));
  let candidates = given ? await inDestination(given, lasting, open) : lasting;
  const place = given?.id ?? `the working folder ${resolve(workDir)}`;
  if (candidates.length === 0) {
    if (given && about === 'dataset' && options.dataset === undefined)
      return targetOf({ name: NO_PIPELINE, destination: given.id });
    if (given) throw refusal(`No pipeline has loaded into ${place}.`);
    const found =
      local.length > 0 ? `Only pipelines into ':memory:' have used ${place}` : `No pipeline has used ${place}`;
    throw refusal(`${found}. Run this where the pipeline runs, or give --work-dir, --duckdb or --destination.`);
  }
  candidates = narrowed(candidates, options, place);
  if (candidates.length > 1 && loadIds.length > 0) candidates = await holdersOf(loadIds, candidates, open);
  const first = candidates[0]!;
  const isSamePlace = candidates.every(
    (each) => each.destination === first.destination && isIn(each, datasetOf(first)),
  );
  if (!isSamePlace || (about === 'pipeline' && candidates.some(({ name }) => name !== first.name)))
    throw ambiguity(candidates);
  // One pipeline that has spelt its dataset in two ways has a folder of packages for each.
  for (const each of candidates.slice(1)) if ((await open(each).packages()).length > 0) return targetOf(each);
  return targetOf(first);
}
