import { tmpdir } from 'node:os';
import { PipelineError } from './errors.js';
import type { ListedFile, LoadedFiles } from './loaded-files.js';
import type { MaskKind } from './mask.js';
import type { CursorValue } from './options.js';
import type { Page } from './page.js';
import { resolveSettings, type Settings } from './settings.js';
import { ignoreDescription, type ReadingNeeds, type TableDescription } from './table-description.js';
import type { ColumnType, NativeType } from './types.js';

/** What a source is given for one reading. Every member works outside a pipeline too, where a `Flow` is iterated. */
export interface ReadContext {
  /** Aborts when the run stops, or when nothing wants more pages. */
  readonly signal: AbortSignal;
  /** The pipeline's settings, with the resource's own on top. */
  readonly settings: Settings;
  readonly hints: ReadHints;
  readonly report: ReadReporter;
  readonly sharding: Sharding;
  /**
   * Resolves once the resources before this one have loaded. Until then the source is only being read ahead, so wait
   * for it before taking something that is costly to hold, such as a database snapshot.
   */
  readonly waitForTurn: () => Promise<void>;
}

/** What lets a source do less work, or do it faster. A source that ignores all of it still loads correctly. */
export interface ReadHints {
  /**
   * The rows that the resource's cursor will let through. It is `undefined` if the resource has no cursor, or if a step
   * such as `.map()` comes between, since the cursor applies to what that step gives.
   */
  readonly cursor: CursorRange | undefined;
  /** The cursor that the next run will start from. Unlike `cursor` it passes steps, so it must not filter rows. */
  readonly savedCursor?: Pick<CursorRange, 'path' | 'direction'>;
  /** Like `cursor`, it does not pass a step such as `.map()`. A limit that goes with a cursor should be ignored. */
  readonly comparison?: ComparisonHint;
  /** Whether the pages go straight to their table, with no user code between. Arrow pages are then the fastest. */
  readonly isDirect: boolean;
  /** How many files may be read at once: more than 1 where `.parallelize()` follows. */
  readonly parallelism: number;
  /** Gives the declared or stored type of a top-level key, for a source that leaves some types open. */
  readonly knownType: (key: string) => ColumnType | undefined;
  /** Says how a top-level key is masked. Read a hashed one in the same form in every run, or its hashes would differ. */
  readonly maskKind: (key: string) => MaskKind | undefined;
  /** Whether the resource masks any key. A warning or an error must then quote nothing of a row. */
  readonly hasMasks: boolean;
}

/** Says that the rows are read to be compared with the stored ones, for `deletes` or `verify`. */
export interface ComparisonHint {
  /** The only paths of a row that are needed, if not all are. */
  readonly paths?: readonly string[];
  /** For a source that speaks SQL. It gives a condition for the only rows that are needed, if not all are. */
  readonly narrow?: (keys: SummableKeys) => Promise<string | undefined>;
  /** Says that no permission can hide rows from this reading. Otherwise a source without rows deletes nothing. */
  readonly confirmVisible: () => void;
}

/** A table whose database can sum up its keys. */
export interface SummableKeys {
  /**
   * Gives SQL for a column as a 64-bit integer, unless it has another type. For text that is the first four bytes of
   * the SHA-256 of its UTF-8, as an unsigned number with the highest byte first.
   */
  toInteger(path: string, type: 'bigint' | 'text'): string | undefined;
  /** Gives a row for each group: its value, and then the aggregates. */
  aggregate(groupBy: string, aggregates: readonly string[]): Promise<unknown[][]>;
}

/** A cursor's bounds, for a source that can leave other rows unread. The engine still checks every row that it gets. */
export interface CursorRange {
  /** The cursor's key, in the source's spelling. */
  readonly path: string;
  /** The inclusive bound, with any `lag` taken off. It is `undefined` on a first run without an `initialValue`. */
  readonly start: CursorValue | undefined;
  /** The furthest value loaded so far, before any `lag`. */
  readonly last: CursorValue | undefined;
  /** The exclusive bound. */
  readonly end: CursorValue | undefined;
  /** Under `'desc'` the cursor moves downwards, so `start` is the upper bound. */
  readonly direction: 'asc' | 'desc';
  /** Rows with a null cursor may be left unread only under `'exclude'`. */
  readonly onNull: 'fail' | 'include' | 'exclude';
  /** The order that the resource says its rows come in, if it says one. */
  readonly rowOrder: 'asc' | 'desc' | undefined;
}

