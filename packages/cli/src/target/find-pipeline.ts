// Finds the pipeline that a command is about: in the project's config, in the working folder, or in the destination
// when an option names one.
import type { Destination } from '@millrace/core';
import type { PipelineIdentity } from '@millrace/engine';
import { PipelineManager } from '@millrace/engine/manage';
import type { ConfiguredPipeline } from '@millrace/sdk';
import { resolve } from 'node:path';
import { usageError } from '../errors.js';
import {
  filterByOptions,
  isInDataset,
  listLocalPipelines,
  resolveDataset,
  resolveWorkDir,
  severalPipelinesError,
} from './candidates.js';
import { listConfigured } from './config.js';
import { destinationFromId, destinationFromOptions, wasInMemory } from './destinations.js';
import type { TargetOptions } from './options.js';

export interface PipelineSearch {
  /** A command about a dataset need not choose among the pipelines that share it. */
  readonly about: 'pipeline' | 'dataset';
  /** Loads that the user named. The pipeline that holds them is the one meant. */
  readonly loadIds?: readonly string[];
  /** A load that the user named, and that has committed. */
  readonly committedLoadId?: string;
  /** Fails at once on a busy destination, instead of retrying. */
  readonly failFast?: boolean;
}

type OpenManager = (identity: PipelineIdentity) => PipelineManager;

/** The pipeline name under which a destination is read before any pipeline is known. */
const PLACEHOLDER_NAME = 'millrace';

async function isSamePipeline(local: PipelineIdentity, stored: PipelineIdentity, open: OpenManager): Promise<boolean> {
  if (local.name !== stored.name) return false;
  if (resolveDataset(local) !== undefined) return isInDataset(local, stored.dataset);
  // Only the destination knows the name of its default dataset. But a load is in just one dataset, so compare loads.
  const readLastLoadId = async (identity: PipelineIdentity): Promise<string | undefined> => {
    const { loads } = await open(identity).status(1);
    return loads[0]?.loadId;
  };
  return (await readLastLoadId(local)) === (await readLastLoadId(stored));
}

/** Reads every dataset only if the one that `--dataset` names has no pipeline, since a destination may have many. */
async function listStoredPipelines(
  manager: PipelineManager,
  known: readonly PipelineIdentity[],
  dataset: string | undefined,
): Promise<PipelineIdentity[]> {
  if (dataset === undefined) return manager.pipelines();
  const inDataset = await manager.pipelinesIn(dataset);
  const isFound = inDataset.length > 0 || known.some((pipeline) => pipeline.dataset === dataset);
  return isFound ? inDataset : manager.pipelines();
}

/** A pipeline that the working folder knows keeps its own spelling of the dataset, by which its packages are filed. */
async function listPipelinesInDestination(
  destinationId: string,
  local: readonly PipelineIdentity[],
  dataset: string | undefined,
  open: OpenManager,
): Promise<PipelineIdentity[]> {
  const known = local.filter(({ destination }) => destination === destinationId);
  let stored: PipelineIdentity[] = [];
  try {
    stored = await listStoredPipelines(open({ name: PLACEHOLDER_NAME, destination: destinationId }), known, dataset);
  } catch (error) {
    // The command will meet the same failure, but may have local packages to show first.
    if (known.length === 0) throw error;
  }
  const found = [...known];
  for (const pipeline of stored) {
    const matches = await Promise.all(known.map((own) => isSamePipeline(own, pipeline, open)));
    if (!matches.includes(true)) found.push(pipeline);
  }
  return found;
}

async function filterByLoads(
  candidates: readonly PipelineIdentity[],
  loadIds: readonly string[],
  open: OpenManager,
): Promise<PipelineIdentity[]> {
  const holders: PipelineIdentity[] = [];
  for (const candidate of candidates) {
    const packages = await open(candidate).packages();
    if (packages.some(({ loadId }) => loadIds.includes(loadId))) holders.push(candidate);
  }
  if (holders.length > 0) return holders;
  // A load that the destination has recorded needs no package, and any pipeline of its dataset can give it up.
  for (const candidate of candidates) {
    // One of the others may be the pipeline meant, so a destination that cannot be read is passed over.
    const unfinished = await open(candidate)
      .unfinished()
      .catch(() => []);
    const load = unfinished.find(({ loadId }) => loadIds.includes(loadId));
    if (load) return [{ ...candidate, name: load.pipeline }];
  }
  throw usageError(
    `No load "${loadIds[0]}" is pending or failed in the working folder. A load that has committed has no package.`,
  );
}

