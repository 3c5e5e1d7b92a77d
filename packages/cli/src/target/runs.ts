// Finds the runs that a command is about. Traces live in the working folder, so no destination is opened.
import type { Trace } from '@millrace/core';
import { listTraces, readTrace, type PipelineIdentity } from '@millrace/engine';
import type { ConfiguredPipeline } from '@millrace/sdk';
import { resolve } from 'node:path';
import { usageError } from '../errors.js';
import {
  filterByOptions,
  listLocalPipelines,
  resolveDataset,
  resolveWorkDir,
  severalPipelinesError,
} from './candidates.js';
import { destinationFromOptions, wasInMemory } from './destinations.js';
import type { TargetOptions } from './options.js';

export interface TracedRun {
  readonly id: string;
  readonly identity: PipelineIdentity;
  read(): Promise<Trace>;
}

/**
 * The same for all runs of one pipeline, although each in-memory database has an id of its own and a dataset can be
 * spelt in several ways.
 */
function pipelineKey(identity: PipelineIdentity): string {
  const destination = wasInMemory(identity.destination) ? '' : identity.destination;
  return JSON.stringify([identity.name, destination, resolveDataset(identity)?.toLowerCase()]);
}

export class TracedRuns {
  /** `all` is oldest first, and not empty. */
  constructor(private readonly all: readonly TracedRun[]) {}

  /** The runs of the pipeline that made `run`, or else of the only pipeline. */
  history(run?: TracedRun): readonly TracedRun[] {
    if (run) return this.all.filter(({ identity }) => pipelineKey(identity) === pipelineKey(run.identity));
    const pipelines = new Map(this.all.map(({ identity }) => [pipelineKey(identity), identity]));
    if (pipelines.size > 1) throw severalPipelinesError([...pipelines.values()]);
    return this.all;
  }

  /** The last run of `history(run)`. */
  latest(run?: TracedRun): TracedRun {
    return this.history(run).at(-1)!;
  }

  /** Finds a run by its id, or by the start or end of it. Without an id, gives the last run. */
  pick(id: string | undefined): TracedRun {
    if (id === undefined) return this.latest();
    const matches = id === '' ? [] : this.all.filter((run) => run.id.startsWith(id) || run.id.endsWith(id));
    const [match] = matches;
    if (match && matches.length === 1) return match;
    const problem = match ? `"${id}" fits ${matches.length} runs` : `There is no trace of a run "${id}"`;
    throw usageError(`${problem}. "millrace trace --list" shows the ids.`);
  }
}

interface FoundRuns {
  readonly runs: TracedRuns | undefined;
  /** The message for a command that needs a run, should there be none. */
  readonly notFound: string;
}

async function listRuns(workDir: string, pipelines: readonly PipelineIdentity[]): Promise<TracedRun[]> {
  const runs: TracedRun[] = [];
  for (const identity of pipelines) {
    for (const id of await listTraces(workDir, identity))
      runs.push({ id, identity, read: () => readTrace(workDir, identity, id) });
  }
  return runs;
}

const toTracedRuns = (runs: readonly TracedRun[]): TracedRuns | undefined =>
  runs.length > 0 ? new TracedRuns(runs.toSorted((a, b) => (a.id < b.id ? -1 : 1))) : undefined;

async function findConfiguredRuns(
  options: TargetOptions,
  configured: readonly ConfiguredPipeline[],
): Promise<FoundRuns> {
  const runs: TracedRun[] = [];
  for (const { options: own } of configured) {
    const workDir = resolveWorkDir(options, own.workDir);
    const key = pipelineKey({
      name: own.name,
      destination: own.destination.id,
      dataset: options.dataset ?? own.dataset,
    });
    const local = (await listLocalPipelines(workDir)).filter((identity) => pipelineKey(identity) === key);
    runs.push(...(await listRuns(workDir, local)));
  }
  const notFound = 'No run has left a trace on this machine. Start one with "millrace run", or give the --env of one.';
  return { runs: toTracedRuns(runs), notFound };
}

export async function findRuns(options: TargetOptions, configured: readonly ConfiguredPipeline[]): Promise<FoundRuns> {
  if (configured.length > 0) return findConfiguredRuns(options, configured);
  const workDir = resolveWorkDir(options);
  const place = `the working folder ${resolve(workDir)}`;
  const givenId = (await destinationFromOptions(options))?.id;
  const isInGivenDestination = ({ destination }: PipelineIdentity): boolean =>
    givenId === undefined || destination === givenId || (wasInMemory(givenId) && wasInMemory(destination));
  const local = (await listLocalPipelines(workDir)).filter(isInGivenDestination);
  const pipelines = local.length > 0 ? filterByOptions(local, options, place) : [];
  const subject = givenId ? `No run into ${givenId}` : 'No run';
  return {
    runs: toTracedRuns(await listRuns(workDir, pipelines)),
    notFound: `${subject} has left a trace in ${place}. Run this where the pipeline runs, or give --work-dir.`,
  };
}

export async function requireRuns(
  options: TargetOptions,
  configured: readonly ConfiguredPipeline[],
): Promise<TracedRuns> {
  const { runs, notFound } = await findRuns(options, configured);
  if (!runs) throw usageError(notFound);
  return runs;
}
