import type { ResourceOptions } from './options.js';
import type { PageSource } from './read-context.js';

export const FIND_RESOURCES: unique symbol = Symbol.for('millrace.findResources');

export interface FoundResource {
  readonly name: string;
  readonly options: ResourceOptions;
  readonly data: PageSource;
}

/** A source that finds its resources at the start of each run, as a database's tables are found. */
export interface DynamicSource {
  /** Its identity in state. */
  readonly name: string;
  /** `chosen` is the run's `resources`. The others are listed too, but will not be read. */
  [FIND_RESOURCES](chosen: readonly string[] | undefined, signal: AbortSignal): Promise<readonly FoundResource[]>;
}

export const isDynamicSource = (value: unknown): value is DynamicSource =>
  typeof value === 'object' && value !== null && FIND_RESOURCES in value;

/** An option replaces its default, except that `columns` and `schemaContract` do so key by key. */
export function withDefaults<Options extends ResourceOptions>(defaults: Options, own: Options): Options {
  const merged = { ...defaults, ...Object.fromEntries(Object.entries(own).filter(([, value]) => value !== undefined)) };
  if (defaults.columns && own.columns) merged.columns = { ...defaults.columns, ...own.columns };
  if (defaults.schemaContract && own.schemaContract)
    merged.schemaContract = { ...defaults.schemaContract, ...own.schemaContract };
  return merged;
}
