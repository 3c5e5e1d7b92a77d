import { PipelineError, type ResourceId, type SeenChange, type Unit } from '@millrace/core';
import type { Catalog } from '../catalog.js';
import { fixedTableName, type NamingContext } from '../normalize/schema/table-names.js';
import { matchesRows, type AncestorLink, type TablePlan } from '../lineage/table-plan.js';
import { decideOnMasks } from '../masking/resource-masks.js';
import type { PackageState } from '../packages/manifest.js';
import { packageSeenChange, type SeenFolder } from '../packages/seen-files.js';
import type { Session } from '../run/session.js';
import type { SpillArea } from '../spill/spill-area.js';
import { mayBeUndone, withEarlierState } from '../undo/earlier-state.js';
import { Position, type RunClock, type PositionDelta } from './position.js';
import { checkMayBackfill, decideFreshStart, decideStart, adviseRefresh, type StartDecision } from './restart.js';
import { SEEN_PREFIX, SeenSection, type SeenEntries, type SeenScopes } from './seen.js';
import {
  hasPosition,
  NO_POSITION,
  parseState,
  printState,
  isIncrementalState,
  type StateDocument,
  type StoredWriteConfig,
} from './state-document.js';
import { readSavedState, type SavedState } from './saved-state.js';

/** What one shard did to a resource's incremental state, as JSON. */
export interface StateDelta {
  /** In the order of the resource's ancestry. */
  readonly positions: readonly PositionDelta[];
  readonly seen: SeenScopes;
  /** The notes that it changed. */
  readonly notes: readonly (readonly [name: string, note: string])[];
}

const FRESH_START: StartDecision = { lostTables: [], orphanedTables: [], hasRows: false };

function describeWriteConfig(plan: TablePlan, unit: Unit, context: NamingContext): StoredWriteConfig {
  const { spec, disposition, parent, links, ancestry } = plan;
  const markers = Object.entries(spec.options.columns ?? {}).flatMap(([path, column]) =>
    column?.dedupSort || column?.hardDelete ? [[path, column.dedupSort ?? 'hardDelete']] : [],
  );
  const linked = links.map(({ column, ancestor, kind }) => [column, ancestor.key(kind)]);
  const isParentHidden = parent?.spec.options.selected === false && !parent.spec.isLeftOut;
  // Tenants that share this table, and not their parent's, may have parents with the same key.
  const parentTable = parent && !isParentHidden ? fixedTableName(parent.spec, context) : undefined;
  return {
    table: fixedTableName(spec, context),
    disposition,
    keys: matchesRows(disposition)
      ? JSON.stringify([plan.key('primaryKey'), plan.key('mergeKey'), markers])
      : undefined,
    hasCursor: ancestry.some(({ hasCursor }) => hasCursor) || undefined,
    isChangeLog: unit.changeLog ? true : undefined,
    unit: parent && unit.resource.name,
    links: links.length > 0 ? JSON.stringify(linked) : undefined,
    linkScope: links.length > 0 ? JSON.stringify([parentTable ?? [unit.source], spec.name]) : undefined,
  };
}

/**
 * A backfill is a run with an `endValue`. It writes `beside` the scheduled runs or `elsewhere`, and leaves their
 * positions alone. But if it is a snapshot of their table, it goes `over` their rows, and their positions no longer hold.
 */
type Backfill = 'none' | 'beside' | 'elsewhere' | 'over';

function classifyBackfill(plan: TablePlan, now: StoredWriteConfig, before: StoredWriteConfig | undefined): Backfill {
  // A "table" function may pick any table.
  const isOtherTable = now.table && before?.table && now.table.toLowerCase() !== before.table.toLowerCase();
  if (isOtherTable) return 'elsewhere';
  return plan.isSnapshot ? 'over' : 'beside';
}

/** All that one resource or transformer keeps between runs, from the start of a run through its commits. */
export class IncrementalState {
  /** Its table's position in its own rows, then in its parent's, and so on. None if it loads no table in this run. */
  readonly positions: readonly Position[];
  readonly notes: Map<string, string>;
  readonly badRows: SeenSection;
  /** The root tables that the resource has written, in any run. */
  tables: readonly string[];
  /** Whether this run has sealed a package with its rows. */
  hasSealedPackage = false;
  private readonly seen: SeenEntries;
  private readonly writing: StoredWriteConfig;
  /** The state that was committed or sealed last, and the load that carried it. */
  private saved: { text: string; loadId: string | null };

