// The session in which a worker does one step. Nothing in its folder outlives the step.
import {
  resolveSettings,
  withSharedMemory,
  type DestinationClient,
  type PipelineEvent,
  type RunOptions,
  type Settings,
  type Unit,
} from '@millrace/core';
import { setMaxListeners } from 'node:events';
import { rm } from 'node:fs/promises';
import type { EngineOptions } from '../engine.js';
import { PackageStore } from '../packages/store.js';
import { toPipelineError } from '../run/failure.js';
import { Meter } from '../run/meter.js';
import { Recorder } from '../run/recorder.js';
import { withRetries } from '../run/retry.js';
import { ScratchSpace } from '../run/scratch.js';
import type { Session } from '../run/session.js';
import { Sampler } from '../trace/sampler.js';
import type { StepMetrics, SharedStorage, RunTotals } from './documents.js';

/** What one step of a run is given. */
export interface StepInput {
  readonly units: readonly Unit[];
  readonly options: Omit<RunOptions, 'signal'>;
  readonly storage: SharedStorage;
  readonly signal: AbortSignal;
}

export interface StepSession extends Session {
  /** Adds what other steps recorded to this one's report. */
  absorb(other: StepMetrics): void;
  measure(): StepMetrics;
}

export interface WorkerEnvironment {
  /** Its own folder. */
  readonly workDir: string;
  /** The part of `memoryLimit` that the worker needs for itself. */
  reservedBytes(): number;
  readonly listener: (event: PipelineEvent) => void;
}

export class StepRunner {
  private readonly given: Settings;
  private readonly store: PackageStore;

  constructor(
    private readonly options: EngineOptions,
    private readonly place: WorkerEnvironment,
  ) {
    const { name, destination, dataset, ...given } = options;
    const settings = resolveSettings(given);
    this.store = new PackageStore(place.workDir, { name, destination: destination.id, dataset });
    this.given = { ...settings, scratchDir: this.store.scratchFolder };
  }

  /** Without a connection. Files that outgrow `storageLimit` move on to the shelf. */
  offline<Result>(
    job: StepInput,
    emptied: RunTotals['emptied'],
    work: (step: StepSession) => Promise<Result>,
  ): Promise<Result> {
    // Extraction asks a client for nothing else.
    const client = { staging: job.storage.files, close: async () => {} } as Pick<
      DestinationClient,
      'staging' | 'close'
    > as DestinationClient;
    return this.step(job, emptied, async () => client, work);
  }

  /** Under the pipeline's lock. */
  connected<Result>(
    job: StepInput,
    emptied: RunTotals['emptied'],
    work: (step: StepSession) => Promise<Result>,
  ): Promise<Result> {
    const { name: pipeline, destination, dataset } = this.options;
    const connect = (): Promise<DestinationClient> =>
      destination.connect({ pipeline, dataset, settings: this.settings, access: 'write' });
    const connecting = (recorder: Recorder): Promise<DestinationClient> =>
      withRetries({ destination, signal: job.signal, recorder }, pipeline, connect);
    return this.step(job, emptied, connecting, work).catch((error: unknown) =>
      Promise.reject(toPipelineError(error, 'DESTINATION_FAILED')),
    );
  }

  private get settings(): Settings {
    return { ...this.given, memoryLimit: this.given.memoryLimit - this.place.reservedBytes() };
  }

  private async step<Result>(
    { units, options, signal }: StepInput,
    emptied: RunTotals['emptied'],
    connect: (recorder: Recorder) => Promise<DestinationClient>,
    work: (step: StepSession) => Promise<Result>,
  ): Promise<Result> {
    const {
      settings,
      store,
      options: { name: pipeline, destination },
    } = this;
    const [scratch, sampler, recorder] = [
      new ScratchSpace(store.folder, settings),
      new Sampler(),
      new Recorder(units, this.place.listener),
    ];
    const peaks = { peakMemoryBytes: 0, peakStorageBytes: 0 };
    const absorb = (other: StepMetrics): void => {
      recorder.absorb(other.recorded);
      for (const peak of ['peakMemoryBytes', 'peakStorageBytes'] as const)
        peaks[peak] = Math.max(peaks[peak], other[peak]);
    };
    const measure = (): StepMetrics => {
      sampler.sample(true);
      return { recorded: recorder.report(), ...peaks };
    };
    sampler.watchers.add(peaks);
    setMaxListeners(0, signal);
    try {
      await store.prepare();
      sampler.watchStorage(scratch);
      scratch.checkRequest();
      const client = await connect(recorder);
      const session = {
        pipeline,
        settings,
        options,
        units,
        destination,
        abilities: destination.abilities,
        client,
        store,
        recorder,
        meter: new Meter(),
        scratch,
        signal,
        emptied: new Map(emptied),
      };
      return await withSharedMemory(() => work({ ...session, absorb, measure })).finally(() => client.close());
    } finally {
      sampler.stop();
      await rm(store.folder, { recursive: true, force: true });
    }
  }
}
