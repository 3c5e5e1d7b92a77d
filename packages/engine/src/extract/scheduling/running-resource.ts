import { collectIfTight } from '@millrace/columnar';
import {
  areSpellings,
  findMaskKind,
  ignoreDescription,
  pageLength,
  resourceSettings,
  type ArrowPage,
  type ColumnType,
  type CursorRange,
  type FileQuarantine,
  type FileServices,
  type InternalReadContext,
  type LoadedFiles,
  type NativeType,
  type ReadReporter,
  type ResourceContext,
  type ResourceSpec,
  type RowsPage,
  type ScratchShare,
  type Settings,
  type Unit,
  type ValuePath,
} from '@millrace/core';
import { setImmediate } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { BackfillScreen } from '../../backfill/backfill-screen.js';
import type { Catalog } from '../../catalog.js';
import type { FileRound } from '../../incremental/file-listing.js';
import type { IncrementalState } from '../../incremental/incremental-state.js';
import type { Position } from '../../incremental/position.js';
import { KeylessGroups } from '../../lineage/keyless-groups.js';
import type { TablePlan } from '../../lineage/table-plan.js';
import type { SchemaFollower } from '../../migrations/schema-follower.js';
import type { Masker } from '../../masking/masker.js';
import { listDeclarations, type ColumnDeclaration } from '../../normalize/schema/declarations.js';
import { findStoredType } from '../../normalize/schema/stored-types.js';
import { fixedTableName, rootTableName } from '../../normalize/schema/table-names.js';
import { TableOwnership, type OwnershipContext } from '../../ownership/table-ownership.js';
import type { Session } from '../../run/session.js';
import type { Fallback } from '../routes/fast-path.js';
import { createEmptyFileCheck, createKeyCheck, openFileQuarantine } from '../screening/bad-files.js';
import { BadRows } from '../screening/bad-rows.js';
import { createEarlierFilesCheck } from '../screening/file-keys.js';
import type { LocatedPage } from '../page-rows.js';
import type { PageScreening } from '../screening/page-screening.js';
import { ScreeningRules } from '../screening/screening-rules.js';
import { untilAborted } from './stopping.js';

/**
 * The longest time between yields to the event loop. A source that never waits would starve signals, timers and I/O.
 */
const MAX_BUSY_MS = 50;

export type ResourceDependencies = OwnershipContext & Pick<Session, 'settings' | 'recorder' | 'meter' | 'scratch'>;

/** Sees each page of a resource between its screening and its writing. */
export interface PageInspector {
  /** Whether the rows are only looked at, and none is written. */
  readonly isReadOnly: boolean;
  inspect(screening: PageScreening): Promise<void>;
}

/** The parts of a read context that belong to one invocation of the resource's function. */
interface InvocationServices extends Pick<ReadReporter, 'badRow' | 'stoppedEarly' | 'openTransactions'> {
  readonly cursor: CursorRange | undefined;
  readonly savedCursor: CursorRange | undefined;
  readonly loadedFiles: LoadedFiles;
}

/** Tables with equal `ctx.state` are read together, and so share the object that the user's code changes. */
function groupByState(positions: readonly Position[]): Position[][] {
  const groups: [Position, ...Position[]][] = [];
  for (const position of positions) {
    const group = groups.find(([first]) => isDeepStrictEqual(first.state, position.state));
    if (group) {
      position.state = group[0].state;
      group.push(position);
    } else {
      groups.push([position]);
    }
  }
  return groups;
}

/** One resource or transformer over a whole run, however many commits that takes. */
export class RunningResource {
  readonly spec: ResourceSpec;
  readonly plan: TablePlan;
  /** The pipeline's settings, with the resource's own on top. */
  readonly settings: Settings;
  readonly refresh: boolean;
  readonly badRows: BadRows;
  readonly screeningRules: ScreeningRules;
  readonly ownership: TableOwnership;
  readonly keylessGroups: KeylessGroups | undefined;
  /** The positions in this resource's rows, grouped by `ctx.state`. Its function is invoked once for each group. */
  stateGroups: readonly (readonly Position[])[];
  /** Whether its pages go straight to its table with no code seeing the rows, so that DuckDB may read them. */
  readonly isDirect: boolean;
  readonly masker: Masker | undefined;
  /** For a transformer: what has masked the rows that it is called with. */
  parentMasker: Masker | undefined;
  /** Set while the resource is read for a comparison. */
  inspector: PageInspector | undefined;
  /** Set for a replay, since the quarantine keeps its rows masked. */
  givesMaskedRows = false;
  /** Set for a backfill whose rows must be held against the stored ones. */
  backfillScreen: BackfillScreen | undefined;
  /** What its source has reported, by key. */
  readonly nativeTypes = new Map<string, NativeType>();
  /** The id of the package that is being written. */
  private loadId = '';
  /** The rounds of files that have been read to their end, and are not remembered yet. */
  private readonly finishedRounds: FileRound[] = [];
  private scratchShare: Promise<ScratchShare> | undefined;
  // A unit's turn begins when the units before it are done, and it may write to disk.
  private resolveTurn = (): void => {};
  private readonly turn = new Promise<void>((resolve) => (this.resolveTurn = resolve));
  private readonly checkKeys: FileServices['checkKeys'];
  private readonly checkKeysBeforeCode: FileServices['checkKeysBeforeCode'];
  private readonly checkEmptyFile: FileServices['checkEmptyFile'];
  private readonly fileQuarantine: FileQuarantine | undefined;
  private label: string | undefined;
  private locatedRows = 0;
  private extractedRows = 0;
  private nextYieldMs = 0;