  private constructor(
    readonly id: ResourceId,
    readonly plan: TablePlan,
    writing: StoredWriteConfig,
    private readonly stored: SavedState,
    readonly start: StartDecision,
    private readonly refresh: boolean,
    /** Whether each commit keeps the state that it replaces, for `millrace undo`. */
    private readonly keepsEarlierState: boolean,
    private readonly backfill: Backfill,
    catalog: Catalog,
    clock: RunClock,
  ) {
    const { document } = stored;
    const record = catalog.findState(id);
    this.saved = { text: record?.state ?? '', loadId: record?.loadId ?? null };
    this.tables = document.tables.filter((name) => !start.lostTables.includes(name));
    this.notes = new Map(refresh ? [] : Object.entries(document.notes ?? {}));
    // Links that are stored must stay valid, whatever becomes of the names that their scope was made of.
    this.writing = { ...writing, linkScope: writing.links && (document.writing?.linkScope ?? writing.linkScope) };
    this.seen = stored.seen;
    this.badRows = new SeenSection(this.seen, SEEN_PREFIX.badRow);
    const startsAnew = plan.loadsTable && (refresh || backfill === 'over' || start.restartCause !== undefined);
    // The quarantine keeps its rows, so those are still known.
    if (startsAnew || (plan.loadsTable && plan.isSnapshot && backfill === 'none'))
      this.seen.forget((scope) => !scope.startsWith(SEEN_PREFIX.badRow));
    this.positions = (plan.bit ? plan.ancestry : []).map((owner) => {
      const own = owner === plan;
      const position = (own ? document : document.ancestors?.[owner.name]) ?? NO_POSITION;
      const { cursor, hasFiles, state } = startsAnew ? NO_POSITION : position;
      const backfills = start.hasRows && !startsAnew ? position.backfills : undefined;
      const seen = new SeenSection(this.seen, own ? '' : SEEN_PREFIX.ancestor(owner.name));
      return new Position(owner, plan, { cursor, hasFiles, backfills, state }, seen, clock);
    });
    if (writing.disposition === 'append' && backfill !== 'elsewhere')
      for (const position of this.positions) position.keepClearOfBackfills();
  }

  /** Where the unit keeps what is too much for memory. */
  get area(): SpillArea {
    return this.seen.area;
  }

  static async read(
    plan: TablePlan,
    unit: Unit,
    catalog: Catalog,
    context: NamingContext & Pick<Session, 'options' | 'abilities'>,
    startedMs: number,
    area: SpillArea,
  ): Promise<IncrementalState> {
    const id = { source: unit.source, resource: plan.name };
    const { refresh = false } = context.options;
    const described = describeWriteConfig(plan, unit, context);
    const stored = await readSavedState(plan, id, described, catalog, startedMs, area);
    const isBackfill = unit.resource.options.incremental?.endValue !== undefined && !refresh;
    const before = stored.document.writing;
    const backfill = isBackfill ? classifyBackfill(plan, described, before) : 'none';
    // The state goes on saying how the scheduled runs write, also if the backfill writes in another way.
    const { links, linkScope } = described;
    const keepsWriting = backfill === 'beside' || backfill === 'elsewhere';
    const isGivenRange = plan.ancestry.some(({ spec }) => spec.backfill);
    const writing = keepsWriting && before && !isGivenRange ? { ...before, links, linkScope } : described;
    let start = FRESH_START;
    if (plan.bit && !refresh) start = await decideStart(plan, id, stored, writing, catalog);
    else if (plan.bit)
      start = await decideFreshStart(writing.table ? [writing.table] : stored.document.tables, catalog);
    const keepsRows = start.hasRows && plan.disposition !== 'replace';
    const masking = decideOnMasks(
      plan,
      id.source,
      { document: stored.document, table: described.table, keepsRows },
      catalog,
    );
    start = { ...start, masking, restartCause: start.restartCause ?? masking.restartCause };
    if (isGivenRange && plan.bit) checkMayBackfill(plan, start, before, described);
    const clock = { startedMs, retentionMs: context.settings.retention };
    const keepsEarlierState = mayBeUndone(plan, unit, refresh, context.abilities);
    return new IncrementalState(id, plan, writing, stored, start, refresh, keepsEarlierState, backfill, catalog, clock);
  }

