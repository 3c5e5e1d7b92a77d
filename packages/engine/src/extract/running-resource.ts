import {
  areSpellings,
  resourceSettings,
  rowsOf,
  sizeOf,
  type ArrowPage,
  type Call,
  type ColumnType,
  type ReadContext,
  type ResourceContext,
  type ResourceSpec,
  type RowsPage,
  type ScratchShare,
  type Settings,
} from '@millrace/core';
import { setImmediate } from 'node:timers/promises';
import type { Catalog } from '../catalog.js';
import { admitPage, type Located } from '../incremental/admit-page.js';
import type { Cursor } from '../incremental/cursor.js';
import { Progress, scopeOfParent } from '../incremental/progress.js';
import { parseState } from '../incremental/state.js';
import { collectIfTight } from '../run/garbage.js';
import type { Session } from '../run/session.js';
import { declarationsOf } from '../schema/declarations.js';
import { BadRows } from './bad-rows.js';
import { rootTableName } from './package-output.js';
import { untilAborted } from './page-reader.js';

/** A source that never waits would otherwise keep signals, timers and finished writes from being seen. */
const LONGEST_TURN_MS = 50;

/** One resource or transformer over a whole run, however many commits that takes. */
export class RunningResource {
  readonly settings: Settings;
  readonly badRows: BadRows;
  readonly refresh: boolean;
  /** A transformer's rows that move their cursor only once they have loaded. Pages are joined on the way, so it goes by row. */
  private readonly awaitingWrite = new WeakMap<object, (hasLoaded: boolean) => void>();
  private share: Promise<ScratchShare> | undefined;
  /** Tells a source that was started early that it may now use the disk. */
  beginTurn!: () => void;
  private readonly turn = new Promise<void>((resolve) => (this.beginTurn = resolve));
  private label: string | undefined;
  private located = 0;
  private extracted = 0;
  private turnEnds = 0;

  private constructor(
    readonly spec: ResourceSpec,
    private readonly source: string,
    readonly progress: Progress,
    private readonly catalog: Catalog,
    private readonly session: Session,
    readonly signal: AbortSignal,
  ) {
    const settings = resourceSettings(session.settings, spec.options);
    this.settings = {
      ...settings,
      pageSize: Math.min(settings.pageSize, spec.options.incremental?.commitEvery ?? Infinity),
    };
    this.badRows = new BadRows({ pipeline: session.pipeline, source, resource: spec.name }, spec.options);
    this.refresh = session.options.refresh ?? false;
  }

  static async start(
    spec: ResourceSpec,
    source: string,
    catalog: Catalog,
    session: Session,
    signal: AbortSignal,
  ): Promise<RunningResource> {
    const id = { source, resource: spec.name };
    const stored = catalog.stateOf(id);
    const seen = stored && (spec.options.incremental || parseState(stored).hasFiles) ? await catalog.seenOf(id) : [];
    const progress = new Progress(id, spec.options, stored, seen, session.options.refresh ?? false, signal, (message) =>
      session.recorder.warn(spec.name, message),
    );
    return new RunningResource(spec, source, progress, catalog, session, signal);
  }

  contextFor(cursor: Cursor | undefined): ResourceContext {
    return {
      incremental: { startValue: cursor?.start?.value, endValue: cursor?.end?.value },
      state: this.progress.state,
      signal: this.signal,
      log: (message) => this.session.recorder.log(this.spec.name, message),
    };
  }

  /** `sharers` is how many contexts may be in use at once. */
  readContext(direct: boolean, cursor: Cursor | undefined, sharers: number = 1): ReadContext {
    return {
      signal: this.signal,
      settings: this.settings,
      direct,
      parallelism: 1,
      warn: (message) => this.session.recorder.warn(this.spec.name, message),
      reject: (bad) => this.badRows.reject(bad),
      tally: (name, amount) => this.session.meter.add('tallies', this.spec.name, name, amount),
      reserve: (what, bytes) => {
        if (bytes > this.session.scratch.room)
          throw this.session.scratch.exceeded(what, bytes, 'Raise "storageLimit".');
      },
      turn: () => untilAborted(this.turn, this.signal),
      scratch: async () => {
        const { folder, bytes } = await (this.share ??= untilAborted(this.turn, this.signal).then(() =>
          this.session.scratch.setAside(),
        ));
        return { folder, bytes: bytes / sharers };
      },
      notes: this.progress.notes,
      loadedFiles: this.progress.files,
      // A `validate` step comes after the cursor, so the range holds for the source's own rows.
      cursor: cursor?.range,
      knownType: (key) => this.knownType(key),
    };
  }