  /** `positions` say how far each table has read this resource's rows: its own table, and those of its transformers. */
  constructor(
    readonly incrementalState: IncrementalState,
    positions: readonly Position[],
    unit: Unit,
    private readonly catalog: Catalog,
    readonly services: ResourceDependencies,
    readonly signal: AbortSignal,
    /** A transformer has none. */
    readonly follower?: SchemaFollower,
  ) {
    const { plan, id } = incrementalState;
    const { options } = plan.spec;
    this.plan = plan;
    this.spec = plan.spec;
    const settings = resourceSettings(services.settings, options);
    const pageSize = Math.min(settings.pageSize, options.incremental?.commitEvery ?? Infinity);
    this.settings = { ...settings, pageSize };
    this.refresh = services.options.refresh ?? false;
    this.masker = incrementalState.start.masking?.masker;
    this.badRows = new BadRows(
      { pipeline: services.pipeline, ...id },
      options,
      incrementalState.badRows,
      this.warn,
      this.masker,
    );
    this.screeningRules = new ScreeningRules(plan, positions);
    this.ownership = new TableOwnership(unit, incrementalState, catalog, services, this.warn);
    this.fileQuarantine = openFileQuarantine(plan, positions, this.badRows);
    const table = fixedTableName(plan.spec, services);
    const hasOwnRows = table !== undefined && incrementalState.start.hasRows;
    this.checkKeys = createKeyCheck(hasOwnRows ? catalog.findSchema(table) : undefined, incrementalState.notes);
    this.checkKeysBeforeCode = createEarlierFilesCheck(incrementalState.notes);
    this.checkEmptyFile = createEmptyFileCheck(positions);
    this.keylessGroups = KeylessGroups.watch(plan, incrementalState.notes);
    this.stateGroups = groupByState(positions);
    const codeSeesRows = unit.transformers.length > 0 || options.validate !== undefined || plan.routesRows;
    this.isDirect = !codeSeesRows && plan.loadsTable && this.screeningRules.revisedPositions.length === 0;
  }

  readonly warn = (message: string): void => this.services.recorder.warn(this.spec.name, message);

  get retypesColumns(): boolean {
    return this.incrementalState.start.masking?.retypesColumns === true;
  }

  readonly noteNativeType = (key: string, type: NativeType): void => void this.nativeTypes.set(key, type);

  /** The name that the destination knows a root table by, given the name that the user chose. */
  toTableName(name: string): string {
    return rootTableName(name, this.services);
  }

  /** Starts its work on a package. A source that has been reading ahead may now use the disk. */
  beginTurn(loadId: string): void {
    this.loadId = loadId;
    this.resolveTurn();
  }

  waitForTurn(): Promise<void> {
    return untilAborted(this.turn, this.signal);
  }

  /** Readies its positions for a new reading, after one that gave no row. */
  resetStates(): void {
    const positions = this.stateGroups.flat();
    for (const position of positions) position.resetState();
    this.stateGroups = groupByState(positions);
  }

  /** Builds the `ctx` that the user's function is called with. */
  createUserContext(state: Record<string, unknown>, startValue: unknown, endValue: unknown): ResourceContext {
    return {
      incremental: { startValue, endValue },
      state,
      signal: this.signal,
      log: (message) => this.services.recorder.log(this.spec.name, message),
      isDryRun: this.services.options.dryRun === true,
    };
  }