  /** The state as the run found it. */
  get savedDocument(): StateDocument {
    return this.stored.document;
  }

  get linkScope(): string {
    return this.writing.linkScope ?? '';
  }

  /** Whether its own `ctx.state` or incremental files pick its rows. Ask once the rows are written. */
  get mayGiveOnlyNewRows(): boolean {
    const [own] = this.positions;
    return own !== undefined && (own.hasState || own.files.isUsed);
  }

  /**
   * Whether its table holds an earlier snapshot, which this run reads again to carry on from there. Throws if the
   * rows are not a snapshot, and would double. Ask once the source has begun, so that its files are known.
   */
  retakesSnapshot(): boolean {
    const { plan, stored, positions, start } = this;
    const before = stored.document.writing;
    if (!before || !start.hasRows || this.hasSealedPackage || before.disposition === 'append') return false;
    if (before.disposition === 'replace' && plan.isReplacedByParent) return true;
    if (plan.disposition !== 'append' || isIncrementalState({ ...stored.document, state: {} })) return false;
    const readsAllAgain = positions.some(({ owner, files, rules }) => {
      const startsLater = owner.spec.options.incremental?.initialValue !== undefined && !before.hasCursor;
      return rules.appends && (files.isUsed || (owner.hasCursor && !startsLater));
    });
    if (!readsAllAgain || before.disposition === 'replace') return readsAllAgain;
    throw new PipelineError(
      'INVALID_OPTION',
      `"${plan.name}" now appends, but nothing shows which rows it loaded under '${before.disposition}', ` +
        `so they would double. Run it once more under '${before.disposition}', or ${adviseRefresh(plan.name)}.`,
    );
  }

  /**
   * A transformer that keeps `ctx.state` or incremental files may give only its new rows. So when a row above it loads
   * again, that must not delete the rows of its table, or of a table below it. This gives the links by which such
   * deletions would go, and throws if the transformer is meant to follow its parent. Ask once the rows are written.
   */
  findLinksThatCannotReplace(): AncestorLink[] {
    const { plan } = this;
    return this.positions.flatMap(({ owner, hasState, files }) => {
      if (!owner.parent || !(hasState || files.isUsed)) return [];
      const linksAbove = plan.links.filter(({ ancestor }) => ancestor !== owner && owner.ancestry.includes(ancestor));
      if (!owner.spec.follows) return linksAbove;
      const between = plan.ancestry.slice(0, plan.ancestry.indexOf(owner));
      const followsOwner = between.every(({ spec }) => spec.follows);
      if (owner.disposition === 'append' || !followsOwner) return linksAbove;
      throw new PipelineError(
        'INVALID_OPTION',
        `Transformer "${owner.name}" keeps ${hasState ? 'ctx.state' : 'incremental files'}, so a call may give only ` +
          `its new rows, and following "${owner.parent.name}" would delete the earlier ones. ` +
          `Give it a "writeDisposition", such as 'append'.`,
      );
    });
  }