  /** Gives back the disk that its source was using. */
  async releaseScratch(): Promise<void> {
    const held = this.share;
    this.share = undefined;
    await held?.then(
      (share) => this.session.scratch.release(share),
      () => {},
    );
  }

  /** One call of a transformer. */
  call(parent: unknown, from: ResourceSpec): Call {
    const cursor = this.spec.options.incremental && this.progress.cursorFor(scopeOfParent(parent, from.options));
    let rows = 0;
    const admit: Call['admit'] = (given) => {
      if (!cursor || (given.kind !== 'rows' && given.kind !== 'arrow')) return given;
      // Only rows can be followed to where they load or are set aside.
      const page = this.spec.options.onBadRow === 'quarantine' ? rowsOf(given) : given;
      const first = rows;
      rows += sizeOf(page);
      const locate =
        (page.kind === 'rows' && page.locate) ||
        ((index: number): string => `row ${first + index + 1} for the parent ${scopeOfParent(parent, from.options)}`);
      const admitted = admitPage(cursor, { page, locate }, (bad) => this.badRows.reject(bad));
      const waiting =
        admitted.page.kind === 'rows' && this.spec.options.onBadRow === 'quarantine' ? admitted.page.rows : [];
      if (waiting.length === 0 || !waiting.every((row) => row instanceof Object)) admitted.advance();
      else
        waiting.forEach((row, index) =>
          this.awaitingWrite.set(row, (hasLoaded) => admitted.advanceTo(index, hasLoaded)),
        );
      return admitted.page;
    };
    return {
      context: this.contextFor(cursor),
      read: this.readContext(false, cursor, this.settings.extractParallelism),
      admit,
    };
  }

  /** Tells a transformer's cursors what became of the rows that they let through. */
  noteWritten(page: RowsPage | ArrowPage, hasLoaded: (index: number) => boolean): void {
    if (page.kind === 'rows' && this.spec.options.incremental)
      page.rows.forEach((row, index) => this.awaitingWrite.get(row as object)?.(hasLoaded(index)));
  }

  /** Rows that do not know where they came from are counted. */
  locate(page: RowsPage | ArrowPage): Located {
    const first = this.located;
    this.located += sizeOf(page);
    return { page, locate: (page.kind === 'rows' && page.locate) || ((index) => `row ${first + index + 1}`) };
  }

  noteRows(rows: number): void {
    const { recorder } = this.session;
    this.label ??= recorder.labelOf({ source: this.source, resource: this.spec.name });
    if (rows > 0) recorder.emit({ type: 'progress', resource: this.label, rows: (this.extracted += rows) });
  }

  async breathe(): Promise<void> {
    if (performance.now() >= this.turnEnds) {
      await collectIfTight(this.settings.memoryLimit);
      await setImmediate();
      this.turnEnds = performance.now() + LONGEST_TURN_MS;
    }
    this.signal.throwIfAborted();
  }

  private knownType(key: string): ColumnType | undefined {
    const { table = this.spec.name } = this.spec.options;
    const declared = declarationsOf(this.spec.options).find(({ path, type }) => type && areSpellings(path, key));
    // A number with a unit is still a number in its file.
    if (declared) return declared.unit ? undefined : declared.type;
    const schema =
      typeof table === 'string' && !this.refresh
        ? this.catalog.schemaOf(rootTableName(table, this.session))
        : undefined;
    const root = schema?.tables[0];
    const stored =
      root?.keys.find(({ spellings }) => spellings.includes(key)) ??
      root?.keys.find(({ spellings }) => spellings.some((spelling) => areSpellings(spelling, key)));
    const column = root?.columns.find(({ name }) => name === stored?.column);
    if (!column || column.untyped) return undefined;
    return column.type === 'decimal'
      ? { type: column.type, precision: column.precision, scale: column.scale }
      : { type: column.type };
  }
}
