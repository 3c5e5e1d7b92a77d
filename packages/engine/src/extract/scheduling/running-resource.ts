import {
  areSpellings,
  pageLength,
  resourceSettings,
  type ArrowPage,
  type ColumnType,
  type CursorRange,
  type InternalReadContext,
  type LoadedFiles,
  type ReadReporter,
  type ResourceContext,
  type ResourceSpec,
  type RowsPage,
  type ScratchShare,
  type Settings,
  type Unit,
} from '@millrace/core';
import { setImmediate } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { Catalog } from '../../catalog.js';
import type { FileRound } from '../../incremental/file-listing.js';
import type { Position } from '../../incremental/position.js';
import type { IncrementalState } from '../../incremental/incremental-state.js';
import { keyText } from '../../incremental/row-hash.js';
import { type TableSet, type KeyKind, type TablePlan } from '../../lineage/table-plan.js';
import { collectIfTight } from '../../run/garbage.js';
import type { Session } from '../../run/session.js';
import { listDeclarations, type ColumnDeclaration } from '../../normalize/schema/declarations.js';
import { markerDeclarations } from '../../normalize/values/delete-markers.js';
import { valueAt } from '../../normalize/values/plain-values.js';
import { BadRows } from '../screening/bad-rows.js';
import { untilAborted } from './page-reader.js';
import type { LocatedPage } from '../page-rows.js';
import { fixedTableName } from '../../normalize/schema/table-names.js';

/** A source that never waits would otherwise keep signals, timers and finished writes from being seen. */
const LONGEST_TURN_MS = 50;

/** Tables with equal state are read together, and so share the object that the user's code changes. */
function groupByState(positions: readonly Position[]): Position[][] {
  const groups: [Position, ...Position[]][] = [];
  for (const position of positions) {
    const group = groups.find(([first]) => isDeepStrictEqual(first.state, position.state));
    if (!group) groups.push([position]);
    else {
      position.state = group[0].state;
      group.push(position);
    }
  }
  return groups;
}

/** The parts of a read context that belong to one invocation of the resource's function. */
interface ReadingServices extends Pick<ReadReporter, 'badRow' | 'stoppedEarly'> {
  readonly cursor: CursorRange | undefined;
  readonly loadedFiles: LoadedFiles;
}

/** One resource or transformer over a whole run, however many commits that takes. */
export class RunningResource {
  readonly spec: ResourceSpec;
  readonly plan: TablePlan;
  readonly settings: Settings;
  readonly badRows: BadRows;
  readonly refresh: boolean;
  /** The positions in its rows, of its own table and of its descendants'. */
  readonly stateGroups: readonly (readonly Position[])[];
  /** Those that turn away older revisions, and the path of its `dedupSort` column. */
  readonly revised: readonly Position[];
  readonly sortPath: string;
  readonly markers: readonly ColumnDeclaration[];
  /** The keys that its followers are linked by, and the tables that lose their rows when one of its rows loads again. */
  readonly followedKeys: readonly KeyKind[];
  readonly replacedTargets: TableSet;
  /** Keys that no table of its own checks. */
  readonly keysToCheck: readonly ColumnDeclaration[];
  /** Whether its pages go straight to its table, so that DuckDB may read them. */
  readonly isDirect: boolean;
  /** Of the package that is being written. */
  loadId = '';
  /** Those that have been read to their end, and are not remembered yet. */
  private readonly fileRounds: FileRound[] = [];
  private share: Promise<ScratchShare> | undefined;
  /** Tells a source that was started early that it may now use the disk. */
  beginTurn!: () => void;
  private readonly turn = new Promise<void>((resolve) => (this.beginTurn = resolve));
  private label: string | undefined;
  private located = 0;
  private extracted = 0;
  private turnEnds = 0;