  /** Builds the context that a source of pages, such as a file reader, is given. */
  createReadContext(own: InvocationServices): InternalReadContext {
    return {
      signal: this.signal,
      settings: this.settings,
      hints: {
        cursor: own.cursor,
        savedCursor: own.savedCursor,
        isDirect: this.isDirect,
        parallelism: 1,
        knownType: (key) => this.knownType(key),
        hasMasks: this.masker !== undefined,
        maskKind: (key) => findMaskKind(this.spec.options.mask, key),
      },
      report: {
        warn: this.warn,
        badRow: (bad) => own.badRow(this.masker?.maskBadRow(bad) ?? bad),
        stoppedEarly: own.stoppedEarly,
        openTransactions: own.openTransactions,
        describe: this.describe,
        nativeType: this.noteNativeType,
      },
      sharding: { phase: 'off' },
      waitForTurn: () => this.waitForTurn(),
      files: {
        loaded: own.loadedFiles,
        notes: this.incrementalState.notes,
        checkKeys: this.checkKeys,
        checkKeysBeforeCode: this.checkKeysBeforeCode,
        checkEmptyFile: this.checkEmptyFile,
        quarantine: this.fileQuarantine,
        isDeclared: (key) => this.findTypeDeclaration(key) !== undefined,
        hasLoadedBefore: !this.refresh && this.incrementalState.tables.length > 0,
        findStoredType: (path) => this.findStoredType(path),
        scratch: () => this.takeScratch(),
      },
      tally: (name, amount) => this.services.meter.add('tallies', this.spec.name, name, amount),
    };
  }

  /** Remembers a round's files at once, so that the next call skips them, unless transformers may still read them. */
  async noteFilesRead(round: FileRound): Promise<void> {
    this.finishedRounds.push(round);
    if (this.plan.children.length === 0) await this.rememberFiles();
  }

  async rememberFiles(): Promise<void> {
    for (const round of this.finishedRounds.splice(0)) await round.remember(this.loadId);
  }

  /** Gives back the disk space that its source was using. */
  async releaseScratch(): Promise<void> {
    const pending = this.scratchShare;
    this.scratchShare = undefined;
    const share = await pending?.catch(() => undefined);
    if (share) await this.services.scratch.release(share);
  }

  /** Pairs a page with its rows' positions, for errors. Rows that do not know where they came from are numbered. */
  locate(page: RowsPage | ArrowPage): LocatedPage {
    const rowsBefore = this.locatedRows;
    this.locatedRows += pageLength(page);
    return { page, locate: page.locate ?? ((index) => `row ${rowsBefore + index + 1}`) };
  }

  reportProgress(rows: number): void {
    if (rows === 0) return;
    const { recorder } = this.services;
    this.label ??= recorder.label(this.incrementalState.id);
    this.extractedRows += rows;
    recorder.emit({ type: 'progress', resource: this.label, rows: this.extractedRows });
  }

  /** Counts, for the trace, a page that a fast path had to hand to the row path. */
  readonly countFallback = (fallback: Fallback): void => this.services.meter.countFallback(this.spec.name, fallback);

  /** Lets other work run if the thread has been busy for long, and throws if the run has been stopped. */
  async yieldToEventLoop(): Promise<void> {
    if (performance.now() >= this.nextYieldMs) {
      await collectIfTight(this.settings.memoryLimit);
      await setImmediate();
      this.nextYieldMs = performance.now() + MAX_BUSY_MS;
    }
    this.signal.throwIfAborted();
  }

  private readonly describe: ReadReporter['describe'] = async (table) => {
    if (!this.follower) return ignoreDescription();
    await this.waitForTurn();
    return this.follower.follow(table);
  };

  private async takeScratch(): Promise<ScratchShare> {
    this.scratchShare ??= this.waitForTurn().then(() => this.services.scratch.setAside());
    const { folder, bytes } = await this.scratchShare;
    // Several calls of a transformer may use the disk at once.
    const sharers = this.plan.parent ? this.settings.extractParallelism : 1;
    return { folder, bytes: bytes / sharers };
  }

  private findTypeDeclaration(key: string): ColumnDeclaration | undefined {
    return listDeclarations(this.spec.options).find(({ path, type }) => type && areSpellings(path, key));
  }

  /** The declared or stored type of a top-level key. */
  private findStoredType(path: ValuePath): ColumnType | undefined {
    if (this.refresh) return undefined;
    const fixedTable = fixedTableName(this.spec, this.services);
    const tables = fixedTable === undefined ? this.incrementalState.tables : [fixedTable];
    return tables.map((table) => findStoredType(this.catalog.findSchema(table), path)).find((type) => type);
  }

  private knownType(key: string): ColumnType | undefined {
    // A masked key's column has the type of what its mask gives.
    if (findMaskKind(this.spec.options.mask, key)) return undefined;
    const declared = this.findTypeDeclaration(key);
    // A number with a unit is still a number in its file.
    if (declared) return declared.unit ? undefined : declared.type;
    const newTypes = this.follower?.alteration?.types;
    if (newTypes?.has(key)) return newTypes.get(key);
    const table = fixedTableName(this.spec, this.services);
    // A refresh gives the columns their types anew, and so does a changed mask.
    return table === undefined || this.refresh || this.retypesColumns
      ? undefined
      : this.catalog.findColumnType(table, key);
  }
}