/** How a source tells the run about anything but good rows. */
export interface ReadReporter {
  /** Adds a warning to the run's report. Warnings with equal text are counted and listed once. */
  readonly warn: (message: string) => void;
  /** Reports a row that could not be read. It throws, or under `onBadRow: 'quarantine'` keeps the row and returns. */
  readonly badRow: (bad: BadRow) => void;
  /** Says that rows were left unread, as by a limit. The run then fails where its cursor would skip them for good. */
  readonly stoppedEarly: () => void;
  /**
   * Describes the table that is about to be read, so that the engine can follow its migrations. Await it before the
   * first page, and before using `sharding` or `hints.knownType`. It throws if a change cannot be followed, and also to
   * end a reading that the engine will start again with another cursor. Let the error pass.
   */
  readonly describe: (table: TableDescription) => Promise<ReadingNeeds>;
  /** Says that a top-level key is a `uuid` or `jsonb` in the source. A new Postgres column then gets that type. */
  readonly nativeType: (key: string, type: NativeType) => void;
  /**
   * Says which transactions were open when the snapshot was taken, so that the next run looks back for their rows. Call
   * it before the first page. It is `undefined` where no cursor is kept.
   */
  readonly openTransactions?: (open: OpenTransactions) => void;
}

/** A database's other transactions. An age is in milliseconds, 0 if it is unknown, and absent if there is none. */
export interface OpenTransactions {
  readonly oldestMs?: number;
  /** The oldest of those that have written to the table. */
  readonly oldestWriterMs?: number;
  /** Whether the server may have transactions that it does not show, or whose ages it hides. */
  readonly isIncomplete: boolean;
  /**
   * For the rows that hidden transactions have written and not committed: values of `hints.savedCursor`, as text, of
   * which the first in its order is at or before them all. Null stands for rows whose place is unknown.
   */
  readonly pendingValues?: readonly (string | null)[];
  /** The table's primary key, which tells a late row from a loaded one that has changed. */
  readonly rowKey?: readonly string[];
}

/** A row that a source could not read. */
export interface BadRow {
  /** Where the row is, such as `a.csv, line 7`. */
  readonly position: string;
  /** What is wrong and what to do, as whole sentences. */
  readonly reason: string;
  /** As much of the row as there is: its value, its cells or its text. */
  readonly row: unknown;
}

/**
 * Lets a distributed run read a source in shards, on many machines. A source that ignores it is read whole, by one.
 * The phase is `'off'` in any other run, and where a later step must see all the rows.
 */
export type Sharding = { readonly phase: 'off' } | ShardPlanning | ShardReading;

/** The first reading of a distributed run. The source either plans its shards or gives all its rows. */
export interface ShardPlanning {
  readonly phase: 'plan';
  /** About how many rows a shard should have. */
  readonly rowsPerShard: number;
  /** Whether the resource has a cursor, even if `hints.cursor` does not show it. */
  readonly hasCursor: boolean;
  /**
   * Hands over the shards, after which the source must end without rows. Each shard is a JSON value, and their rows,
   * one shard after another, must be the source's rows.
   */
  readonly plan: (shards: AsyncIterable<unknown> | Iterable<unknown>) => Promise<void>;
}

/** A reading of one of the shards that the source planned. */
export interface ShardReading {
  readonly phase: 'read';
  /** Gives the shard whose rows the source is to give. Call it exactly once. */
  readonly takeShard: () => unknown;
}

/** Holds the shards of a reader that infers types to one result. */
export interface ShardAgreement {
  readonly hasCursor: boolean;
  /** Whether a `bigint` column becomes `double` when a later shard has fractions. */
  readonly mayWiden: boolean;
  /** Records what a reader concluded from its files. If two shards differ, the resource is read again in one piece. */
  readonly decide: (subject: string, verdict: string) => void;
}

/** The sharding of a distributed run, as the engine gives it. */
export type ActiveSharding = (ShardPlanning | ShardReading) & ShardAgreement;

/** Where a source may keep temporary files, such as downloads. */
export interface ScratchShare {
  /** An existing folder. In a pipeline it is the resource's own, and is removed once the resource has been read. */
  readonly folder: string;
  /** What the files in it may take at one time. It is `Infinity` without a `storageLimit`. */
  readonly bytes: number;
}

/** Takes the files that cannot be read. */
export interface FileQuarantine {
  /** Whether a row that cannot be read is set aside by itself. Otherwise it makes its file bad. */
  readonly keepsBadRows: boolean;
  /** Records the file, or throws if the load cannot do without it. */
  readonly add: (file: ListedFile, reason: string) => void;
}

/** The way from a row to one of its values: a key for each object, and null for each list. */
export type ValuePath = readonly (string | null)[];

