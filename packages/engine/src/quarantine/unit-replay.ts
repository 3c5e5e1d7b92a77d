// Loads the quarantined rows of one unit's resource as its own rows, with their transformers. One commit adds them and
// takes them out of the quarantine, and moves no cursor.
import { redact, type Page, type ReplayedResource, type ReplayOptions, type Unit } from '@millrace/core';
import { changeSpecs, leaveOut, matchRowByRow, writePackage } from '../compare/mending.js';
import { readCatalog, type CompareDependencies } from '../compare/reread.js';
import type { PackageOutput } from '../extract/output/package-output.js';
import { rowReader } from '../extract/page-rows.js';
import { getUnitId } from '../extract/scheduling/extractor.js';
import type { RunningResource } from '../extract/scheduling/running-resource.js';
import type { RunningUnit } from '../extract/scheduling/running-unit.js';
import type { PageScreening } from '../extract/screening/page-screening.js';
import { planTables } from '../lineage/table-plan.js';
import type { Manifest, PackageWrite } from '../packages/manifest.js';
import type { SealedPackage } from '../packages/store.js';
import { SpillArea } from '../spill/spill-area.js';
import { fixRow, type FixedRow } from './fix-row.js';
import { LaterLoads } from './later-loads.js';
import { AppendingPositions, findObstacle } from './replay-rules.js';
import { ReplayedFiles } from './replayed-files.js';
import { forgetBadRow } from './row-text.js';
import { readBadRows, type QuarantinedLoad, type StoredBadRow } from './stored-quarantine.js';

const MAX_REASONS = 20;

/** Says, by place, why each screened row must stay in the quarantine, if it must. */
type Judge = (rows: readonly FixedRow[], screening: PageScreening) => (string | undefined)[];

function createJudge(appending: AppendingPositions, files: ReplayedFiles, laterLoads: LaterLoads): Judge {
  const isReadAgain = appending.createRereadTest();
  return (rows, screening) => {
    const cursorValues = screening.readCursorValues();
    const rowAt = rowReader(screening.rows.page);
    const reasons: (string | undefined)[] = [];
    for (const [index, place] of screening.places.entries()) {
      const fixed = rows[place];
      if (!fixed) continue;
      const mayDouble = appending.hasCursor && (!fixed.hasOwnCursor || isReadAgain(cursorValues[place]));
      reasons[place] = mayDouble
        ? 'The cursor has not passed it, so a later run could append it again. ' +
          'Mend the source or your code and run, or replay it once later rows have loaded.'
        : (files.judge(fixed.stored) ?? laterLoads.judge(rowAt(index), fixed.stored.loadId, fixed.hasOwnVersion));
    }
    return reasons;
  };
}

/** A row without a key of its own joins its group, where a merge would replace that. */
function joinGroups(write: PackageWrite): PackageWrite[] {
  return matchRowByRow(write).map((each) => {
    const isGroupOnly = each.disposition === 'merge' && each.primaryKey.length === 0 && !each.deletions;
    return isGroupOnly ? { ...each, disposition: 'append', mergeKey: [], dedupSort: undefined } : each;
  });
}

export class UnitReplay {
  readonly outcome: ReplayedResource;
  private resource: RunningResource | undefined;
  /** The pages that were given, and have not been screened yet. */
  private readonly givenPages: FixedRow[][] = [];
  /** The page that was screened last. Only its writing shows which of its rows load. */
  private screened: { rows: readonly FixedRow[]; screening: PageScreening } | undefined;

  constructor(
    private readonly unit: Unit,
    private readonly loads: readonly QuarantinedLoad[],
    private readonly fix: ReplayOptions['fix'],
    private readonly services: CompareDependencies,
  ) {
    this.outcome = { replayed: 0, kept: loads.reduce((sum, { rows }) => sum + rows, 0), reasons: [] };
  }

  /** Notes why none of the rows can load. */
  keepAll(reason: string): void {
    this.outcome.reasons.push({ reason, position: '', rows: this.outcome.kept });
  }

  /** Yields the package, unless no row is to load. */
  async *writePackage(): AsyncGenerator<SealedPackage> {
    const { unit, services } = this;
    const plans = planTables(unit);
    const [root] = plans;
    if (!root) return;
    const catalog = await readCatalog(services);
    const area = new SpillArea(root.name, services);
    try {
      const obstacle = findObstacle(unit, root, catalog);
      if (obstacle) return this.keepAll(obstacle);
      const appending = await AppendingPositions.read(unit, catalog, area, services);
      const unclear = appending.findObstacle();
      if (unclear) return this.keepAll(unclear);
      const files = new ReplayedFiles(appending.inFiles);
      const judge = createJudge(
        appending,
        files,
        await LaterLoads.read(root, getUnitId(unit), catalog, area, services),
      );

      const replaying = changeSpecs(unit, (spec) => {
        // Without this, the notes on its bad rows may not be read.
        if (spec === root.spec) return { ...spec, options: { ...spec.options, onBadRow: 'quarantine' } };
        // A snapshot gets the row when it is next taken.
        return plans.some((plan) => plan.spec === spec && plan.isSnapshot) ? leaveOut(spec) : spec;
      });
      yield* writePackage(
        { ...replaying, read: () => this.readPages() },
        services,
        (running, output, loadId) => this.fill(running, output, loadId, judge, files),
        joinGroups,
        (resource) => files.listEntries(resource),
      );
    } finally {
      area.release();
    }
  }