/** Gives all the candidates if none has the load, so that the user is asked to choose. */
async function filterByCommittedLoad(
  candidates: PipelineIdentity[],
  loadId: string | undefined,
  open: OpenManager,
): Promise<PipelineIdentity[]> {
  if (loadId === undefined || candidates.length < 2) return candidates;
  const holders: PipelineIdentity[] = [];
  for (const candidate of candidates) {
    // One of the others may be the pipeline meant, so a destination that cannot be read is passed over.
    const hasLoad = await open(candidate)
      .hasLoad(loadId)
      .catch(() => false);
    if (hasLoad) holders.push(candidate);
  }
  return holders.length > 0 ? holders : candidates;
}

/** Throws unless the candidates are all the same to a command that is `about` this. */
async function chooseOne(
  candidates: readonly PipelineIdentity[],
  about: PipelineSearch['about'],
  open: OpenManager,
): Promise<PipelineManager> {
  const [first, ...others] = candidates;
  const isLikeFirst = (other: PipelineIdentity): boolean =>
    other.destination === first?.destination &&
    isInDataset(other, resolveDataset(first)) &&
    (about === 'dataset' || other.name === first.name);
  if (!first || !others.every(isLikeFirst)) throw severalPipelinesError(candidates);
  // One pipeline that has spelt its dataset in two ways has a folder of packages for each.
  for (const other of others) {
    const manager = open(other);
    if ((await manager.packages()).length > 0) return manager;
  }
  return open(first);
}

const withoutRetries = (destination: Destination): Destination => ({ ...destination, isTransient: () => false });

async function findConfiguredPipeline(
  configured: readonly ConfiguredPipeline[],
  options: TargetOptions,
  { about, loadIds = [], committedLoadId, failFast }: PipelineSearch,
): Promise<PipelineManager> {
  const optionsByDestination = new Map(configured.map(({ options: own }) => [own.destination.id, own]));
  const open: OpenManager = ({ name, destination: id, dataset }) => {
    // An unfinished load may belong to a pipeline that shares the dataset, and is not in the config.
    const own = configured.find((each) => each.options.name === name)?.options ?? optionsByDestination.get(id);
    const destination = own?.destination ?? destinationFromId(id);
    const workDir = resolveWorkDir(options, own?.workDir);
    return new PipelineManager({
      ...own,
      name,
      dataset,
      workDir,
      destination: failFast ? withoutRetries(destination) : destination,
    });
  };
  let candidates = configured.map(({ options: { name, destination, dataset } }): PipelineIdentity => {
    const identity = { name, destination: destination.id, dataset };
    // Packages are filed by the config's own spelling of the dataset.
    return options.dataset === undefined || isInDataset(identity, options.dataset)
      ? identity
      : { ...identity, dataset: options.dataset };
  });
  if (candidates.length > 1 && loadIds.length > 0) candidates = await filterByLoads(candidates, loadIds, open);
  return chooseOne(await filterByCommittedLoad(candidates, committedLoadId, open), about, open);
}

export async function findPipeline(options: TargetOptions, search: PipelineSearch): Promise<PipelineManager> {
  const configured = await listConfigured(options);
  if (configured.length > 0) return findConfiguredPipeline(configured, options, search);
  const { about, loadIds = [], committedLoadId, failFast } = search;
  const workDir = resolveWorkDir(options);
  const given = await destinationFromOptions(options);
  const open: OpenManager = ({ name, destination: id, dataset }) => {
    const destination = given ?? destinationFromId(id);
    return new PipelineManager({
      name,
      dataset,
      workDir,
      destination: failFast ? withoutRetries(destination) : destination,
    });
  };

  const local = await listLocalPipelines(workDir);
  const persistent = local.filter(({ destination }) => !wasInMemory(destination));
  let candidates = given ? await listPipelinesInDestination(given.id, persistent, options.dataset, open) : persistent;
  const place = given?.id ?? `the working folder ${resolve(workDir)}`;
  if (candidates.length === 0) {
    if (given && about === 'dataset' && options.dataset === undefined)
      return open({ name: PLACEHOLDER_NAME, destination: given.id });
    if (given) throw usageError(`No pipeline has loaded into ${place}.`);
    const problem =
      local.length > 0 ? `Only pipelines into ':memory:' have used ${place}` : `No pipeline has used ${place}`;
    throw usageError(`${problem}. Run this where the pipeline runs, or give --work-dir, --duckdb or --destination.`);
  }
  candidates = filterByOptions(candidates, options, place);
  if (candidates.length > 1 && loadIds.length > 0) candidates = await filterByLoads(candidates, loadIds, open);
  return chooseOne(await filterByCommittedLoad(candidates, committedLoadId, open), about, open);
}
