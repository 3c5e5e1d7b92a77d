// What the journal's entries hold, and what they add up to. All of it is stored as JSON, under `FORMAT_VERSION`.
import { rootTableName, type ResourceId, type ResourceState, type Schema } from '@millrace/core';
import { createHash } from 'node:crypto';
import { applyHistoryChange, EMPTY_HISTORY, type LoadHistory, type LoadHistoryChange } from './load-history.js';
import type { StoredSeen } from './seen.js';

export const FORMAT_VERSION = 2;

export interface StateWithSeen extends ResourceState {
  readonly seen: StoredSeen;
}

export interface PipelineRecords {
  readonly name: string;
  /**
   * The number of the pipeline's latest intent. A run may commit only while that intent is the one that it found at
   * its start, or one of its own.
   */
  readonly turn: number;
  /** The ids of the run and of the attempt that recorded that intent. */
  readonly run: string;
  readonly attempt: string;
  readonly states: readonly StateWithSeen[];
  readonly history: LoadHistory;
}

/** What an intent publishes once its steps are applied. */
export interface IntentOutcome {
  readonly schemas?: readonly Schema[];
  readonly states?: readonly StateWithSeen[];
  readonly load?: LoadHistoryChange;
  readonly droppedRoots?: readonly string[];
  readonly droppedResources?: readonly ResourceId[];
}

/** A write-ahead record of a change. Any run that finds one pending must finish it. A dataset has one at a time. */
export interface Intent extends IntentOutcome {
  readonly pipeline: string;
  readonly run: string;
  readonly attempt: string;
  /** The tables that it changes, in lower case. */
  readonly tables: readonly string[];
  readonly steps: readonly unknown[];
}

export interface PendingIntent extends Intent {
  /** The number of its journal entry. */
  readonly sequence: number;
}

/** What all of a dataset's journal entries add up to. */
export interface DatasetRecords {
  readonly schemas: readonly Schema[];
  readonly pipelines: readonly PipelineRecords[];
  /** For each table, the number of the latest intent that names it. */
  readonly touched: readonly (readonly [table: string, sequence: number])[];
  readonly pending?: PendingIntent;
}

/** Records an intent, or marks the intent with this number as done. */
export type JournalChange = { readonly intent: Intent } | { readonly done: number };

/** The JSON of a journal entry. A checkpoint stands for all the entries up to it. */
export type EntryDocument = { readonly formatVersion: number } & (
  JournalChange | { readonly checkpoint: DatasetRecords }
);

export const EMPTY_RECORDS: DatasetRecords = { schemas: [], pipelines: [], touched: [] };

export const isSameResource = (a: ResourceId, b: ResourceId): boolean =>
  a.source === b.source && a.resource === b.resource;

/** A hash of a pipeline's name that fits in the name of any folder or table. */
export const pipelineKey = (name: string): string => createHash('sha256').update(name).digest('hex').slice(0, 12);

/** A pipeline that has never committed gets empty records. */
export function findPipeline({ pipelines }: DatasetRecords, name: string): PipelineRecords {
  const found = pipelines.find((pipeline) => pipeline.name === name);
  return found ?? { name, turn: 0, run: '', attempt: '', states: [], history: EMPTY_HISTORY };
}

function replacePipeline({ pipelines }: DatasetRecords, changed: PipelineRecords): PipelineRecords[] {
  return [...pipelines.filter(({ name }) => name !== changed.name), changed];
}

/** Gives the records once the intent's outcome is in force, and nothing is pending. */
function publishIntent(records: DatasetRecords, intent: PendingIntent): DatasetRecords {
  const { schemas = [], states = [], droppedRoots = [], droppedResources = [] } = intent;
  const pipeline = findPipeline(records, intent.pipeline);
  const changedRoots = new Set([...droppedRoots, ...schemas.map(rootTableName)].map((name) => name.toLowerCase()));
  const changedResources = [...droppedResources, ...states];
  const keptSchemas = records.schemas.filter((schema) => !changedRoots.has(rootTableName(schema).toLowerCase()));
  const keptStates = pipeline.states.filter((state) => !changedResources.some((id) => isSameResource(id, state)));
  return {
    schemas: [...keptSchemas, ...schemas],
    pipelines: replacePipeline(records, {
      ...pipeline,
      states: [...keptStates, ...states],
      history: applyHistoryChange(pipeline.history, intent.sequence, intent.load, droppedResources),
    }),
    touched: records.touched,
  };
}

/** Gives the records after the journal entry with this number. */
export function applyJournalChange(records: DatasetRecords, change: JournalChange, number: number): DatasetRecords {
  if ('done' in change) {
    const { pending } = records;
    return pending?.sequence === change.done ? publishIntent(records, pending) : records;
  }
  const { intent } = change;
  const pipeline = {
    ...findPipeline(records, intent.pipeline),
    turn: number,
    run: intent.run,
    attempt: intent.attempt,
  };
  const touched = new Map(records.touched);
  for (const table of intent.tables) touched.set(table, number);
  const begun = { schemas: records.schemas, pipelines: replacePipeline(records, pipeline), touched: [...touched] };
  const pending = { ...intent, sequence: number };
  // An intent without steps has nothing to finish.
  return intent.steps.length === 0 ? publishIntent(begun, pending) : { ...begun, pending };
}

/** Gives the names of the attachments that a pipeline's published records refer to. */
export function listAttachments({ states, history }: PipelineRecords): string[] {
  return [...states.flatMap(({ seen }) => seen.parts), ...history.archives].map(({ name }) => name);
}