  constructor(
    readonly incrementalState: IncrementalState,
    positions: readonly Position[],
    readonly unit: Unit,
    readonly catalog: Catalog,
    readonly session: Session,
    readonly signal: AbortSignal,
  ) {
    const plan = (this.plan = incrementalState.plan);
    const spec = (this.spec = plan.spec);
    const settings = resourceSettings(session.settings, spec.options);
    this.settings = {
      ...settings,
      pageSize: Math.min(settings.pageSize, spec.options.incremental?.commitEvery ?? Infinity),
    };
    const owner = { pipeline: session.pipeline, ...incrementalState.id };
    this.badRows = new BadRows(owner, spec.options, incrementalState.badRows, this.warn);
    this.refresh = session.options.refresh ?? false;
    this.stateGroups = groupByState(positions);
    this.revised = positions.filter(({ revisions }) => revisions);

    const declarations = listDeclarations(spec.options);
    const { followers } = plan;
    this.sortPath = declarations.find(({ dedupSort }) => dedupSort)?.path ?? '';
    this.markers = markerDeclarations(spec.options);
    this.followedKeys = (['primaryKey', 'mergeKey'] as const).filter(
      (kind) => followers.length > 0 && plan.key(kind).length > 0,
    );
    this.replacedTargets = followers
      .filter(({ links }) => links.some(({ ancestor, replaces }) => ancestor === plan && replaces))
      .reduce((bits, each) => bits | each.subtree, 0n);
    const hasTable = spec.options.selected !== false || spec.isLeftOut === true;
    this.keysToCheck = this.replacedTargets && !hasTable ? declarations.filter(({ isKey }) => isKey) : [];
    const { validate, table } = spec.options;
    const codeSeesRows = unit.transformers.length > 0 || validate !== undefined || typeof table === 'function';
    this.isDirect = !codeSeesRows && plan.bit !== 0n && this.revised.length === 0;
  }

  readonly warn = (message: string): void => this.session.recorder.warn(this.spec.name, message);

  /** What tells a row, or its group, from the others of the resource. */
  keyOfRow(kind: KeyKind, row: unknown): string {
    const { table } = this.spec.options;
    const values = this.plan.key(kind).map((path) => valueAt(row, path));
    try {
      return keyText(typeof table === 'function' ? [table(row), ...values] : values);
    } catch {
      // The "table" function has thrown, which makes this a bad row when it is written.
      return keyText(values);
    }
  }

  /** Remembers a round's files at once, so that the next call skips them, unless transformers may still read them. */
  async noteFilesRead(round: FileRound): Promise<void> {
    this.fileRounds.push(round);
    if (this.plan.children.length === 0) await this.rememberFiles();
  }

  async rememberFiles(): Promise<void> {
    for (const round of this.fileRounds.splice(0)) await round.remember(this.loadId);
  }

  contextFor(state: Record<string, unknown>, startValue: unknown, endValue: unknown): ResourceContext {
    return {
      incremental: { startValue, endValue },
      state,
      signal: this.signal,
      log: (message) => this.session.recorder.log(this.spec.name, message),
    };
  }

  readContext(own: ReadingServices): InternalReadContext {
    return {
      signal: this.signal,
      settings: this.settings,
      hints: { cursor: own.cursor, isDirect: this.isDirect, parallelism: 1, knownType: (key) => this.knownType(key) },
      report: { warn: this.warn, badRow: own.badRow, stoppedEarly: own.stoppedEarly },
      sharding: { phase: 'off' },
      waitForTurn: () => this.awaitTurn(),
      files: { loaded: own.loadedFiles, notes: this.incrementalState.notes, scratch: () => this.takeScratch() },
      tally: (name, amount) => this.session.meter.add('tallies', this.spec.name, name, amount),
    };
  }

  private async takeScratch(): Promise<ScratchShare> {
    this.share ??= this.awaitTurn().then(() => this.session.scratch.setAside());
    const { folder, bytes } = await this.share;
    // Several calls of a transformer may use the disk at once.
    const sharers = this.plan.parent ? this.settings.extractParallelism : 1;
    return { folder, bytes: bytes / sharers };
  }

  awaitTurn(): Promise<void> {
    return untilAborted(this.turn, this.signal);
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

  /** Rows that do not know where they came from are counted. */
  locate(page: RowsPage | ArrowPage): LocatedPage {
    const first = this.located;
    this.located += pageLength(page);
    return { page, locate: (page.kind === 'rows' && page.locate) || ((index) => `row ${first + index + 1}`) };
  }

  noteRows(rows: number): void {
    const { recorder } = this.session;
    this.label ??= recorder.label(this.incrementalState.id);
    if (rows > 0) recorder.emit({ type: 'progress', resource: this.label, rows: (this.extracted += rows) });
  }

  async yieldToEventLoop(): Promise<void> {
    if (performance.now() >= this.turnEnds) {
      await collectIfTight(this.settings.memoryLimit);
      await setImmediate();
      this.turnEnds = performance.now() + LONGEST_TURN_MS;
    }
    this.signal.throwIfAborted();
  }

  private knownType(key: string): ColumnType | undefined {
    const table = fixedTableName(this.spec, this.session);
    const declared = listDeclarations(this.spec.options).find(({ path, type }) => type && areSpellings(path, key));
    // A number with a unit is still a number in its file.
    if (declared) return declared.unit ? undefined : declared.type;
    const schema = table !== undefined && !this.refresh ? this.catalog.findSchema(table) : undefined;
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