  /**
   * Gives the state to commit with a load in which the resource writes `tables`, or `undefined` if the stored one still
   * stands. `unitWrites` says whether the load has any write at all. With a `target`, a large change goes into files.
   */
  takeStateChange(
    loadId: string,
    tables: readonly string[],
    unitWrites: boolean,
    target?: SeenFolder,
  ): PackageState | undefined {
    const { saved, positions } = this;
    this.tables = [...new Set([...this.tables, ...tables])];
    if (unitWrites) for (const { revisions } of positions) revisions?.prune();
    const text = this.print();
    const resets =
      this.plan.loadsTable && !this.hasSealedPackage && (this.refresh || this.plan.disposition === 'replace');
    // A load that starts anew holds whatever has committed since, so it must say all that is to be remembered.
    const rewritesAll = resets && (this.refresh || isIncrementalState(this.stored.document));
    // Rows that were picked by a cursor or by state are right only after the load that those came from.
    const dependsOnState = !resets && positions.some(({ picksRows }) => picksRows);
    // Such rows, and those of a refresh, carry their state even when it is unchanged. Another run may have changed
    // it by the time they load.
    const isTiedToRows = unitWrites && (dependsOnState || (resets && this.refresh));
    const isSame = text === saved.text || (saved.loadId === null && this.isBlank(text));
    const addEarlierState = (change: SeenChange): SeenChange => {
      if (!this.keepsEarlierState || !this.canReturnToSaved) return change;
      const isBackfill = this.backfill !== 'none' || this.plan.ancestry.some(({ spec }) => spec.backfill);
      const earlier = { loadId, basedOn: saved.loadId, state: saved.text, isUnchecked: resets, isBackfill };
      return withEarlierState(change, earlier, this.seen, !isSame || isTiedToRows);
    };
    const seen = this.seen.takeChange(rewritesAll, (change) => packageSeenChange(addEarlierState(change), target));
    this.hasSealedPackage = true;
    if (isSame && seen.addSeen.length === 0 && seen.clearSeen.length === 0 && !isTiedToRows) return undefined;
    this.saved = { text, loadId };
    return {
      ...this.id,
      state: text,
      ...seen,
      ...(!resets && { basedOn: saved.loadId, isOptional: !dependsOnState }),
    };
  }

  /** Gives the state of the last package again, marked as one that may have passed rows. */
  markDoubtful(doubt: string): PackageState | undefined {
    const { text, loadId } = this.saved;
    if (!this.plan.bit || loadId === null) return undefined;
    const state = printState({ ...parseState({ ...this.id, state: text }), doubt });
    return { ...this.id, state, clearSeen: [], addSeen: [], basedOn: loadId };
  }

  /** A shard hands on this in place of a state change. */
  get delta(): StateDelta {
    const { notes } = this.stored.document;
    // Every shard moves the cursor of the unit's resource, so that has a delta of its own.
    const prefix = this.plan.parent ? SEEN_PREFIX.ancestor(this.writing.unit ?? '') : '';
    const unitCursorScopes = ['', SEEN_PREFIX.otherRows, SEEN_PREFIX.nullRows].map((scope) => prefix + scope);
    return {
      positions: this.positions.map(({ delta }) => delta),
      seen: this.seen.touched.filter(([scope]) => !unitCursorScopes.includes(scope)),
      notes: [...this.notes].filter(([name, note]) => this.refresh || notes?.[name] !== note),
    };
  }

  /** Adds the next shard's delta. Gives false if one reading of all the shards could have picked other rows. */
  absorb({ positions, seen, notes }: StateDelta): boolean {
    for (const [name, note] of notes) this.notes.set(name, note);
    for (const [index, delta] of positions.entries()) this.positions[index]?.absorb(delta);
    return this.seen.absorb(seen);
  }

  /** Whether the saved state would be right again without the next load. It would not if that load mends a table. */
  private get canReturnToSaved(): boolean {
    const { restartCause, hasRows, orphanedTables } = this.start;
    const mendsTable = orphanedTables.length > 0 || (restartCause !== undefined && hasRows);
    return this.hasSealedPackage || !(mendsTable || this.seen.isUpgraded);
  }

  /** A resource that has neither rows nor a position needs no state. */
  private isBlank(text: string): boolean {
    const document = parseState({ ...this.id, state: text });
    return document.tables.length === 0 && !document.notes && !isIncrementalState(document);
  }

  private print(): string {
    const { tables, writing, stored, start } = this;
    const notes = this.notes.size > 0 ? Object.fromEntries(this.notes) : undefined;
    const [own, ...others] = this.positions;
    if (!own) return printState({ ...stored.document, notes }, stored.document.formatVersion);
    const ancestors = others
      .map((position) => [position.owner.name, position.toStored()] as const)
      .filter(([, position]) => hasPosition(position) || position.backfills);
    const before = stored.document.writing;
    const keepsRows = start.hasRows && before !== undefined && before.disposition !== 'replace';
    const hasUnlinkedRows = keepsRows && (before.hasUnlinkedRows || before.links !== writing.links);
    return printState({
      ...own.toStored(),
      tables,
      notes,
      ancestors: ancestors.length > 0 ? Object.fromEntries(ancestors) : undefined,
      writing: { ...writing, masks: start.masking?.masks, hasUnlinkedRows: hasUnlinkedRows || undefined },
    });
  }
}
