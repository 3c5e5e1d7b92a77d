// Opens the session in which a worker does one step of a distributed run. Nothing in its folder outlives the step.
import { withinMemory } from '@millrace/columnar';
import {
  resolveSettings,
  type ConnectOptions,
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
  /** Returns this step's report and peaks so far. */
  measure(): StepMetrics;
}

export interface WorkerEnvironment {
  /** The worker's own working folder. */
  readonly workDir: string;
  /** The part of `memoryLimit` that the worker needs for itself. */
  reservedBytes(): number;
  readonly listener: (event: PipelineEvent) => void;
}

export class StepRunner {
  private readonly baseSettings: Settings;
  private readonly store: PackageStore;

  constructor(
    private readonly options: EngineOptions,
    private readonly worker: WorkerEnvironment,
  ) {
    const { name, destination, dataset, ...given } = options;
    const settings = resolveSettings(given);
    this.store = new PackageStore(worker.workDir, { name, destination: destination.id, dataset });
    this.baseSettings = { ...settings, scratchDir: this.store.scratchFolder };
  }

  /** Runs a step without connecting to the destination. Files that outgrow `storageLimit` go to the shared storage. */
  offline<Result>(
    input: StepInput,
    emptied: RunTotals['emptied'],
    work: (step: StepSession) => Promise<Result>,
  ): Promise<Result> {
    // Extraction asks a client for nothing but its staging.
    const client = { staging: input.storage.files, close: async () => {} } as Pick<
      DestinationClient,
      'staging' | 'close'
    > as DestinationClient;
    return this.run(input, emptied, async () => client, work);
  }

  /** Runs a step with a connection to the destination, and so under the pipeline's lock if it has `write` access. */
  connected<Result>(
    input: StepInput,
    emptied: RunTotals['emptied'],
    work: (step: StepSession) => Promise<Result>,
    access: ConnectOptions['access'] = 'write',
  ): Promise<Result> {
    const { name: pipeline, destination, dataset } = this.options;
    const connect = (): Promise<DestinationClient> =>
      destination.connect({ pipeline, dataset, settings: this.settings, access });
    const connecting = (recorder: Recorder): Promise<DestinationClient> =>
      withRetries({ destination, signal: input.signal, recorder }, pipeline, connect);
    return this.run(input, emptied, connecting, work).catch((error: unknown) =>
      Promise.reject(toPipelineError(error, 'DESTINATION_FAILED')),
    );
  }

  get settings(): Settings {
    return { ...this.baseSettings, memoryLimit: this.baseSettings.memoryLimit - this.worker.reservedBytes() };
  }

  private async run<Result>(
    { units, options, signal }: StepInput,
    emptied: RunTotals['emptied'],
    connect: (recorder: Recorder) => Promise<DestinationClient>,
    work: (step: StepSession) => Promise<Result>,
  ): Promise<Result> {
    const { settings, store } = this;
    const { name: pipeline, destination } = this.options;
    const scratch = new ScratchSpace(store.folder, settings);
    const sampler = new Sampler();
    const recorder = new Recorder(units, this.worker.listener);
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
      return await withinMemory(session.settings, () => work({ ...session, absorb, measure })).finally(() =>
        client.close(),
      );
    } finally {
      sampler.stop();
      await rm(store.folder, { recursive: true, force: true });
    }
  }
}
