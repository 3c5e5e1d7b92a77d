// What the journal's entries hold, and what they add up to. All of it is stored as JSON, under `FORMAT_VERSION`.
import { rootTableName, type ResourceId, type ResourceState, type Schema } from '@millrace/core';
import { createHash } from 'node:crypto';
import type { RunRow } from '../sql/run-table.js';
import { applyHistoryChange, EMPTY_HISTORY, type LoadHistory, type LoadHistoryChange } from './load-history.js';
import type { StoredSeen } from './seen.js';

export const FORMAT_VERSION = 2;

/** How many ids of what was given up are remembered, for a process that was paused or a package that was left. */
const MAX_GIVEN_UP = 100;
/** How many runs are kept for each pipeline. Every checkpoint has them all. */
const MAX_RUNS = 50;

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

/**
 * A write-ahead record of a change. Any run may finish one. Until then it holds its tables and resources: no other
 * intent may name them, except one that undoes it.
 */
export interface Intent extends IntentOutcome {
  readonly pipeline: string;
  readonly run: string;
  readonly attempt: string;
  /** The tables that it changes, in lower case. */
  readonly tables: readonly string[];
  readonly steps: readonly unknown[];
  /** The attempt that wrote data files for `steps` ahead of the commit. */
  readonly exportAttempt?: string;
  /** The root tables whose stored rows it deletes. */
  readonly truncatedRoots?: readonly string[];
  /** The intent that this one gives up and takes the place of. Its steps are undone before `steps` are applied. */
  readonly undoes?: RecordedIntent;
  /** The tables, in lower case, that are not restored, since `steps` drop them. */
  readonly droppedTables?: readonly string[];
  /** Whether only the attempt is given up, since its load is to be prepared again. */
  readonly isRebuilt?: boolean;
}

export interface RecordedIntent extends Intent {
  /** The number of its journal entry. */
  readonly sequence: number;
}

/** What all of a dataset's journal entries add up to. */
export interface DatasetRecords {
  readonly schemas: readonly Schema[];
  readonly pipelines: readonly PipelineRecords[];
  /** For each table, the number of the latest intent that names it. */
  readonly touched: readonly (readonly [table: string, sequence: number])[];
  /** The intents that are not done, oldest first. */
  readonly unfinished: readonly RecordedIntent[];
  /** The ids of the latest attempts and loads that were given up. */
  readonly givenUp: readonly string[];
  /** The latest runs, oldest first. Absent until there is one. */
  readonly runs?: readonly StoredRun[];
}

export type StoredRun = RunRow & { readonly pipeline: string };

/** Adds a run. Unlike an intent, it does not take the pipeline's turn, and so keeps no other run from committing. */
interface RunChange {
  readonly run: StoredRun;
  /** An ISO time. */
  readonly pruneBefore: string;
}

/** A checkpoint of version 1 has at most one unfinished intent, as `pending`. */
type Checkpoint = Omit<DatasetRecords, 'unfinished' | 'givenUp'> &
  Partial<DatasetRecords & { pending: RecordedIntent }>;

/** Records an intent or a run, or marks the intent with this number as done. */
export type JournalChange = { readonly intent: Intent } | { readonly done: number } | RunChange;

/** The JSON of a journal entry. A checkpoint stands for all the entries up to it. */
export type EntryDocument = { readonly formatVersion: number } & (JournalChange | { readonly checkpoint: Checkpoint });

export const EMPTY_RECORDS: DatasetRecords = { schemas: [], pipelines: [], touched: [], unfinished: [], givenUp: [] };

export function readCheckpoint({ pending, ...records }: Checkpoint): DatasetRecords {
  return { unfinished: pending ? [pending] : [], givenUp: [], ...records };
}

export const isSameResource = (a: ResourceId, b: ResourceId): boolean =>
  a.source === b.source && a.resource === b.resource;

/** A hash of a pipeline's name that fits in the name of any folder or table. */
export const pipelineKey = (name: string): string => createHash('sha256').update(name).digest('hex').slice(0, 12);

/** A pipeline that has never committed gets empty records. */
export function findPipeline({ pipelines }: DatasetRecords, name: string): PipelineRecords {
  const found = pipelines.find((pipeline) => pipeline.name === name);
  return found ?? { name, turn: 0, run: '', attempt: '', states: [], history: EMPTY_HISTORY };
}

/** The intent that was given up, or else this one. */
export const findOriginal = (intent: Intent): Intent => intent.undoes ?? intent;

/** The id by which users know an intent: that of its load, or for a drop that of its attempt. */
export function intentId(intent: Intent): string {
  const { load, attempt } = findOriginal(intent);
  return load?.record.loadId ?? attempt;
}

