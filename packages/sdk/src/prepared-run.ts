import {
  checkOptions,
  isDynamicSource,
  isPageSource,
  isRecord,
  listOf,
  PipelineError,
  rules,
  RUN_RULES,
  type DynamicSource,
  type RunOptions,
  type Unit,
} from '@millrace/core';
import type { ResourceData } from '@millrace/streams';
import { isDecorated, instanceToSource } from './class-source.js';
import { compile } from './compile.js';
import { defineResource, defineSource, isResource, isSource, type Source } from './define.js';
import { findAndCompile } from './dynamic-source.js';
import { NAMED_RESOURCE_RULES, type NamedResourceOptions } from './options.js';

export interface SourceRunOptions extends RunOptions {
  /**
   * The names of the resources and transformers to load. Parents that they need run too, without loading a table.
   * `'acme.orders'` picks the resource of one source.
   */
  resources?: readonly string[];
}

/** The resource's name is `name`, or else the table's. */
export type DataRunOptions<Row = unknown> = RunOptions &
  NamedResourceOptions<Row> &
  ({ table: string } | { name: string });

/** What the engine is asked to do. */
export interface PreparedRun {
  readonly units: Unit[];
  readonly options: RunOptions;
}

/** Data and resources that are run without a source keep their state under this source name. */
const DEFAULT_SOURCE_NAME = 'data';

/** Whether a value is a source or a resource, as opposed to plain data. */
export const isDeclared = (value: unknown): value is object =>
  isSource(value) || isDynamicSource(value) || isResource(value) || isDecorated(value);

function refuseFunction(value: unknown): void {
  if (typeof value !== 'function') return;
  const isClass = /^class\b/.test(Function.prototype.toString.call(value));
  const advice = isClass
    ? `the class ${value.name}. Pass an instance: new ${value.name}(…).`
    : 'a function. Pass what it returns, or wrap it in defineResource().';
  throw new PipelineError('INVALID_SOURCE', `Expected a source or data, but got ${advice}`);
}

async function planSourcesRun(caller: string, inputs: readonly unknown[], given: unknown): Promise<PreparedRun> {
  checkOptions(caller, given, { ...RUN_RULES, resources: listOf(rules.text) });
  const { resources, ...options } = given as SourceRunOptions;
  const sources: (Source | DynamicSource)[] = [];
  for (const [index, input] of inputs.entries()) {
    if (isResource(input)) continue;
    refuseFunction(input);
    if (!isDeclared(input)) {
      const problem = `item ${index + 1} of the list is not a source.`;
      throw new PipelineError('INVALID_SOURCE', `${caller}: ${problem} Load data in a run of its own.`);
    }
    sources.push(isSource(input) || isDynamicSource(input) ? input : instanceToSource(input));
  }
  const bareResources = inputs.filter(isResource);
  if (bareResources.length > 0) sources.push(defineSource({ name: DEFAULT_SOURCE_NAME }, bareResources));
  return { units: await findAndCompile(sources, resources, options.signal), options };
}

function planDataRun(caller: string, data: unknown, given: unknown): PreparedRun {
  const isData =
    typeof data === 'object' &&
    data !== null &&
    (isPageSource(data) || [Symbol.iterator, Symbol.asyncIterator, 'then', 'subscribe'].some((key) => key in data));
  if (!isData) {
    const expected = 'an instance of a @source class, or data: an array, an iterable, an Observable or a Flow of rows';
    throw new PipelineError('INVALID_SOURCE', `${caller} takes ${expected}. To load one row, put it in an array.`);
  }
  checkOptions(caller, given, { ...RUN_RULES, ...NAMED_RESOURCE_RULES });
  const { refresh, idempotencyKey, backfill, dryRun, signal, ...options } = given as RunOptions & NamedResourceOptions;
  const name = options.name ?? options.table;
  if (typeof name !== 'string') {
    const advice = name
      ? 'when "table" is a function, give a "name" too.'
      : `data needs a table, as in { table: 'events' }.`;
    throw new PipelineError('INVALID_OPTION', `${caller}: ${advice}`);
  }
  // The engine reads later, and until then a rejection would count as unhandled and end the process.
  if (data instanceof Promise) data.catch(() => undefined);
  const resource = defineResource({ ...options, name }, () => data as ResourceData);
  return {
    units: compile([defineSource({ name: DEFAULT_SOURCE_NAME }, [resource])]),
    options: { refresh, idempotencyKey, backfill, dryRun, signal },
  };
}

/** Turns the arguments of `run` and `extract` into units and options for the engine. */
export async function planRun(caller: string, input: unknown, options: unknown = {}): Promise<PreparedRun> {
  refuseFunction(input);
  if (isDeclared(input)) return planSourcesRun(caller, [input], options);
  if (!Array.isArray(input)) return planDataRun(caller, input, options);
  const namesTable = isRecord(options) && (options.table ?? options.name) !== undefined;
  // With a table, the list may be millions of rows, so only its first item is looked at.
  const isSources = namesTable
    ? isDeclared(input[0])
    : input.length === 0 || input.some((item) => typeof item === 'function' || isDeclared(item));
  return isSources ? planSourcesRun(caller, input, options) : planDataRun(caller, input, options);
}