/** What only `filesystem()` and the built-in file readers use. */
export interface FileServices {
  /** The memory of incremental files. Only a pipeline has one. */
  readonly loaded: LoadedFiles | undefined;
  /** A reader's own facts, such as how a column spells its dates. A commit saves them, and a refresh drops them. */
  readonly notes: Map<string, string>;
  /** Whether the type that `hints.knownType` gives for a key is declared, and not only stored. */
  readonly isDeclared: (key: string) => boolean;
  /** Throws if a file has keys, and none is a column of the table that it is to load into. */
  readonly checkKeys: (file: string, keys: Iterable<string>) => void;
  /**
   * Takes the place of `checkKeys` where code may rename the keys, and compares them with those of earlier loads' files.
   * Keys that `mayBeData` need only resemble them. Unless it `refuses`, it only notes the keys.
   */
  readonly checkKeysBeforeCode: (
    file: string,
    keys: Iterable<string>,
    rules: { readonly mayBeData: boolean; readonly refuses: boolean },
  ) => void;
  /** Throws if stored rows would vanish because a file is empty. A zip's member has the zip's `listedUrl`. */
  readonly checkEmptyFile: (file: string, listedUrl: string) => void;
  /** Set under `onBadFile: 'quarantine'`. */
  readonly quarantine: FileQuarantine | undefined;
  /** Whether the resource has written a table in an earlier commit. It is false in a refresh. */
  readonly hasLoadedBefore: boolean;
  /** The type of the stored column that holds a value, or the JSON around it. A refresh has none. */
  readonly findStoredType: (path: ValuePath) => ColumnType | undefined;
  /** Sets part of the scratch budget aside. It resolves once it is the resource's turn to use the disk. */
  readonly scratch: () => Promise<ScratchShare>;
}

/** The whole context, which the engine builds. Connectors are promised only its `ReadContext`. */
export interface InternalReadContext extends ReadContext {
  readonly sharding: { readonly phase: 'off' } | ActiveSharding;
  readonly files: FileServices;
  /** Set where only `.filter()` steps follow, and they read nothing of a row but these keys. They can take scans. */
  readonly filterKeys?: readonly string[];
  /** Adds to one of the resource's counts in the trace, such as the files listed. */
  readonly tally: (name: string, amount: number) => void;
}

type ContextGroup = 'hints' | 'report' | 'files';

/** Members to replace in a context. A group's other members stay. */
export type ReadContextChanges = Partial<Omit<InternalReadContext, ContextGroup>> & {
  readonly [Group in ContextGroup]?: Partial<InternalReadContext[Group]>;
};

export function deriveContext(context: InternalReadContext, changes: ReadContextChanges): InternalReadContext {
  const { hints, report, files } = changes;
  return {
    ...context,
    // Whoever sets `isDirect` is the next to see the pages, in place of the filter.
    filterKeys: hints?.isDirect === undefined ? context.filterKeys : undefined,
    ...changes,
    hints: hints ? { ...context.hints, ...hints } : context.hints,
    report: report ? { ...context.report, ...report } : context.report,
    files: files ? { ...context.files, ...files } : context.files,
  };
}

/** Makes the context of a reading outside a pipeline. A bad row throws, and warnings go to the process. */
export function createStandaloneContext(changes: ReadContextChanges = {}): InternalReadContext {
  const settings = changes.settings ?? resolveSettings();
  const warned = new Set<string>();
  const defaults: InternalReadContext = {
    signal: new AbortController().signal,
    settings,
    hints: {
      cursor: undefined,
      isDirect: false,
      parallelism: 1,
      knownType: () => undefined,
      maskKind: () => undefined,
      hasMasks: false,
    },
    report: {
      warn(message) {
        if (!warned.has(message)) process.emitWarning(message, 'MillraceWarning');
        warned.add(message);
      },
      badRow({ position, reason }) {
        throw new PipelineError('BAD_ROW', `Bad row at ${position}: ${reason}`);
      },
      stoppedEarly: () => {},
      describe: ignoreDescription,
      nativeType: () => {},
    },
    sharding: { phase: 'off' },
    waitForTurn: async () => {},
    files: {
      loaded: undefined,
      notes: new Map(),
      isDeclared: () => false,
      checkKeys: () => {},
      checkKeysBeforeCode: () => {},
      checkEmptyFile: () => {},
      quarantine: undefined,
      hasLoadedBefore: false,
      findStoredType: () => undefined,
      scratch: async () => ({ folder: tmpdir(), bytes: settings.storageLimit }),
    },
    tally: () => {},
  };
  return deriveContext(defaults, changes);
}

export const READ_PAGES: unique symbol = Symbol.for('millrace.readPages');

/** Anything that makes its own pages, as a `Flow` does. */
export interface PageSource {
  [READ_PAGES](context: InternalReadContext): AsyncIterable<Page>;
}

export function isPageSource(data: unknown): data is PageSource {
  return typeof data === 'object' && data !== null && READ_PAGES in data;
}
