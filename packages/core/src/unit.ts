import type { ChangeLogResource } from './changes.js';
import type { CursorValue, ResourceOptions } from './options.js';
import type { ArrowPage, Page, RowsPage } from './page.js';
import type { InternalReadContext } from './read-context.js';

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
  /** True in a dry run. Code that changes something, such as a queue that it acknowledges, should then leave it. */
  readonly isDryRun?: boolean;
}

export interface ResourceSpec {
  readonly name: string;
  readonly options: ResourceOptions;
  /** For a transformer, the name of its parent. */
  readonly from?: string;
  /** Whether it is a transformer that is called with pages. */
  readonly batch?: boolean;
  /** For such a transformer: the keys of its rows that hold their parent's key. */
  readonly parentKey?: readonly string[];
  /** Whether it is a transformer that states no `writeDisposition`. Its `options` then have its parent's. */
  readonly follows?: boolean;
  /** Whether it has a table, but the run's `resources` leave that out. Its `options` then have `selected: false`. */
  readonly isLeftOut?: boolean;
  /**
   * Set in a run with `backfill`, on the resource whose `options` have its range and on those above it. It keeps the
   * `initialValue` that the range has replaced.
   */
  readonly backfill?: { readonly initialValue?: CursorValue };
}

/** One invocation of a resource's or transformer's function. */
export interface Invocation {
  readonly context: ResourceContext;
  readonly read: InternalReadContext;
  /** Call it once the function's data has been read to its end. */
  end(): Promise<void>;
}

/** A transformer's work for one row of its parent, or for one page under `batch: true`. */
export interface TransformerCall {
  readonly input: unknown;
  /** Where the parent row came from, such as a file and line, for error messages. */
  position(): string | undefined;
  /**
   * A call usually has one invocation. Tables that need different `ctx.state` or files each get their own. Call `end`
   * on one before asking for the next.
   */
  invocations(): Iterable<Invocation>;
  /** Whether the sink must hear of this call even if it gives no rows. */
  readonly isTracked: boolean;
}

/**
 * A run of `count` neighbouring rows of a page that came from one call. An entry without an `invocation` has no rows,
 * and marks the end of the call.
 */
export interface CallRows {
  readonly call: TransformerCall;
  readonly invocation?: Invocation;
  readonly count: number;
}

/** The rows of a page that passed a resource's cursor and checks. */
export interface AcceptedPage {
  readonly page: RowsPage | ArrowPage;
}

/** The engine's side of a unit's transformers. */
export interface TransformerSink<Accepted extends AcceptedPage = AcceptedPage> {
  /** The calls to make to a transformer for a page of its parent, in order. */
  calls(transformer: string, parent: Accepted): Iterable<TransformerCall>;
  /** Takes a transformer's pages in source order, one at a time. `origins` covers the page's rows. */
  write(transformer: string, page: RowsPage | ArrowPage, origins: readonly CallRows[]): Promise<Accepted>;
}

/** A resource with its transformers: what commits together. */
export interface Unit {
  readonly source: string;
  /** Where the source's name comes from, if it is not a fixed text: its class, or a function of its instance. */
  readonly namedBy?: 'class' | 'instance';
  readonly resource: ResourceSpec;
  /** Parents come before their children. */
  readonly transformers: readonly ResourceSpec[];
  /** The names of the resource's declared transformers that this run does not call. */
  readonly idleTransformers?: readonly string[];
  /** For a resource that gives changes and checkpoints. The engine then opens this, and never calls `read`. */
  readonly changeLog?: ChangeLogResource;
  /** Why it cannot be read, where that is known beforehand. `read` throws it. */
  readonly failure?: unknown;
  /** Starts the resource. Ending the iteration early must close it. */
  read(context: ResourceContext, read: InternalReadContext): AsyncIterable<Page>;
  /**
   * Feeds the resource's accepted pages through the transformers into the sink, and settles once every generator
   * has closed. Called once for each commit.
   */
  transform?<Accepted extends AcceptedPage>(
    pages: AsyncIterable<Accepted>,
    sink: TransformerSink<Accepted>,
    signal: AbortSignal,
  ): Promise<void>;
}

/** Whether a unit may commit several times in one run. */
export const commitsInPieces = ({ resource, changeLog }: Unit): boolean =>
  changeLog !== undefined || resource.options.incremental?.commitEvery !== undefined;
