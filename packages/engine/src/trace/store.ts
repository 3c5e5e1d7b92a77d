import {
  checkFormatVersion,
  errorMessage,
  PipelineError,
  systemErrorCode,
  TRACE_FORMAT_VERSION,
  type Settings,
  type Trace,
} from '@millrace/core';
import { mkdirSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { PackageStore, type PipelineIdentity } from '../packages/store.js';
import type { ScratchSpace } from '../run/scratch.js';

const MAX_TRACES = 30;
const MAX_BYTES = 8 * 2 ** 20;
/** The share of `storageLimit` that traces may take. */
const MAX_STORAGE_SHARE = 1 / 32;
const RUN_ID = /^(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d)(\d\d)-(\d{3})$/;

let lastTime = 0;

/** Makes a run id from the start in UTC, such as `20250309-081500-123`. It sorts after this process's earlier ids. */
export function newRunId(startedAt: Date): string {
  lastTime = Math.max(startedAt.getTime(), lastTime + 1);
  return new Date(lastTime).toISOString().replace(/[-:Z]/g, '').replace(/[T.]/g, '-');
}

const timeOfRun = (runId: string): number => Date.parse(runId.replace(RUN_ID, '$1-$2-$3T$4:$5:$6.$7Z'));

/** The traces of one pipeline. They are few and small, so synchronous calls cost a short run the least. */
export class TraceStore {
  private readonly folder: string;

  constructor(pipelineFolder: string) {
    this.folder = join(pipelineFolder, 'traces');
  }

  /** Lists the ids of the runs that have a file with this ending, oldest first. */
  list(ending: string = '.json'): string[] {
    try {
      return readdirSync(this.folder)
        .flatMap((name) => (name.endsWith(ending) ? name.slice(0, -ending.length) : []))
        .filter((id) => RUN_ID.test(id))
        .sort();
    } catch (error) {
      if (systemErrorCode(error) === 'ENOENT') return [];
      throw new PipelineError('FILE_UNREADABLE', `Cannot list the traces in ${this.folder}: ${errorMessage(error)}.`, {
        cause: error,
      });
    }
  }

  async read(runId: string): Promise<Trace> {
    const known = this.list();
    if (!known.includes(runId)) {
      const latest = known.length > 0 ? ` The latest is ${known.at(-1)}.` : '';
      throw new PipelineError('INVALID_OPTION', `There is no trace of the run "${runId}" in ${this.folder}.${latest}`);
    }
    const path = this.tracePath(runId);
    let trace: Trace;
    try {
      trace = JSON.parse(await readFile(path, 'utf8')) as Trace;
      if (!Number.isInteger(trace?.formatVersion)) throw new Error('it has no "formatVersion"');
    } catch (error) {
      throw new PipelineError(
        'FILE_UNREADABLE',
        `The trace ${path} cannot be read: ${errorMessage(error)}. Delete it, or pick another run.`,
        { cause: error },
      );
    }
    checkFormatVersion(`The trace ${path}`, trace.formatVersion, TRACE_FORMAT_VERSION);
    return trace;
  }

  /** Yields the traces that can be read, newest first. */
  async *history(): AsyncGenerator<Trace> {
    let runIds: string[];
    try {
      runIds = this.list();
    } catch {
      return;
    }
    for (const runId of runIds.reverse()) {
      const trace = await this.read(runId).catch(() => undefined);
      if (trace) yield trace;
    }
  }

  /** Writes a trace in place of the oldest. A run's outcome never depends on it, so it gives up quietly. */
  keep(trace: Trace, settings: Settings, scratch: ScratchSpace): void {
    const path = this.tracePath(trace.runId);
    const text = JSON.stringify(trace);
    const bytes = Buffer.byteLength(text);
    try {
      mkdirSync(this.folder, { recursive: true });
      this.prune(
        Math.min(MAX_BYTES, settings.storageLimit * MAX_STORAGE_SHARE) - bytes,
        Date.now() - settings.retention,
      );
      if (settings.storageLimit < Infinity && scratch.measure() + bytes > settings.storageLimit) return;
      writeFileSync(`${path}.new`, text);
      renameSync(`${path}.new`, path);
    } catch {
      // The next run sweeps up a half-written file.
    }
  }

  /** Deletes half-written files, and the traces that are too many, exceed `freeBytes`, or began before `before`. */
  private prune(freeBytes: number, before: number): void {
    for (const runId of this.list('.json.new')) rmSync(`${this.tracePath(runId)}.new`, { force: true });
    for (const [index, runId] of this.list().reverse().entries()) {
      freeBytes -= statSync(this.tracePath(runId), { throwIfNoEntry: false })?.size ?? 0;
      if (index + 1 >= MAX_TRACES || freeBytes < 0 || timeOfRun(runId) < before)
        rmSync(this.tracePath(runId), { force: true });
    }
  }

  private tracePath(runId: string): string {
    return join(this.folder, `${runId}.json`);
  }
}

const openTraceStore = (workDir: string, identity: PipelineIdentity): TraceStore =>
  new TraceStore(new PackageStore(workDir, identity).folder);

/** The ids of a pipeline's runs that still have a trace, oldest first. */
export async function listTraces(workDir: string, identity: PipelineIdentity): Promise<string[]> {
  return openTraceStore(workDir, identity).list();
}

/** Refuses a trace in a newer format. */
export async function readTrace(workDir: string, identity: PipelineIdentity, runId: string): Promise<Trace> {
  return openTraceStore(workDir, identity).read(runId);
}
