// Which runs a command is about. Traces live in the working folder, so no destination is opened.
import type { Trace } from '@millrace/core';
import { listTraces, readTrace, type PipelineIdentity } from '@millrace/engine';
import { resolve } from 'node:path';
import { destinationOfOptions, wasInMemory } from './destinations.js';
import { ambiguity, datasetOf, inWorkDir, narrowed, refusal, workDirOf } from './find.js';
import type { TargetOptions } from './options.js';

export interface Run {
  readonly id: string;
  readonly identity: PipelineIdentity;
  read(): Promise<Trace>;
}

/** Each in-memory database has an id of its own, and a dataset can be spelt in several ways, yet the runs are one pipeline's. */
const keyOf = (identity: PipelineIdentity): string =>
  JSON.stringify([
    identity.name,
    wasInMemory(identity.destination) ? '' : identity.destination,
    datasetOf(identity)?.toLowerCase(),
  ]);

export class Runs {
  /** `all` is oldest first, and not empty. */
  constructor(private readonly all: readonly Run[]) {}

  /** The runs of the pipeline that made `run`, or else of the only pipeline. */
  history(run?: Run): readonly Run[] {
    if (run) return this.all.filter(({ identity }) => keyOf(identity) === keyOf(run.identity));
    const pipelines = new Map(this.all.map(({ identity }) => [keyOf(identity), identity]));
    if (pipelines.size > 1) throw ambiguity([...pipelines.values()]);
    return this.all;
  }

  /** By its id, or the start or end of that. Without one, the last. */
  pick(id: string | undefined): Run {
    if (id === undefined) return this.history().at(-1)!;
    const [found, ...others] = id === '' ? [] : this.all.filter((run) => run.id.startsWith(id) || run.id.endsWith(id));
    if (found && others.length === 0) return found;
    throw refusal(
      `${found ? `"${id}" fits ${others.length + 1} runs` : `There is no trace of a run "${id}"`}. "millrace trace --list" shows the ids.`,
    );
  }
}

async function searchRuns(options: TargetOptions): Promise<{ runs: Runs | undefined; absence: string }> {
  const workDir = workDirOf(options);
  const place = `the working folder ${resolve(workDir)}`;
  const given = (await destinationOfOptions(options))?.id;
  const local = (await inWorkDir(workDir)).filter(
    ({ destination }) =>
      given === undefined || destination === given || (wasInMemory(given) && wasInMemory(destination)),
  );
  const runs: Run[] = [];
  for (const identity of local.length > 0 ? narrowed(local, options, place) : []) {
    for (const id of await listTraces(workDir, identity))
      runs.push({ id, identity, read: () => readTrace(workDir, identity, id) });
  }
  const absence = `No run${given ? ` into ${given}` : ''} has left a trace in ${place}. Run this where the pipeline runs, or give --work-dir.`;
  return { runs: runs.length > 0 ? new Runs(runs.sort((a, b) => (a.id < b.id ? -1 : 1))) : undefined, absence };
}

/** For a command that can do without any. */
export const tracedRuns = async (options: TargetOptions): Promise<Runs | undefined> => (await searchRuns(options)).runs;

export async function findRuns(options: TargetOptions): Promise<Runs> {
  const { runs, absence } = await searchRuns(options);
  if (!runs) throw refusal(absence);
  return runs;
}
