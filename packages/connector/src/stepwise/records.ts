// What the journal's entries hold, and what they add up to. All of it is stored as JSON, under `FORMAT_VERSION`.
import { rootTableName, type ResourceId, type ResourceState, type Schema } from '@millrace/core';
import { createHash } from 'node:crypto';
import { historyAfter, NO_HISTORY, type History, type HistoryChange } from './history.js';
import type { Seen } from './seen.js';

export const FORMAT_VERSION = 2;

export interface StoredState extends ResourceState {
  readonly seen: Seen;
}

export interface PipelineRecords {
  readonly name: string;
  /** The number of its latest intent. A run may commit only while that is the one that it found, or its own. */
  readonly turn: number;
  readonly run: string;
  readonly attempt: string;
  readonly states: readonly StoredState[];
  readonly history: History;
}

/** What an intent publishes once its steps are applied. */
export interface Outcome {
  readonly schemas?: readonly Schema[];
  readonly states?: readonly StoredState[];
  readonly load?: HistoryChange;
  readonly droppedRoots?: readonly string[];
  readonly droppedResources?: readonly ResourceId[];
}

/** A promise to make a change, which whoever finds it must keep. A dataset has one at a time. */
export interface Intent extends Outcome {
  readonly pipeline: string;
  readonly run: string;
  readonly attempt: string;
  /** In lower case. */
  readonly tables: readonly string[];
  readonly steps: readonly unknown[];
}

export interface PendingIntent extends Intent {
  readonly sequence: number;
}

export interface Records {
  readonly schemas: readonly Schema[];
  readonly pipelines: readonly PipelineRecords[];
  /** For each table, the number of the latest intent that names it. */
  readonly touched: readonly (readonly [table: string, sequence: number])[];
  readonly pending?: PendingIntent;
}

export type Change = { readonly intent: Intent } | { readonly done: number };

/** A checkpoint stands for all that came before it. */
export type Entry = { readonly formatVersion: number } & (Change | { readonly checkpoint: Records });

export const NO_RECORDS: Records = { schemas: [], pipelines: [], touched: [] };

export const isSameResource = (a: ResourceId, b: ResourceId): boolean =>
  a.source === b.source && a.resource === b.resource;

/** A pipeline's name, fit for the name of a folder or table. */
export const pipelineKey = (name: string): string => createHash('sha256').update(name).digest('hex').slice(0, 12);

export function pipelineIn({ pipelines }: Records, name: string): PipelineRecords {
  return (
    pipelines.find((pipeline) => pipeline.name === name) ?? {
      name,
      turn: 0,
      run: '',
      attempt: '',
      states: [],
      history: NO_HISTORY,
    }
  );
}

const withPipeline = ({ pipelines }: Records, changed: PipelineRecords): PipelineRecords[] => [
  ...pipelines.filter(({ name }) => name !== changed.name),
  changed,
];

function published(records: Records, intent: PendingIntent): Records {
  const { schemas = [], states = [], droppedRoots = [], droppedResources = [] } = intent;
  const goneRoots = new Set([...droppedRoots, ...schemas.map(rootTableName)].map((name) => name.toLowerCase()));
  const goneStates = [...droppedResources, ...states];
  const pipeline = pipelineIn(records, intent.pipeline);
  return {
    schemas: [...records.schemas.filter((schema) => !goneRoots.has(rootTableName(schema).toLowerCase())), ...schemas],
    pipelines: withPipeline(records, {
      ...pipeline,
      states: [
        ...pipeline.states.filter((state) => !goneStates.some((gone) => isSameResource(gone, state))),
        ...states,
      ],
      history: historyAfter(pipeline.history, intent.sequence, intent.load, droppedResources),
    }),
    touched: records.touched,
  };
}

export function recordsAfter(records: Records, change: Change, number: number): Records {
  if ('done' in change)
    return records.pending?.sequence === change.done ? published(records, records.pending) : records;
  const { intent } = change;
  const begun = {
    schemas: records.schemas,
    pipelines: withPipeline(records, {
      ...pipelineIn(records, intent.pipeline),
      turn: number,
      run: intent.run,
      attempt: intent.attempt,
    }),
    touched: [...new Map([...records.touched, ...intent.tables.map((table) => [table, number] as const)])],
  };
  const pending = { ...intent, sequence: number };
  return intent.steps.length === 0 ? published(begun, pending) : { ...begun, pending };
}

/** The attachments that the published records refer to. */
export function attachmentsOf({ states, history }: PipelineRecords): string[] {
  return [...states.flatMap(({ seen }) => seen.parts), ...history.archives].map(({ name }) => name);
}
