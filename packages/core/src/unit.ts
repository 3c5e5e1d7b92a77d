import type { ResourceOptions } from './options.js';
import type { Page, ReadContext } from './page.js';

/** What a resource or transformer is called with. `Cursor` is the type of its cursor's values. */
export interface ResourceContext<Cursor = unknown, State extends object = Record<string, unknown>> {
  readonly incremental: {
    /** The highest cursor value loaded so far, less any `lag`, or else `initialValue`. Inclusive. */
    readonly startValue: Cursor;
    /** Exclusive. */
    readonly endValue: Cursor | undefined;
  };
  /** JSON data of your own, saved in the same commit as the rows. */
  readonly state: Partial<State>;
  /** Aborts when the run stops or this resource's load fails. */
  readonly signal: AbortSignal;
  readonly log: (message: string) => void;
}

export interface ResourceSpec {
  readonly name: string;
  readonly options: ResourceOptions;
  /** For a transformer, the name of its parent. */
  readonly from?: string;
}

/** One call of a transformer, as the engine sees it. */
export interface Call {
  readonly context: ResourceContext;
  readonly read: ReadContext;
  /** Drops the rows that the cursor rules out. Calls may do this in any order. */
  admit(page: Page): Page;
}

/** The engine's side of a unit's transformers. */
export interface Sink {
  /** `parent` is the row that the transformer is called with, or the page under `batch: true`. */
  call(resource: string, parent: unknown): Call;
  /**
   * Takes a resource's pages in source order, one at a time. Resolves to the rows that were accepted, which are
   * the ones that its own transformers get.
   */
  write(resource: string, page: Page): Promise<Page>;
}

/** A resource with its transformers: what commits together. */
export interface Unit {
  readonly source: string;
  readonly resource: ResourceSpec;
  /** Parents come before their children. */
  readonly transformers: readonly ResourceSpec[];
  /** Starts the resource. Ending the iteration early must close it. */
  read(context: ResourceContext, read: ReadContext): AsyncIterable<Page>;
  /**
   * Feeds the resource's accepted pages through the transformers into the sink, and settles once every generator
   * has closed. Called once for each commit.
   */
  transform?(pages: AsyncIterable<Page>, sink: Sink, signal: AbortSignal): Promise<void>;
}