/** The resources that an intent loads or drops, and those whose state it changes. */
export function listResources(intent: Intent): ResourceId[] {
  const { load, states = [], droppedResources = [] } = findOriginal(intent);
  const named = [...(load?.record.resources ?? []), ...states, ...droppedResources];
  const distinct = named.filter((id, index) => named.findIndex((other) => isSameResource(other, id)) === index);
  return distinct.map(({ source, resource }) => ({ source, resource }));
}

/** Whether an intent holds one of these resources of a pipeline. */
export function holdsResource(intent: Intent, pipeline: string, resources: readonly ResourceId[]): boolean {
  if (findOriginal(intent).pipeline !== pipeline) return false;
  return listResources(intent).some((held) => resources.some((id) => isSameResource(held, id)));
}

/** Finds the schema that has a table, as it would be after the intent. */
export function findSchemaOfTable(table: string, intent: Intent, records: DatasetRecords): Schema | undefined {
  const schemas = [...(intent.schemas ?? []), ...records.schemas];
  return schemas.find(({ tables }) => tables.some(({ name }) => name.toLowerCase() === table.toLowerCase()));
}

function replacePipeline({ pipelines }: DatasetRecords, changed: PipelineRecords): PipelineRecords[] {
  return [...pipelines.filter(({ name }) => name !== changed.name), changed];
}

/** Gives the records once the intent's outcome is in force. */
function publishIntent(records: DatasetRecords, intent: RecordedIntent): DatasetRecords {
  const { schemas = [], states = [], droppedRoots = [], droppedResources = [] } = intent;
  const pipeline = findPipeline(records, intent.pipeline);
  const changedRoots = new Set([...droppedRoots, ...schemas.map(rootTableName)].map((name) => name.toLowerCase()));
  const changedResources = [...droppedResources, ...states];
  const keptSchemas = records.schemas.filter((schema) => !changedRoots.has(rootTableName(schema).toLowerCase()));
  const keptStates = pipeline.states.filter((state) => !changedResources.some((id) => isSameResource(id, state)));
  return {
    ...records,
    schemas: [...keptSchemas, ...schemas],
    pipelines: replacePipeline(records, {
      ...pipeline,
      states: [...keptStates, ...states],
      history: applyHistoryChange(pipeline.history, intent.sequence, intent.load, droppedResources),
    }),
    unfinished: records.unfinished.filter(({ sequence }) => sequence !== intent.sequence),
  };
}

/** Puts an intent that undoes another in the place of that one, or of an earlier try at undoing it. */
function takePlace(records: DatasetRecords, undoing: RecordedIntent, { attempt }: Intent): DatasetRecords {
  const others = records.unfinished.filter((intent) => findOriginal(intent).attempt !== attempt);
  const ids = undoing.isRebuilt ? [attempt] : [attempt, intentId(undoing)];
  const givenUp = [...new Set([...records.givenUp, ...ids])].slice(-MAX_GIVEN_UP);
  return { ...records, unfinished: [...others, undoing], givenUp };
}

function addRun(records: DatasetRecords, { run, pruneBefore }: RunChange): DatasetRecords {
  const { runs = [] } = records;
  const others = runs.filter(({ pipeline }) => pipeline !== run.pipeline);
  const own = runs.filter(({ pipeline, finished_at }) => pipeline === run.pipeline && finished_at >= pruneBefore);
  return { ...records, runs: [...others, ...[...own, run].slice(-MAX_RUNS)] };
}

/** Gives the records after the journal entry with this number. */
export function applyJournalChange(records: DatasetRecords, change: JournalChange, number: number): DatasetRecords {
  if ('run' in change) return addRun(records, change);
  if ('done' in change) {
    const finished = records.unfinished.find(({ sequence }) => sequence === change.done);
    return finished ? publishIntent(records, finished) : records;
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
  const begun = { ...records, pipelines: replacePipeline(records, pipeline), touched: [...touched] };
  const recorded = { ...intent, sequence: number };
  if (intent.undoes) return takePlace(begun, recorded, intent.undoes);
  // An intent without steps has nothing to finish.
  if (intent.steps.length === 0) return publishIntent(begun, recorded);
  return { ...begun, unfinished: [...records.unfinished, recorded] };
}

/** Gives the names of the attachments that a pipeline's published records refer to. */
export function listAttachments({ states, history }: PipelineRecords): string[] {
  return [...states.flatMap(({ seen }) => seen.parts), ...history.archives].map(({ name }) => name);
}
