import type { Abilities, Destination, DestinationClient, RunOptions, Settings, Unit } from '@millrace/core';
import type { PackageStore } from '../packages/store.js';
import type { Meter } from './meter.js';
import type { Recorder } from './recorder.js';
import type { ScratchSpace } from './scratch.js';

/** All that a run has while the pipeline holds its lock. Each stage and class picks the members that it uses. */
export interface Session {
  readonly pipeline: string;
  readonly settings: Settings;
  readonly options: RunOptions;
  /** All the run's units, in the order in which they commit. */
  readonly units: readonly Unit[];
  readonly destination: Destination;
  readonly abilities: Abilities;
  readonly client: DestinationClient;
  readonly store: PackageStore;
  readonly recorder: Recorder;
  readonly meter: Meter;
  readonly scratch: ScratchSpace;
  readonly signal: AbortSignal;
  /** The root tables that loads of this run have emptied, in lower case, each with the resource that did. */
  readonly emptied: Map<string, string>;
}
