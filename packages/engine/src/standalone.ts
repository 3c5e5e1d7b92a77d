// `createEngine()`, the entry of `millrace/engine`: the staged engine for resources that are plain objects.
import {
  checkOptions,
  RESOURCE_RULES,
  rules,
  toPages,
  type PipelineEvent,
  type QueryParameter,
  type ResourceContext,
  type ResourceOptions,
  type RunOptions,
  type RunReport,
  type Unit,
} from '@millrace/core';
import type { RecordBatch, Table } from 'apache-arrow';
import { Engine, type EngineOptions, type StageOptions } from './engine.js';

/** Each item is a row, an array of rows, or an Arrow table or batch. A `Flow` is one of these too. */
export type EngineData = Iterable<unknown> | AsyncIterable<unknown> | Table | RecordBatch;

export interface EngineResource extends ResourceOptions {
  /** Its identity in state, and its table's name unless `table` gives another. */
  name: string;
  /** With `name`, its identity in state. Default `'data'`. */
  source?: string;
  data: EngineData | ((context: ResourceContext) => EngineData | Promise<EngineData>);
}

/** The staged engine without decorators, transformers or RxJS. Every failure rejects with a `PipelineError`. */
export interface StagedEngine {
  /** Finishes pending packages, then extracts, normalizes and loads each resource. */
  run(resources: EngineResource | readonly EngineResource[], options?: RunOptions): Promise<RunReport>;
  /** Writes load packages into the working folder. */
  extract(resources: EngineResource | readonly EngineResource[], options?: RunOptions): Promise<RunReport>;
  /** Settles the schema of the extracted packages. */
  normalize(options?: StageOptions): Promise<RunReport>;
  /** Commits the normalized packages. */
  load(options?: StageOptions): Promise<RunReport>;
  query<Row = Record<string, unknown>>(sql: string, parameters?: readonly QueryParameter[]): Promise<Row[]>;
  queryArrow(sql: string, parameters?: readonly QueryParameter[]): Promise<Table>;
  /** Calls `listener` with every event. Returns the function that unsubscribes. */
  subscribe(listener: (event: PipelineEvent) => void): () => void;
  readonly lastTrace: RunReport | undefined;
}

function toUnit(resource: EngineResource): Unit {
  const dataRule = {
    expected: 'rows, or a function that gives them',
    accepts: (value: unknown) => value instanceof Object,
  };
  const allowed = { ...RESOURCE_RULES, name: rules.text, source: rules.text, data: dataRule };
  checkOptions('A resource', resource, allowed, ['name', 'data']);
  const { name, source = 'data', data, ...options } = resource;
  return {
    source,
    resource: { name, options },
    transformers: [],
    read: (context, read) => toPages(typeof data === 'function' ? data(context) : data, read),
  };
}

export function createEngine(options: EngineOptions): StagedEngine {
  const engine = new Engine(options);
  return {
    run: async (resources, runOptions) => engine.run([resources].flat().map(toUnit), runOptions),
    extract: async (resources, runOptions) => engine.extract([resources].flat().map(toUnit), runOptions),
    normalize: (stageOptions) => engine.normalize(stageOptions),
    load: (stageOptions) => engine.load(stageOptions),
    query: (sql, parameters) => engine.query(sql, parameters),
    queryArrow: (sql, parameters) => engine.queryArrow(sql, parameters),
    subscribe: (listener) => engine.subscribe(listener),
    get lastTrace() {
      return engine.lastTrace;
    },
  };
}