  private async fill(
    running: RunningUnit,
    output: PackageOutput,
    loadId: string,
    judge: Judge,
    files: ReplayedFiles,
  ): Promise<Manifest['resources']> {
    const { root } = running;
    const noteLoaded = (stored: StoredBadRow, row: unknown): void => files.note(stored, row, loadId);
    this.resource = root;
    root.givesMaskedRows = true;
    root.badRows.onReplayFailed = ({ position, reason }) => this.keep(position, `It is still bad: ${reason}`);
    root.inspector = {
      isReadOnly: false,
      inspect: async (screening) => {
        await this.clearLoaded(root, output, noteLoaded);
        if (screening.rowTargets.length > 0) this.screen(screening, judge);
      },
    };
    const writers = await running.fill(output, loadId);
    await this.clearLoaded(root, output, noteLoaded);
    // A group has other rows too, whose transformers' rows must stay.
    for (const { plan, spec } of running.resources) {
      const groupLinks = plan.links.filter(({ ancestor, kind }) => ancestor === root.plan && kind === 'mergeKey');
      for (const table of output.listOutputs(spec)) table.dropDeletions(groupLinks.map(({ column }) => column));
    }
    const loaded = [...writers].filter(([{ plan }]) => plan.loadsTable);
    return Object.fromEntries(loaded.map(([{ spec }, writer]) => [spec.name, writer.counts]));
  }

  private async *readPages(): AsyncGenerator<Page> {
    const { resource } = this;
    if (!resource) return;
    for (const load of this.loads) {
      // Nothing tells equal rows of one load apart, so they must all load or all stay.
      let last: { stored: StoredBadRow; result: FixedRow | string } | undefined;
      for await (const page of readBadRows(load, this.services)) {
        const rows: FixedRow[] = [];
        for (const stored of page) {
          if (last?.stored.position !== stored.position || last.stored.row !== stored.row)
            last = { stored, result: await fixRow(stored, resource, this.fix) };
          if (typeof last.result === 'string') this.keep(stored.position, last.result);
          else rows.push(last.result);
        }
        if (rows.length === 0) continue;
        this.givenPages.push(rows);
        yield { kind: 'rows', rows: rows.map(({ row }) => row), locate: (index) => rows[index]?.stored.position ?? '' };
      }
    }
  }

  private screen(screening: PageScreening, judge: Judge): void {
    const rows = this.givenPages.shift() ?? [];
    const reasons = judge(rows, screening);
    for (const [place, { stored }] of rows.entries()) {
      const isPassedOver = screening.rowTargets[place] === 0n && !screening.failedPlaces.has(place);
      const reason = isPassedOver
        ? 'It lies outside the range of the cursor, or has a later revision.'
        : reasons[place];
      if (reason === undefined) continue;
      this.keep(stored.position, reason);
      screening.rowTargets[place] = 0n;
    }
    screening.removeUnwanted();
    this.screened = { rows, screening };
  }

  private async clearLoaded(
    { plan, incrementalState }: RunningResource,
    output: PackageOutput,
    noteLoaded: (stored: StoredBadRow, row: unknown) => void,
  ): Promise<void> {
    const { rows = [], screening } = this.screened ?? {};
    this.screened = undefined;
    if (!screening) return;
    const rowAt = rowReader(screening.rows.page);
    for (const [index, place] of screening.places.entries()) {
      const stored = rows[place]?.stored;
      if (!stored || !((screening.rowTargets[place] ?? 0n) & plan.bit)) continue;
      noteLoaded(stored, rowAt(index));
      const { loadId, source, resource, position, row } = stored;
      await output.clearQuarantined({ _mr_load_id: loadId, source, resource, position, row });
      forgetBadRow(incrementalState.badRows, position, row);
      this.outcome.replayed++;
      this.outcome.kept--;
    }
  }

  private keep(position: string, given: string): void {
    const { reasons } = this.outcome;
    const reason = redact(given);
    const known = reasons.find((each) => each.reason === reason);
    if (known) known.rows++;
    else if (reasons.length < MAX_REASONS) reasons.push({ reason, position, rows: 1 });
  }
}
